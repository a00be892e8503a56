"""What a study sets out to do, as `study.json` holds it."""

import math
from typing import Literal

from infotune.config import Frozen, Point, Target, Value

FORMAT = 1


class Arm(Frozen):
    """One objective on one task: a search, then re-runs of its winner."""

    task: str
    objective: str
    fixed: Point  # every setting that is not searched
    grid: dict[str, list[Value]]
    first: Point | None  # the grid's point to try first
    trials: int  # 0 for no search
    rungs: list[int]  # the epochs at which a trial may be pruned
    departures: list[str]  # from the papers' protocol

    @property
    def key(self) -> str:
        return f"{self.task}/{self.objective}"

    @property
    def points(self) -> int:
        return math.prod(len(values) for values in self.grid.values())

    @property
    def most_epochs(self) -> int:
        return max(map(int, self.values("epochs")))

    def values(self, setting: str) -> list[Value]:
        """Those that the setting may take in this arm."""
        return self.grid.get(setting) or [self.fixed[setting]]

    def searched(self, settings: Point) -> Point:
        return {name: settings[name] for name in self.grid}


class TaskRecord(Frozen):
    target: Target
    rows: dict[str, int]  # used, in each split
    fingerprint: str
    credit: str


class Resources(Frozen):
    concurrency: int
    cpus_per_trial: float
    gpus_per_trial: float
    device: str  # in words


class Plan(Frozen):
    preset: str
    model: str
    model_fingerprint: str
    tasks: dict[str, TaskRecord]
    arms: list[Arm]
    search_seed: int
    seeds: list[int]
    keep: Literal["all", "best"]
    resources: Resources


class Tracking(Frozen):
    """Where MLflow mirrors the study."""

    uri: str  # without any password
    experiment_id: str
    run_id: str


class Manifest(Frozen):
    format: int = FORMAT
    status: Literal["running", "completed", "failed", "interrupted"] = "running"
    id: str
    created: str
    command: str
    versions: dict[str, str]
    plan: Plan
    tracking: Tracking | None = None
