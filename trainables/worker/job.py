"""The messages between the driver and a worker. Needs neither PyTorch nor Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from infotune.config import Code, Point
from infotune.scoring.decision import DecisionRule
from infotune.study.analysis_runs import Measurement
from infotune.study.runs import EarlyScore, Epoch, FailureCause


class Files(Protocol):
    """The study's storage, as a worker reaches it."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: Sequence[NDArray]) -> None: ...

    def delete(self, name: str) -> None: ...


class Shared(Protocol):
    """A large value that is sent to the workers once, and used by many jobs."""

    def get(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every job has. A job is to train, to score or to inspect."""

    model: Shared
    data: Shared  # which has no place for the test split
    objective: str
    code: Code | None
    settings: Point
    seed: int
    threads: int
    device: str
    files: Files
    versions: dict[str, str]  # the driver's
    fold: int = 0  # that it leaves out
    small_steps: bool = False  # of a small model, in bfloat16; the same for a whole study
    gpu_bytes: float | None = None  # that a run needs of its GPU, without any states
    import_path: tuple[str, ...] = ()  # the driver's, for what a user's objective imports

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Tune copies its configurations, and a copied ObjectRef forgets who owns the object.
        return self


@dataclass(frozen=True, kw_only=True)
class TrainJob(Job):
    """Train a trial, a seed or a run of an analysis. Files go by their name in the storage."""

    checkpoint: str
    identity: str  # a checkpoint with another is not this run's
    recorded_epochs: int
    checkpoint_seconds: float  # between two checkpoints
    save_memory: bool = False  # by activation checkpointing, from the start
    rungs: tuple[float, ...] = ()  # still ahead: the epochs after which the driver may prune it
    alter: Callable[[Any, int], Any] | None = None  # an analysis's change to the data, by seed
    test: Shared | None = None  # the tokens, which a trial lacks; the labels stay with the driver
    weights: str | None = None  # where a seed leaves them, or a trial that ends among the best

    @property
    def keeps_best(self) -> bool:
        return bool(self.test or self.weights)


@dataclass(frozen=True, kw_only=True)
class ScoreJob(Job):
    """Compute the test outputs of a trial's best epoch."""

    test: Shared
    weights: str
    epoch: int  # to train up to, if they are missing


@dataclass(frozen=True, kw_only=True)
class InspectJob(Job):
    """Measure a seed's saved weights for an analysis."""

    weights: str
    rows: Shared
    measure: Callable[[Any, Any], list[Measurement]]  # of the trained model and the rows


@dataclass(frozen=True)
class EpochResult:
    """What a worker tells the driver after an epoch, or at a rung within the first."""

    epoch: Epoch | None = None
    finished: bool = False
    # Of the best epoch of a seed or a finalist, for validation and test, without the rule.
    outputs: dict[str, NDArray] | None = None
    rule: DecisionRule = field(default_factory=DecisionRule)
    early_score: EarlyScore | None = None
    readings: list[Measurement] | None = None  # of an inspection, which has no epochs
    paused: bool = False  # what it had to save has landed, and the worker is free
    pause_seconds: float = 0
    node: str = ""
    warnings: tuple[str, ...] = ()
    failure: str = ""  # why this run cannot go on
    out_of_memory: bool = False  # which is the `failure`, unless the run can have more
    failure_cause: FailureCause = "error"
    fatal_error: str = ""  # such as a full disk, which stops the whole study
