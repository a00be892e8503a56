"""The inputs of an analysis, and its two kinds of variant: retraining and inspection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from numpy.typing import NDArray

from infotune.config import Point, Target, Value
from infotune.data.dataset import Dataset
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import measure, measure_outputs, overall, resampled_scores
from infotune.scoring.resampling import as_stored
from infotune.study.analysis_runs import Measurement
from infotune.study.plan import Arm
from infotune.trainables.data import Examples, TrainingData
from infotune.trainables.training.trained import Trained


@dataclass(frozen=True)
class Case:
    """One arm of a study, with the settings that it chose and the analysis's flags."""

    dataset: Dataset
    arm: Arm
    settings: Point
    targets: Sequence[Dataset] = ()
    levels: Sequence[float] = ()
    vary: Mapping[str, Sequence[Value]] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """What an inspection reads. The labels are in their own units."""

    target: Target
    splits: Mapping[str, Examples]
    groups: NDArray | None = None  # of the test rows

    def score(self, labels: NDArray, outputs: NDArray) -> float:
        return overall(measure_outputs(self.target, labels, outputs))

    def measurements(
        self, outputs: Mapping[tuple[str, Value], NDArray], rule: DecisionRule
    ) -> list[Measurement]:
        """Score the test rows' outputs, which hold the `rule`, by series and level."""
        target, labels = self.target, self.splits["test"].labels
        given = [rule.scorable(target, each) for each in outputs.values()]
        scores = [overall(measure(target, labels, each)) for each in given]
        resampled = map(as_stored, resampled_scores(target, labels, given, self.groups))
        return [
            Measurement(series=series, level=level, value=score, resampled=row)
            for (series, level), score, row in zip(outputs, scores, resampled, strict=True)
        ]


@dataclass(frozen=True)
class Retraining:
    """Train each seed again with other settings or rows. It gives one measurement."""

    name: str
    series: str
    level: Value
    changes: Point = field(default_factory=dict)
    alter: Callable[[TrainingData, int], TrainingData] | None = None  # given the seed
    tested: bool = True  # or else the measurement is the validation score
    share_of_rows: float = 1.0


@dataclass(frozen=True)
class Inspection:
    """Measure each seed's best weights on some rows."""

    name: str
    measure: Callable[[Trained, Rows], list[Measurement]]
    dataset: Dataset  # with only the splits that it needs
    inputs: str = ""  # differs whenever the measurements would, for the same seed
    note: str = ""


Variant = Retraining | Inspection


@dataclass(frozen=True)
class Unfit:
    """Why a part of the analysis is left out, and what would help."""

    reason: str
