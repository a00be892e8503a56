"""What the user asked for, before it is checked against the tasks, the model or the machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Code, Value
from infotune.data.spec import DataSpec
from infotune.errors import UsageError
from infotune.logins import public_command

USUAL_SEEDS = 5


def seeds_for(searches: int, asked: int | None) -> int:
    """Return the number of seeds, which several searches fix."""
    if searches == 1:
        return asked or USUAL_SEEDS
    if asked not in (None, searches):
        raise UsageError(
            f"each of the {searches} searches gives one seed, so there cannot be {asked}. "
            "Leave out --seeds, and set their number with --searches."
        )
    return searches


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and for how long a command runs. All three kinds of request have these."""

    trials: int | None = None
    time_limit: float | None = None  # seconds
    concurrency: int | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None
    checkpoint_every: float | None = None  # seconds
    address: str | None = None
    storage: str | None = None
    out: Path | None = None
    tracking_uri: str | None = field(default=None, repr=False)
    experiment: str | None = None
    command: str = ""
    in_process: bool = False  # train without Ray, as most tests do
    clock: Clock = SYSTEM_CLOCK
    started: float = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "started", self.clock.now())
        object.__setattr__(self, "command", public_command(self.command))

    @property
    def deadline(self) -> float | None:
        return self.time_limit and self.started + self.time_limit


@dataclass(frozen=True)
class ResumeRequest(RunOptions):
    study: str
    seeds: int | None = None
    searches: int | None = None


@dataclass(frozen=True)
class Request(RunOptions):
    tasks: list[str | DataSpec]
    objectives: Sequence[str | Code]
    metric: list[str] = field(default_factory=list)
    search: bool = True  # or else only the seeds
    model: str | None = None
    preset: str = "auto"
    space: str = "paper"
    sampler: str = "tpe"
    pruner: str = "asha"
    overrides: dict[str, list[Value]] = field(default_factory=dict)
    steps: int | None = None
    baselines: list[str] | None = None  # None for the preset's
    llm_url: str | None = None
    llm_model: str | None = None
    published: bool = False
    seeds: int = USUAL_SEEDS
    searches: int = 1
    search_seed: int = 0
    keep: Literal["all", "best"] = "all"
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class AnalysisRequest(ResumeRequest):
    """A request to analyse a study. Its `seeds` is how many of the study's seeds to cover."""

    analysis: str
    task: list[str] = field(default_factory=list)  # of the study's; none for all
    objective: list[str] = field(default_factory=list)
    targets: list[str | DataSpec] = field(default_factory=list)
    metric: list[str] = field(default_factory=list)
    levels: list[float] = field(default_factory=list)
    vary: dict[str, list[Value]] = field(default_factory=dict)
    dry_run: bool = False
