"""The points that a search under `practical` tries after the defaults."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import yaml

from infotune.config import Grid, Point, Range

FILE = Path(__file__).with_name("portfolio.yaml")
_LIKE = {"ifm": "cifm", "cifm-mine": "cifm", "pc": "spc"}

Moves = Mapping[str, int]  # by setting: places from its default, along its values in rising order


def portfolio_for(objective: str, grid: Grid, defaults: Point) -> list[Point]:
    """An objective with no portfolio of its own gets that of `ce`, for the shared settings."""
    listed = _read().get(_LIKE.get(objective, objective), _read()["ce"])
    points = [moved(grid, defaults, moves) for moves in listed]
    return [point for place, point in enumerate(points) if point and point not in points[:place]]


def moved(grid: Grid, defaults: Point, moves: Moves) -> Point:
    """A move stops at the last value. A setting whose values lack its default is left open."""
    point = {}
    for name, move in moves.items():
        values = grid.get(name, [])
        if not isinstance(values, Range) and defaults.get(name) in values:
            point[name] = values[min(max(values.index(defaults[name]) + move, 0), len(values) - 1)]
    return point


@cache
def _read() -> dict[str, list[Moves]]:
    return dict(yaml.safe_load(FILE.read_bytes()))
