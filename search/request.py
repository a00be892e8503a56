"""What the user asked for, before any of it is checked against tasks, models or the machine."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from infotune.config import Value
from infotune.tasks.spec import DataSpec


@dataclass(frozen=True)
class Request:
    tasks: list[str | DataSpec]
    objectives: list[str]
    metric: list[str] = field(default_factory=list)
    search: bool = True  # else only the re-runs
    model: str | None = None
    preset: str = "auto"
    space: str = "paper"
    overrides: dict[str, list[Value]] = field(default_factory=dict)
    published: bool = False
    trials: int | None = None
    seeds: int = 5
    search_seed: int = 0
    keep: Literal["all", "best"] = "all"
    concurrency: int | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None
    out: Path | None = None
    tracking_uri: str | None = None
    dry_run: bool = False
    command: str = ""
