"""A study's plan and status, as `study.json` holds them."""

import itertools
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from infotune.config import Code, Frozen, Grid, Joining, Point, Range, Settings, Target, Value
from infotune.errors import UsageError
from infotune.request.objectives import usual_name
from infotune.request.training import StudyRequest
from infotune.study.model_to_use import ModelToUse

FORMAT = 5
CHECKPOINT_SECONDS = 60.0
FINALISTS = 4
FROZEN_TOKENS = 250_000
WAVES = 3  # the fewest times in which a search fills its slots, one after the other
EXPERIMENT = "infotune"  # in MLflow, unless the user names another
# The papers search the first, and have both recipes behind them. A GPU trains in bf16 anyway.
_OUTSIDE_PROTOCOL = ("weight_decay", "recipe", "precision")


class Arm(Frozen):
    """One objective on one task: a search, and then the seeds of its winner."""

    task: str
    objective: str
    code: Code | None = None  # of a user's objective
    fixed: Point  # every setting that is not searched
    grid: Grid
    first: Point | None  # the grid's point to try first
    first_is_published: bool = True  # or else it is the defaults
    portfolio: list[Point] = []  # to try next. The sampler chooses any settings that they lack.
    trials: int  # in each search; 0 for no search
    searches: int = 1  # independent ones. With several, the winner of search r runs on seed r.
    finalists: int = 0  # how many of the best trials are scored on the test split
    trials_asked: int | None = None  # if a time limit has lowered `trials`
    sampler: str = "tpe"
    rungs: list[int | float]  # the epochs after which a trial may be pruned; none without a pruner
    margin: float = 0  # the points by which it may be behind there
    early_margin: float = 0  # the same at a rung within the first epoch
    counts_gain: bool = True  # whether its latest gain counts once more there
    departures: list[str]  # from the papers' protocol, in words for the report
    is_baseline: bool = False  # it was not asked for, and is there to be compared with
    search_only: bool = False  # it has trials, but no seeds and no result
    epoch_seconds: float | None = None  # as timed for the plan, at its most costly settings

    @property
    def key(self) -> str:
        return f"{self.task}/{self.objective}"

    @property
    def points(self) -> int | None:
        """The number of points in the grid, or None if it has a range of real numbers."""
        sizes = []
        for values in self.grid.values():
            if not isinstance(values, Range):
                sizes.append(len(values))
            elif values.whole:
                sizes.append(int(values.high - values.low) + 1)
            else:
                return None
        return math.prod(sizes)

    @property
    def first_settings(self) -> Point:
        """The settings of its first trial, or of its seeds if there is no time for a search."""
        return (self.first or {name: self.values(name)[0] for name in self.grid}) | self.fixed

    @property
    def starts(self) -> list[Point]:
        """The points that every search begins with."""
        return [*filter(None, [self.first]), *self.portfolio]

    @property
    def all_trials(self) -> int:
        return self.trials * self.searches

    @property
    def trials_at_once(self) -> int:
        """In each search. A sampler that learns must see scores before it chooses most points."""
        learns = self.sampler in ("tpe", "gp") and self.trials != self.points
        return min(self.trials, max(4, math.ceil(self.trials / WAVES))) if learns else self.trials

    @property
    def trials_keep_best(self) -> bool:
        """Whether a trial may become a finalist. Independent searches need none."""
        return bool(self.finalists) and self.searches == 1 and not self.search_only

    @property
    def scored_finalists(self) -> int:
        return min(self.finalists, self.trials) if self.trials_keep_best and self.trials > 1 else 0

    @property
    def most_epochs(self) -> int:
        return max(map(int, self.values("epochs")))

    @property
    def changed_settings(self) -> Grid:
        """The shared settings that differ from the papers' protocol."""
        return {
            name: self.choices(name)
            for name, value in Settings().model_dump().items()
            if name not in _OUTSIDE_PROTOCOL and self.choices(name) != [value]
        }

    def trials_within(self, budget: int) -> int:
        return min(budget, self.points or budget)

    def choices(self, setting: str) -> list[Value] | Range:
        return self.grid.get(setting) or [self.fixed[setting]]

    def values(self, setting: str) -> list[Value]:
        """List the values that a setting may take in this arm. For a range, list its ends."""
        choices = self.choices(setting)
        return [choices.low, choices.high] if isinstance(choices, Range) else choices

    def combinations(self, *settings: str) -> list[Point]:
        """List every way in which these settings may be set together."""
        every = itertools.product(*map(self.values, settings))
        return [dict(zip(settings, values, strict=True)) for values in every]

    def searched(self, settings: Point) -> Point:
        return {name: settings[name] for name in self.grid}


class TaskRecord(Frozen):
    target: Target
    rows: dict[str, int]  # used, in each split
    fingerprint: str
    credit: str
    columns: tuple[str, ...] = ()  # the names of the text and of any second text
    joining: Joining | None = None  # if those are built from other columns
    markers: tuple[str, ...] = ()  # that enclose the span from which `z` is taken
    id_column: str | None = None
    source: dict[str, Any] | None = None  # of the user's data, as in a task file
    label_columns: tuple[str, ...] = ()  # of the user's data
    grouped: bool = (
        False  # the scored rows come in groups or copies, which the study's copy of them numbers
    )
    notes: tuple[str, ...] = ()  # what was passed over, merged or warned about
    giveaways: tuple[str, ...] = ()  # a sentence for each column that gives the label away
    has_copy: bool = True  # the study keeps the user's rows, or a benchmark's test rows
    sampled_rows: int | None = None  # that the networks train on, if only TF-IDF has time for all
    folds: int = 1  # of train and validation together, of which validation is the first

    @property
    def has_test(self) -> bool:
        """Without a test split, what is recorded as a test score is out of fold."""
        return bool(self.rows["test"])

    @property
    def scored_as(self) -> str:
        """The word for its scores and for their rows, in prose."""
        return "test" if self.has_test else "out-of-fold"

    def fold_of(self, stage: str, seed: int) -> int:
        """Say which fold a run leaves out. Seeds come last to the one that chose their settings."""
        return (seed + 1) % self.folds if stage == "seed" else 0

    @property
    def training_rows(self) -> int:
        return self.rows["train"] + self.rows["validation"] * (self.folds > 1)

    @property
    def network_rows(self) -> int:
        return self.sampled_rows or self.rows["train"]

    @property
    def context(self) -> int:
        return self.joining.context if self.joining else 0


class Resources(Frozen):
    concurrency: int
    concurrency_asked: int | None = None
    cpus_per_trial: float
    gpus_per_trial: float
    device: str  # in words
    share_follows_memory: bool = False  # `gpus_per_trial` was not asked for
    gpu_bytes: float | None = None  # that a run needs
    checkpoint_seconds: float = CHECKPOINT_SECONDS

    @property
    def runs_per_gpu(self) -> int:
        """The runs that take turns on one GPU. It is 1 on CPUs."""
        share = self.gpus_per_trial
        return min(int(1 / share + 1e-9), self.concurrency) if share else 1

    @property
    def devices(self) -> int:
        """The GPUs, or else the workers on CPUs."""
        return math.ceil(self.concurrency / self.runs_per_gpu)

    @property
    def device_type(self) -> str:
        return "cuda" if self.gpus_per_trial else "cpu"

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus_per_trial))


class Endpoint(Frozen):
    """The OpenAI-compatible server of the baseline `llm`. Its key is never recorded."""

    url: str
    model: str


class Candidate(Frozen):
    """A backbone and a depth that `practical` tried, in a short run of `ce` on a sample."""

    model: str
    layers: int
    trained_layers: int
    validation_score: float  # over several tasks, the mean of `Target.merit`
    chosen: bool = False


class PreviousModel(Frozen):
    """What the model of `--previous` predicts on the scored rows, where it has not learnt them."""

    study: str  # its folder's name
    rows: list[int]  # their numbers
    given: list[Any]  # for each row, what the metrics need
    gone: list[str] = []  # its classes that the new data lacks, whose ids follow the others'


class Plan(Frozen):
    preset: str
    model: str
    model_fingerprint: str
    model_revision: str | None = None  # its commit on the Hub
    prefix: str = ""  # that the backbone expects before a text
    tasks: dict[str, TaskRecord]
    arms: list[Arm]
    search_seed: int
    seeds: list[int]
    seeds_asked: int | None = None  # in an older study, whose time limit dropped some for good
    keep: Literal["all", "best"]
    resources: Resources
    baselines: list[str] = ["tfidf"]
    ensemble: bool = False  # or else the model to use is one seed
    against: str | None = None  # the objective that the others are compared with, if not `ce`
    llm: Endpoint | None = None
    steps: int | None = None  # that a run takes at least, under `practical`
    longer_did_not_pay: bool = False  # runs of twice those steps were tried
    lowers_states: bool = False  # a CPU computes those of train and validation in bfloat16
    frozen_tokens: int = FROZEN_TOKENS  # of the training rows, that the baseline `frozen` reads
    reasons: list[str] = []  # for what `practical` chose, in sentences
    candidates: list[Candidate] = []
    previous: PreviousModel | None = None
    resembling: dict[
        str, list[int]
    ] = {}  # by task, the scored rows that are much like a training row

    @property
    def reported_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if not arm.search_only]

    @property
    def asked_arms(self) -> list[Arm]:
        return [arm for arm in self.reported_arms if not arm.is_baseline]

    @property
    def trains_in_bfloat16(self) -> bool:
        """Whether the setting `precision` asks for it, which a CPU then heeds too."""
        return any("bfloat16" in arm.values("precision") for arm in self.arms)

    def precision_of_states(self, split: str) -> str:
        """Test rows keep float32, so that the saved model repeats their predictions."""
        if split == "test" or any("float32" in arm.values("precision") for arm in self.arms):
            return "float32"
        return "bfloat16" if self.lowers_states else "auto"

    def seeds_of(self, arm: Arm) -> list[int]:
        return [] if arm.search_only else self.seeds


class Tracking(Frozen):
    """Where MLflow mirrors the study."""

    uri: str  # without any password
    experiment_id: str
    run_id: str
    models: dict[str, str] = {}  # by TASK/OBJECTIVE, the URI that `mlflow models serve` takes


class Resume(Frozen):
    """A later command that resumed, extended or analysed the study."""

    command: str
    created: str
    versions: dict[str, str]
    trials: int | None  # if it changed the budget
    seeds: int | None
    searches: int | None = None


class Manifest(Frozen):
    format: int = FORMAT
    status: Literal["running", "completed", "failed", "interrupted"] = "running"
    id: str
    created: str
    request: dict[str, Any]  # as `StudyRequest.recorded` gives it
    command: str  # the same, for a person who reads this file
    versions: dict[str, str]
    plan: Plan
    tracking: Tracking | None = None  # once MLflow has been reached
    tracking_uri: str | None = None  # without any password
    experiment: str = EXPERIMENT
    storage: str | None = None  # where its copy is kept
    resumes: list[Resume] = []
    out_of_time: bool = False  # its time limit has left runs undone, which `resume` trains
    ends_by: float | None = None  # Unix time, if the latest command has a time limit
    analysis_runs: list[str] = []  # their keys, which tell a missing record
    models_to_use: dict[str, ModelToUse] | None = {}  # by task; read them with `Study.model_to_use`

    @property
    def asked(self) -> StudyRequest:
        """The request, unchecked, from which to write commands."""
        return StudyRequest.model_construct(**self.request)


def reference_among(name: str, arms: Sequence[Arm]) -> str:
    """Find the objective that --against names. A user's own may go by FILE.py:Name too."""
    names = {arm.objective: arm.objective for arm in arms}
    names |= {arm.code.name: arm.objective for arm in arms if arm.code}
    wanted = name.rpartition(":")[2]
    if found := names.get(wanted) or names.get(usual_name(wanted)):
        return found
    listed = ", ".join(dict.fromkeys(names.values()))
    raise UsageError(f"the study has no objective '{name}' to compare with. Choose from: {listed}.")


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def most_at_once(arms: Iterable[Arm], seeds: int) -> int:
    """Count the runs that these arms could have on workers together."""
    return sum(max(arm.trials_at_once * arm.searches, seeds) for arm in arms)
