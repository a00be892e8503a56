"""Optuna's TPE over lists and ranges, never giving the same point twice."""

import math
import random
from collections.abc import Iterator

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from infotune.config import Grid, Point, Range, Value

# A point, with an index for each setting that has a list, and the number itself for a range.
Place = tuple[float, ...]


class Sampler:
    def __init__(self, grid: Grid, trials: int, seed: int, first: Point | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._grid = grid
        self._choices = {name: _distribution(values) for name, values in grid.items()}
        # TPE's default of ten random trials would use up most of a small budget.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(4, trials // 3)))
        self._study = optuna.create_study(direction="maximize", sampler=tpe)
        self._random = random.Random(seed)
        self._first = first
        self._asked: dict[Place, optuna.Trial] = {}

    def ask(self) -> Point | None:
        """The next point, or None when the grid is used up."""
        if self._first is not None and not self._asked:
            self.claim(self._first)
            return self._first
        trial = self._study.ask(self._choices)
        drawn = tuple(trial.params[name] for name in self._grid)
        place: Place | None = tuple(map(_rounded, self._grid.values(), drawn))
        if place in self._asked:
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # so TPE ignores it
            place = self._nearest_unseen(place)
            if place is None:
                return None
            trial = self._trial_at(place)
        assert place is not None
        self._asked[place] = trial
        return {
            name: at if isinstance(values, Range) else values[int(at)]
            for (name, values), at in zip(self._grid.items(), place, strict=True)
        }

    def claim(self, point: Point) -> None:
        """Count a point as asked for."""
        self._asked[self._place(point)] = self._trial_at(self._place(point))

    def tell(self, point: Point, score: float) -> None:
        self._study.tell(self._asked[self._place(point)], score)

    def _place(self, point: Point) -> Place:
        return tuple(
            float(point[name]) if isinstance(values, Range) else values.index(point[name])
            for name, values in self._grid.items()
        )

    def _trial_at(self, place: Place) -> optuna.Trial:
        self._study.enqueue_trial(dict(zip(self._grid, place, strict=True)))
        return self._study.ask(self._choices)

    def _nearest_unseen(self, start: Place) -> Place | None:
        """TPE repeats the points that it likes best, so look next to them."""
        ring, visited = {start}, {start}
        while ring:
            ring = {near for place in ring for near in self._neighbours(place)} - visited
            if unseen := sorted(ring - self._asked.keys()):
                return self._random.choice(unseen)
            visited |= ring
        return None

    def _neighbours(self, place: Place) -> Iterator[Place]:
        for axis, values in enumerate(self._grid.values()):
            low, high, steps = 0.0, 0.0, [place[axis] - 1, place[axis] + 1]
            if not isinstance(values, Range):
                high = len(values) - 1
            else:
                low, high = values.low, values.high
                steps = steps if values.whole else [self._random.uniform(low, high)]
            for at in steps:
                if low <= at <= high:
                    yield (*place[:axis], at, *place[axis + 1 :])


def _distribution(values: list[Value] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _rounded(values: list[Value] | Range, drawn: float) -> float:
    """To a thousandth of the range or finer, so that a setting can be read and typed."""
    if not isinstance(values, Range) or values.whole:
        return drawn
    scale = min(values.high - values.low, drawn if values.log else math.inf)
    return min(values.high, max(values.low, round(drawn, 3 - math.floor(math.log10(scale)))))
