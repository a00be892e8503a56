"""Presets: a backbone, a protocol and a budget under one name."""

from pathlib import Path

import yaml

from infotune.config import Frozen, Grid, Point
from infotune.errors import unknown

PRACTICAL = "practical"


class Preset(Frozen):
    name: str
    model: str
    trials: int
    grace: int | None = None
    margin: float = 0
    rows: int | None = None  # at most this many of each split
    baselines: list[str] = ["tfidf"]
    settings: Point = {}
    # The rest is for `practical`, and is completed once the backbone and the data are known.
    shared_grid: Grid = {}  # searched with `ce` first
    steps: int | None = None  # that a run takes at least
    task_settings: dict[str, Point] = {}

    def settings_on(self, task: str) -> Point:
        return self.settings | self.task_settings.get(task, {})


def load_preset(name: str, has_gpu: bool, benchmarks_only: bool = True) -> Preset:
    presets = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text("utf-8"))
    if name == "auto":
        name = "paper" if has_gpu and benchmarks_only else PRACTICAL
    if name not in presets:
        raise unknown("preset", name, ["auto", *presets])
    return Preset(name=name, **presets[name])
