"""Presets: a backbone, a protocol and a budget under one name."""

from pathlib import Path

import yaml

from infotune.config import Frozen, Point
from infotune.errors import unknown


class Preset(Frozen):
    name: str
    model: str
    trials: int
    grace: int
    margin: float = 0
    rows: int | None = None  # at most this many of each split
    settings: Point = {}


def load_preset(name: str, has_gpu: bool) -> Preset:
    presets = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text("utf-8"))
    if name == "auto":
        name = "paper" if has_gpu else "cpu"
    if name not in presets:
        raise unknown("preset", name, ["auto", *presets])
    return Preset(name=name, **presets[name])
