"""The messages between the driver and a worker. Needs neither PyTorch nor Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from infotune.config import Code, Point
from infotune.study.analysis_runs import Measurement
from infotune.study.runs import Epoch, FailureCause


class Files(Protocol):
    """The study's storage, as a worker reaches it."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: Sequence[NDArray]) -> None: ...

    def delete(self, name: str) -> None: ...


class Shared(Protocol):
    """A large value that is sent to the workers once, and used by many jobs."""

    def get(self) -> Any: ...


@dataclass(frozen=True)
class TestSpec:
    """The test tokens, which a trial's job lacks. The test labels stay with the driver."""

    test_tokens: Shared
    weights: str | None  # their name in the storage, if they are to be kept


@dataclass(frozen=True)
class FinalistSpec:
    """Asks a worker for the test outputs of a trial's best epoch, instead of training."""

    weights: str  # their name in the storage
    epoch: int  # to train up to, if they are missing


@dataclass(frozen=True)
class InspectionSpec:
    """Asks a worker to measure a seed's saved weights for an analysis, instead of training."""

    weights: str  # their name in the storage
    rows: Shared
    measure: Callable[[Any, Any], list[Measurement]]  # of the trained model and the rows


@dataclass(frozen=True)
class Job:
    model: Shared
    data: Shared
    objective: str
    code: Code | None
    settings: Point
    seed: int
    threads: int
    device: str
    test_spec: TestSpec | None
    files: Files
    checkpoint: str  # its name in the storage
    identity: str  # a checkpoint with another is not this run's
    recorded_epochs: int
    save_memory: bool  # by activation checkpointing, from the start
    versions: dict[str, str]  # the driver's
    checkpoint_seconds: float  # between two checkpoints
    rungs: tuple[int, ...] = ()  # the epochs after which the driver may prune the run
    gpu_share: float = 1
    packs_all_families: bool = True  # as in the plan
    small_steps: bool = False  # of a small model, in bfloat16; the same for a whole study
    alter: Callable[[Any, int], Any] | None = None  # an analysis's change to the data, by seed
    inspection: InspectionSpec | None = None
    best_weights: str | None = None  # where a trial leaves them, if it ends among the best
    finalist: FinalistSpec | None = None
    import_path: tuple[str, ...] = ()  # the driver's, for what a user's objective imports

    @property
    def keeps_best(self) -> bool:
        return bool(self.test_spec or self.best_weights)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Tune copies its configurations, and a copied ObjectRef forgets who owns the object.
        return self


@dataclass(frozen=True)
class EpochResult:
    """What a worker tells the driver after an epoch."""

    epoch: Epoch | None = None
    finished: bool = False
    test_outputs: NDArray | None = None  # of the best epoch, from a seed or a finalist
    temperature: float | None = None  # that they have been divided by
    readings: list[Measurement] | None = None  # of an inspection, which has no epochs
    paused: bool = False  # what it had to save has landed, and the worker is free
    pause_seconds: float = 0
    node: str = ""
    warnings: tuple[str, ...] = ()
    failure: str = ""  # why this run cannot go on
    failure_cause: FailureCause = "error"
    fatal_error: str = ""  # such as a full disk, which stops the whole study
