"""Samplers, which choose the next point to try. None gives the same point twice."""

import heapq
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from infotune.config import Grid, Point, Range, Value
from infotune.process_state import log_level
from infotune.scoring.metrics import WORST_SCORE

# A point, with an index for each setting that has a list, and the number itself for a range.
Place = tuple[float, ...]

_MAX_HISTORY = 200


class Sampler(ABC):
    """A point follows from the seed and the history alone, so a resumed search picks the same."""

    def __init__(self, grid: Grid, trials: int, seed: int, starts: Sequence[Point] = ()) -> None:
        """`starts` are the first points. They need not have every setting."""
        self._grid, self._seed, self._starts = grid, seed, starts
        self._choices = {name: self._distribution(values) for name, values in grid.items()}
        # Optuna's default of ten random trials would use up most of a small budget.
        self._random_trials = min(10, max(4, trials // 4))
        self._scores: dict[Place, float | None] = {}  # None until a score is told

    def ask(self) -> Point | None:
        """Return the next point, or None when the grid is used up."""
        count = len(self._scores)
        seed = int(np.random.SeedSequence([self._seed, count]).generate_state(1)[0])
        point = self._starts[count] if count < len(self._starts) else {}
        if point.keys() != self._grid.keys():
            point = self._point(self._propose(seed)) | point
        if (place := self._nearest_unseen(self._place(point), random.Random(seed))) is None:
            return None
        self._scores[place] = None
        return self._point(place)

    def mark_tried(self, point: Point) -> None:
        """Count a point as asked for, as when a study is resumed."""
        self._scores[self._place(point)] = None

    def tell(self, point: Point, score: float) -> None:
        """Record a point's score. A later score replaces an earlier one."""
        self._scores[self._place(point)] = score

    @abstractmethod
    def _propose(self, seed: int) -> Place:
        """Choose a place from `seed` and `_scores`. `ask` swaps a repeat for a neighbour."""

    def _rounded_place(self, drawn: dict[str, float]) -> Place:
        return tuple(_rounded(values, drawn[name]) for name, values in self._grid.items())

    def _distribution(self, values: list[Value] | Range) -> BaseDistribution:
        if not isinstance(values, Range):
            # Numbers come in rising order, so a score also says something about its neighbours.
            if len(values) > 2 and not any(isinstance(value, str) for value in values):
                return IntDistribution(0, len(values) - 1)
            return CategoricalDistribution(range(len(values)))
        if values.whole:
            return IntDistribution(int(values.low), int(values.high), log=values.log)
        return FloatDistribution(values.low, values.high, log=values.log)

    def _point(self, place: Place) -> Point:
        return {
            name: at if isinstance(values, Range) else values[int(at)]
            for (name, values), at in zip(self._grid.items(), place, strict=True)
        }

    def _place(self, point: Point) -> Place:
        place: list[Any] = [
            point[name] if isinstance(values, Range) else values.index(point[name])
            for name, values in self._grid.items()
        ]
        return tuple(place)

    def _nearest_unseen(self, start: Place, rng: random.Random) -> Place | None:
        """Find the nearest untried place. A model repeats the points that it likes best."""
        ring, visited = {start}, {start}
        while ring:
            if unseen := sorted(place for place in ring if place not in self._scores):
                return rng.choice(unseen)
            ring = {n for place in sorted(ring) for n in self._neighbours(place, rng)} - visited
            visited |= ring
        return None

    def _neighbours(self, place: Place, rng: random.Random) -> Iterator[Place]:
        for axis, values in enumerate(self._grid.values()):
            low, high, steps = 0.0, 0.0, [place[axis] - 1, place[axis] + 1]
            if not isinstance(values, Range):
                high = len(values) - 1
            else:
                low, high = values.low, values.high
                steps = steps if values.whole else [rng.uniform(low, high)]
            for at in steps:
                if low <= at <= high:
                    yield (*place[:axis], at, *place[axis + 1 :])


class RandomSampler(Sampler):
    """Draws evenly among the untried points. With a trial for each, that is a grid search."""

    def _propose(self, seed: int) -> Place:
        rng = random.Random(seed)
        while True:
            place = self._rounded_place({n: _draw(each, rng) for n, each in self._grid.items()})
            if place not in self._scores or self._nearest_unseen(place, rng) is None:
                return place


class OptunaSampler(Sampler):
    """Asks one of Optuna's samplers, which is rebuilt from the history for each point."""

    @abstractmethod
    def _model(self, seed: int) -> optuna.samplers.BaseSampler: ...

    def _propose(self, seed: int) -> Place:
        with log_level("optuna", optuna.logging.WARNING):
            study = optuna.create_study(direction="maximize", sampler=self._model(seed))
            study.add_trials(self._history())
            return self._rounded_place(study.ask(self._choices).params)

    def _history(self) -> Iterator[optuna.trial.FrozenTrial]:
        """Yield the best and the latest trials, so that a long search does not slow down."""
        scored = {place: score for place, score in self._scores.items() if score is not None}
        best = set(heapq.nlargest(_MAX_HISTORY // 10, scored, key=scored.__getitem__))
        latest = [place for place in scored if place not in best][len(best) - _MAX_HISTORY :]
        kept = best.union(latest)
        for place, score in self._scores.items():
            if score is None or place in kept:
                yield optuna.trial.create_trial(
                    state=TrialState.RUNNING if score is None else TrialState.COMPLETE,
                    value=score,
                    params=dict(zip(self._grid, place, strict=True)),
                    distributions=self._choices,
                )


class TpeSampler(OptunaSampler):
    """The tree-structured Parzen estimator."""

    def _model(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._random_trials)


class GpSampler(OptunaSampler):
    """Bayesian optimisation with a Gaussian process."""

    def _model(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=self._random_trials)

    def _history(self) -> Iterator[optuna.trial.FrozenTrial]:
        """Give a failure the lowest real score, since an outlier would flatten the whole fit."""
        real = [
            score for score in self._scores.values() if score is not None and score > WORST_SCORE
        ]
        for trial in super()._history():
            if trial.value == WORST_SCORE:
                trial.value = min(real, default=WORST_SCORE)
            yield trial


# `grid` differs from `random` in its budget, which is every point.
SAMPLERS: dict[str, type[Sampler]] = {
    "tpe": TpeSampler,
    "gp": GpSampler,
    "random": RandomSampler,
    "grid": RandomSampler,
}


def _draw(values: list[Value] | Range, rng: random.Random) -> float:
    if not isinstance(values, Range):
        return rng.randrange(len(values))
    # Each whole number gets the stretch up to the next one.
    low, high = values.low, values.high + values.whole
    drawn = low * (high / low) ** rng.random() if values.log else rng.uniform(low, high)
    return min(int(drawn), values.high) if values.whole else drawn


def _rounded(values: list[Value] | Range, drawn: float) -> float:
    """Round to a thousandth of the range or finer, so that a setting can be read and typed."""
    if not isinstance(values, Range) or values.whole:
        return drawn
    scale = min(values.high - values.low, drawn if values.log else math.inf)
    return min(values.high, max(values.low, round(drawn, 3 - math.floor(math.log10(scale)))))
