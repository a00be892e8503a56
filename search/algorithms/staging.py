"""The staged search: `ce` tunes the shared settings, and other objectives start from its best."""

from collections.abc import Sequence

from infotune.config import Grid, Point, Range, Value
from infotune.study.plan import Arm
from infotune.study.runs import Run

_RATE = "learning_rate"


def opening_points(grid: Grid) -> list[Point]:
    """List `ce`'s first points: the middle of its grid, then the next higher and lower rate."""
    lists = {name: _listed(values) for name, values in grid.items()}
    middle = {name: values[len(values) // 2] for name, values in lists.items()}
    rates = reversed(_around(lists[_RATE], middle[_RATE]))
    return [middle, *(middle | {_RATE: rate} for rate in rates if rate != middle[_RATE])]


def best_shared(arm: Arm, lenders_trials: Sequence[Run]) -> Point:
    """Return what `arm` borrows from the best trial so far. It is empty until one has a score."""
    scored = [trial for trial in lenders_trials if trial.merit is not None]
    if not scored:
        return {}
    best = max(scored, key=lambda trial: (trial.merit, -trial.number))
    return {name: best.settings[name] for name in arm.borrowed}


def grid_around(grid: Grid, shared: Point) -> Grid:
    """Hold the shared settings at these values, but allow the neighbouring learning rates.

    An objective's further loss terms change which rate is best.
    """
    held: Grid = {name: [value] for name, value in shared.items()}
    if _RATE in shared:
        held[_RATE] = _around(_listed(grid[_RATE]), shared[_RATE])
    return grid | held


def _around(values: list[Value], middle: Value) -> list[Value]:
    place = values.index(middle)
    return values[max(0, place - 1) : place + 2]


def _listed(values: list[Value] | Range) -> list[Value]:
    assert not isinstance(values, Range), "the shared settings come from a preset or from --set"
    return values
