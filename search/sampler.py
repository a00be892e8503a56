"""Optuna's TPE over a finite grid, never giving the same point twice."""

import random
from collections.abc import Iterator

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from infotune.config import Point
from infotune.spaces.grids import Grid

Place = tuple[int, ...]  # a point, as an index into each setting's values


class Sampler:
    def __init__(self, grid: Grid, trials: int, seed: int, first: Point | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._grid = grid
        self._choices: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(range(len(values))) for name, values in grid.items()
        }
        # TPE's default of ten random trials would use up most of a small budget.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(4, trials // 3)))
        self._study = optuna.create_study(direction="maximize", sampler=tpe)
        self._random = random.Random(seed)
        self._asked: dict[Place, optuna.Trial] = {}
        if first is not None:
            self._enqueue(self._place(first))

    def ask(self) -> Point | None:
        """The next point, or None when the grid is used up."""
        trial = self._study.ask(self._choices)
        place: Place | None = tuple(trial.params[name] for name in self._grid)
        if place in self._asked:
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # so TPE ignores it
            place = self._nearest_unseen(place)
            if place is None:
                return None
            self._enqueue(place)
            trial = self._study.ask(self._choices)
        assert place is not None
        self._asked[place] = trial
        return {name: self._grid[name][i] for name, i in zip(self._grid, place, strict=True)}

    def tell(self, point: Point, score: float) -> None:
        self._study.tell(self._asked[self._place(point)], score)

    def _place(self, point: Point) -> Place:
        return tuple(values.index(point[name]) for name, values in self._grid.items())

    def _enqueue(self, place: Place) -> None:
        self._study.enqueue_trial(dict(zip(self._grid, place, strict=True)))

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
            for index in (place[axis] - 1, place[axis] + 1):
                if 0 <= index < len(values):
                    yield (*place[:axis], index, *place[axis + 1 :])
