"""A study's plan and status, as `study.json` holds them."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from infotune.config import Code, Frozen, Grid, Point, Range, Settings, Target, Value
from infotune.logins import public_command

FORMAT = 3
CHECKPOINT_SECONDS = 60.0
FINALISTS = 4
EXPERIMENT = "infotune"  # in MLflow, unless the user names another
# The papers search the first, and have both recipes behind them. A GPU trains in bf16 anyway.
_OUTSIDE_PROTOCOL = ("weight_decay", "recipe", "cpu_bf16", "precision")
# Formats 1 and 2 may hold a secret, which must not reach a report.
_Command = Annotated[str, AfterValidator(public_command)]


class Arm(Frozen):
    """One objective on one task: a search, and then the seeds of its winner."""

    task: str
    objective: str
    code: Code | None = None  # of a user's objective
    fixed: Point  # every setting that is not searched
    grid: Grid
    first: Point | None  # the grid's point to try first
    first_is_published: bool = True  # or else it is the defaults
    trials: int  # in each search; 0 for no search
    searches: int = 1  # independent ones. With several, the winner of search r runs on seed r.
    finalists: int = 0  # how many of the best trials are scored on the test split
    trials_asked: int | None = None  # if a time limit has lowered `trials`
    sampler: str = "tpe"
    rungs: list[int]  # the epochs at which a trial may be pruned; none without a pruner
    margin: float = 0  # the points by which it may be behind there
    counts_gain: bool = True  # whether its latest gain counts once more there
    departures: list[str]  # from the papers' protocol, in words for the report
    # In a staged search, `ce` tunes the shared settings and lends its best to the other objectives.
    opening: list[Point] = []  # the points that `ce` tries before the sampler's
    borrowed: list[str] = []  # the settings that this arm takes from `ce`
    search_only: bool = False  # `ce` was not asked for, so it has no seeds and no result
    epoch_seconds: float | None = None  # as timed for the plan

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
    def all_trials(self) -> int:
        return self.trials * self.searches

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
        # A study from before a shared setting existed ran as its default does.
        return self.grid.get(setting) or [(Settings().model_dump() | self.fixed)[setting]]

    def values(self, setting: str) -> list[Value]:
        """List the values that a setting may take in this arm. For a range, list its ends."""
        choices = self.choices(setting)
        return [choices.low, choices.high] if isinstance(choices, Range) else choices

    def searched(self, settings: Point) -> Point:
        return {name: settings[name] for name in self.grid}


class TaskRecord(Frozen):
    target: Target
    rows: dict[str, int]  # used, in each split
    fingerprint: str
    credit: str
    columns: tuple[str, ...] = ()  # the names of the text and of any second text
    source: dict[str, Any] | None = None  # of the user's data, as in a task file
    label_columns: tuple[str, ...] = ()  # of the user's data
    grouped: bool = False  # the rows come in groups, which the study's copy of them numbers
    notes: tuple[str, ...] = ()  # what was passed over, merged or warned about


class Resources(Frozen):
    concurrency: int
    concurrency_asked: int | None = None
    cpus_per_trial: float
    gpus_per_trial: float
    device: str  # in words
    share_follows_memory: bool = False  # `gpus_per_trial` was not asked for
    checkpoint_seconds: float = CHECKPOINT_SECONDS


class Endpoint(Frozen):
    """The OpenAI-compatible server of the baseline `llm`. Its key is never recorded."""

    url: str
    model: str


class Plan(Frozen):
    preset: str
    model: str
    model_fingerprint: str
    model_revision: str | None = None  # its commit on the Hub
    tasks: dict[str, TaskRecord]
    arms: list[Arm]
    search_seed: int
    seeds: list[int]
    keep: Literal["all", "best"]
    resources: Resources
    baselines: list[str] = ["tfidf"]
    llm: Endpoint | None = None
    steps: int | None = None  # that a run takes at least, under `practical`
    reasons: list[str] = []  # for what `practical` chose, in sentences
    # An older study trains DistilBERT, ELECTRA and ModernBERT through the stock model, whose
    # dropout masks differ.
    packs_all_families: bool = False

    @property
    def reported_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if not arm.search_only]

    @property
    def trains_in_bfloat16(self) -> bool:
        """Whether the setting `precision` asks for it, which a CPU then heeds too."""
        return any("bfloat16" in arm.values("precision") for arm in self.arms)

    def seeds_of(self, arm: Arm) -> list[int]:
        return [] if arm.search_only else self.seeds

    def lender_of(self, arm: Arm) -> Arm | None:
        """Return the arm that tunes the shared settings for this one, if any does."""
        own = (other for other in self.arms if other.task == arm.task and other.opening)
        return next(own) if arm.borrowed else None


class Tracking(Frozen):
    """Where MLflow mirrors the study."""

    uri: str  # without any password
    experiment_id: str
    run_id: str
    models: dict[str, str] = {}  # by arm, the URI that `mlflow models serve` takes


class Resume(Frozen):
    """A later command that resumed, extended or analysed the study."""

    command: _Command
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
    command: _Command
    versions: dict[str, str]
    plan: Plan
    tracking: Tracking | None = None  # once MLflow has been reached
    tracking_uri: str | None = None  # without any password
    experiment: str = EXPERIMENT
    storage: str | None = None  # where its copy is kept
    resumes: list[Resume] = []
    first_format: int | None = None  # once a later command has written to the study
    analysis_runs: list[str] = []  # their keys, which tell a missing record

    @property
    def begun_in_format(self) -> int:
        return self.first_format or self.format


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
