"""The record of one training run: a trial of the search, or a seed of the chosen settings."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from infotune.config import Frozen, Point
from infotune.study.plan import FORMAT

Stage = Literal["trial", "seed"]
# Only an analysis puts runs on the record that are still `waiting` to begin.
Status = Literal["waiting", "running", "completed", "pruned", "failed", "interrupted"]
# A run that diverged would do so again. After any other failure, a second try may succeed.
FailureCause = Literal["diverged", "error"]

# In older studies: the reasons of a pruned trial, and of a completed seed.
ENDED_FOR_TIME = "the time limit ended the search"
SHORTENED_FOR_TIME = "the time limit shortened it"
EARLY_ROWS = 512  # of validation, which are enough to tell a trial that is far behind
_IDENTITY = ("task", "objective", "stage", "number")


class Epoch(Frozen):
    number: int  # from 1
    losses: dict[str, float]  # each training term's mean over the steps that had it
    validation_loss: float
    metrics: dict[str, float]  # on validation
    score: float  # the mean of `metrics`
    best_epoch: int  # the epoch that would be kept if training ended here
    seconds: float  # since the epoch before, but for `other_seconds`
    # What says nothing of the pace: loading, the head start, a pause, or an earlier try.
    other_seconds: float = 0
    spared_seconds: float = 0  # in older studies: what the steps that time cut off would have taken
    ended_at: float | None = None  # Unix time
    # With the prior correction its τ, or with a tuned threshold the gap between the two logits.
    prior_strength: float | None = None
    threshold: float | None = None
    uncorrected_score: float | None = None  # without either
    label_offsets: tuple[float, ...] = ()  # of a multi-label task: each label's threshold, negated
    error_merit: float | None = None  # only if the score is an error; see `Target.merit`

    @property
    def merit(self) -> float:
        """The score on a scale where higher is better."""
        return self.score if self.error_merit is None else self.error_merit


class EarlyScore(Frozen):
    """A trial's score at a rung within its first epoch, on a sample of the validation rows."""

    rung: float  # the share of that epoch
    steps: int
    score: float
    merit: float
    seconds: float = 0  # since the run began


class Run(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    task: str
    objective: str
    stage: Stage
    number: int  # the trial's number, from 1; or the seed
    seed: int
    settings: Point
    search: int = 0  # which of the arm's independent searches it belongs to
    status: Status = "running"
    reason: str = ""  # why it failed, or ended early at no rung
    failure: FailureCause | None = None
    attempt: int = 0  # how many earlier results this one replaces
    nodes: list[str] = []  # the addresses of those that it ran on
    early_scores: list[EarlyScore] = []
    epochs: list[Epoch] = []
    test_metrics: dict[str, float] = {}
    test_score: float | None = None
    other_metrics: dict[str, float] = {}  # of a seed on test, which are no part of its score
    scored_rows: int | None = None  # of a seed that is scored on its fold, for lack of a test split
    # Of a classifier's seed: what divides its logits, and then the error on test in percent.
    temperature: float | None = None
    calibration_error: float | None = None
    # From before a migration changed its settings. Its files and its analyses go by that one.
    first_fingerprint: str = ""

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.number}"

    @property
    def key(self) -> str:
        """The run's unique name in the study, and its path in each of the study's folders."""
        return f"{self.task}/{self.objective}/{self.name}"

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "pruned", "failed")

    @property
    def worth_retrying(self) -> bool:
        return self.status == "failed" and self.failure != "diverged"

    @property
    def fingerprint(self) -> str:
        """A hash that tells this run from one with the same key and other settings."""
        return self.first_fingerprint or self._hashed_inputs()

    def _hashed_inputs(self) -> str:
        return short_hash(json.dumps([self.key, self.seed, self.settings], sort_keys=True))

    @property
    def best_epoch(self) -> int | None:
        return self.epochs[-1].best_epoch if self.epochs else None

    @property
    def validation_score(self) -> float | None:
        """The score of the best epoch so far. A failed run has none, so it cannot win."""
        return best.score if (best := self._best()) else None

    @property
    def merit(self) -> float | None:
        """The validation score on a scale where higher is better."""
        return best.merit if (best := self._best()) else None

    @property
    def stopped_at(self) -> EarlyScore | None:
        """Where a trial was pruned within its first epoch."""
        return self.early_scores[-1] if self.status == "pruned" and not self.epochs else None

    def _best(self) -> Epoch | EarlyScore | None:
        return self.kept_epoch if self.epochs and self.status != "failed" else self.stopped_at

    @property
    def kept_epoch(self) -> Epoch:
        return self.epochs[self.epochs[-1].best_epoch - 1]

    @property
    def seconds(self) -> float:
        if self.stopped_at:
            return self.stopped_at.seconds
        return sum(epoch.seconds + epoch.other_seconds for epoch in self.epochs)

    @property
    def epochs_left(self) -> int:
        """The epochs that remain, unless the run stops early."""
        return int(self.settings["epochs"]) - len(self.epochs)

    def take_epoch(self, epoch: Epoch, is_last: bool = False) -> None:
        """Add an epoch. One that is repeated from an older checkpoint replaces its record."""
        place = slice(epoch.number - 1, None if is_last else epoch.number)
        earlier = sum(each.seconds + each.other_seconds for each in self.epochs[place])
        self.epochs[place] = [_longer_by(epoch, earlier)]

    def add_seconds(self, seconds: float) -> None:
        self.epochs[-1:] = [_longer_by(epoch, seconds) for epoch in self.epochs[-1:]]

    def start(self) -> None:
        self.status = "running"

    def complete(self, reason: str = "") -> None:
        self.status, self.reason = "completed", reason

    def prune(self, reason: str = "") -> None:
        self.status, self.reason = "pruned", reason

    def fail(self, reason: str, cause: FailureCause = "error") -> None:
        self.status, self.reason, self.failure = "failed", reason, cause

    def interrupt(self) -> None:
        """Leave the run to go on later. One that had ended has no checkpoint, so it starts anew."""
        self.attempt += self.status == "failed"
        if self.ended:
            self.early_scores, self.epochs, self.test_metrics, self.test_score = [], [], {}, None
            self.reason, self.failure, self.other_metrics = "", None, {}
        self.status = "interrupted"


class Finalist(Run):
    """One of a search's best trials, scored on the test split after the winner was fixed.

    The scores measure the search's luck, and choose nothing.
    """

    @classmethod
    def of(cls, trial: Run) -> Self:
        return cls(**trial.model_dump(include={*_IDENTITY, "seed", "settings"}))

    @property
    def trial_key(self) -> str:
        return super().key

    @property
    def key(self) -> str:
        return f"finalists/{self.trial_key}"


class Baseline(Frozen):
    """The scores of a model that is not fine-tuned, such as a linear one on TF-IDF."""

    task: str
    method: str  # its name in --baselines, and for a linear model a hyphen and its kind
    model: str | None = None  # the frozen encoder
    settings: Point
    validation_score: float | None  # None if it has nothing to choose
    test_metrics: dict[str, float]
    test_score: float
    seconds: float

    @property
    def name(self) -> str:
        return self.method.partition("-")[0]


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _longer_by(epoch: Epoch, seconds: float) -> Epoch:
    return epoch.model_copy(update={"other_seconds": epoch.other_seconds + seconds})


def merit_after(epochs: Sequence[Epoch], count: int) -> float:
    """Return the merit of the best of the first `count` epochs, or of all if there are fewer."""
    return epochs[epochs[min(count, len(epochs)) - 1].best_epoch - 1].merit


def ranked_on_validation(runs: Iterable[Run]) -> list[Run]:
    """List the runs that ended with a whole epoch, from the best. In a tie, the first one wins."""
    ended = [run for run in runs if run.status in ("completed", "pruned") and run.epochs]
    return sorted(ended, key=lambda run: (run.merit, -run.number), reverse=True)


def best_on_validation(runs: Iterable[Run]) -> Run | None:
    return next(iter(ranked_on_validation(runs)), None)
