"""Presets: a backbone, a protocol and a budget under one name."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from infotune.config import Frozen, Grid, Kind, Point
from infotune.errors import unknown

PRACTICAL = "practical"


class Preset(Frozen):
    name: str
    model: str = ""  # `practical` chooses its own
    trials: int
    most_trials: int | None = None
    grace: int | None = None
    margin: float = 0
    rows: int | None = None  # at most this many of each split
    baselines: list[str] = ["tfidf"]
    settings: Point = {}
    objective_settings: dict[str, Point] = {}
    # The rest is for `practical`, and is completed once the backbone and the data are known.
    shared_grid: Grid = {}  # searched for every objective
    objective_grids: dict[str, Grid] = {}  # in place of the papers' values
    steps: int | None = None  # that a run takes at least
    task_settings: dict[str, Point] = {}
    previous: dict[str, Point] = {}  # by objective, the best settings of `--previous`

    def settings_for(self, task: str, kind: Kind, objective: str) -> Point:
        own = self.objective_settings.get(objective, {})
        own = own | _read("defaults.yaml").get(kind, {}).get(objective, {})
        return (
            self.settings
            | own
            | self.task_settings.get(task, {})
            | self.previous.get(objective, {})
        )


def load_preset(name: str, has_gpu: bool, benchmarks_only: bool = True) -> Preset:
    presets = _read("presets.yaml")
    if name == "auto" and has_gpu and benchmarks_only:
        # With `ce`, so that the default ends in a verdict on any machine.
        return Preset(name="paper", baselines=["ce", "tfidf"], **presets["paper"])
    name = PRACTICAL if name == "auto" else name
    if name not in presets:
        raise unknown("preset", name, ["auto", *presets])
    return Preset(name=name, **presets[name])


@cache
def _read(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name(name).read_bytes()))
