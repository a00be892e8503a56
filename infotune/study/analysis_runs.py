"""The record of one run of an analysis, on one seed of one objective."""

from infotune.config import Frozen, Value
from infotune.study.runs import Run, short_hash


class Measurement(Frozen):
    series: str  # what is measured, such as a kind of noise, a head or a setting
    level: Value | None = None  # where, such as a norm, a target's name or the setting's value
    value: float
    resampled: tuple[float, ...] = ()  # the value on each resample of the test rows


class AnalysisRun(Run):
    """A run that trains a seed again with one thing changed, or inspects the seed's weights."""

    analysis: str
    variant: str  # safe as a folder's name
    share_of_rows: float  # of the train split that it trains on
    basis: str  # the fingerprint of the seed, which an extended search may replace
    inputs: str = ""  # whatever else the measurements depend on
    note: str = ""  # for the report
    readings: list[Measurement] = []

    @property
    def trains(self) -> bool:
        return self.share_of_rows > 0

    @property
    def seed_key(self) -> str:
        return super().key

    @property
    def key(self) -> str:
        return f"analyses/{self.analysis}/{self.task}/{self.objective}/{self.variant}/{self.name}"

    def _hashed_inputs(self) -> str:
        return short_hash(f"{super()._hashed_inputs()} {self.basis} {self.inputs}")
