"""The product's search with one thing changed, for `replay.py --alternatives`."""

import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from recorded import Curve, RecordedGrid, Search

from infotune.config import Point
from infotune.data.builtin import catalog
from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.algorithms.sampler import Sampler, TpeSampler
from infotune.spaces.published import published_settings
from infotune.study.plan import Arm
from infotune.study.runs import Run, merit_after


def sampling_with(sampler: type[Sampler]) -> type[ArmSearch]:
    class WithSampler(ArmSearch):
        def _new_sampler(self, seed: int) -> Sampler:
            return sampler(self.arm.grid, self.arm.trials, seed, self.arm.first)

    return WithSampler


class Unordered(TpeSampler):
    def _distribution(self, values: Any) -> BaseDistribution:
        return CategoricalDistribution(range(len(values)))


class TenAtRandom(TpeSampler):
    def _model(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.TPESampler(seed=seed)


class EndedOnly(ArmSearch):
    def _has_reached_a_rung(self, running: Run) -> bool:
        return False


class NoGain(ArmSearch):
    def _falls_behind(self, trial: Run) -> bool:
        rung = len(trial.epochs)
        peers = [run for run in self.trials if run is not trial and len(run.epochs) >= rung]
        if rung not in self.arm.rungs or len(peers) < 2:
            return False
        median = statistics.median(merit_after(peer.epochs, rung) for peer in peers)
        return merit_after(trial.epochs, rung) < median


class OtherTasksFirst(ArmSearch):
    """Settings published for other tasks take the place of the random points."""

    def _new_sampler(self, seed: int) -> Sampler:
        return _Borrowing(self.arm, seed)


class _Borrowing(TpeSampler):
    _published: dict[str, list[Point]] = {}

    def __init__(self, arm: Arm, seed: int) -> None:
        super().__init__(arm.grid, arm.trials, seed, arm.first)
        if arm.key not in self._published:
            found = (published_settings(task, arm.objective, "roberta-base") for task in catalog())
            self._published[arm.key] = [
                arm.searched(other.settings)
                for other in found
                if other and all(other.settings.get(n) in arm.values(n) for n in arm.grid)
            ]
        self._borrowed = list(self._published[arm.key])
        random.Random(seed).shuffle(self._borrowed)

    def ask(self) -> Point | None:
        if self._scores and sum(s is not None for s in self._scores.values()) < self._random_trials:
            for point in self._borrowed:
                if self._place(point) not in self._scores:
                    self.mark_tried(point)
                    return point
        return super().ask()


def with_a_second_seed(grid: RecordedGrid, search: Search) -> tuple[Curve, int]:
    """The best of the top three by the mean of two seeds, and the epochs that this adds."""
    top = [trial.curve for trial in sorted(search.trials, key=lambda trial: -trial.score)[:3]]
    # Only the grid's best points have a second seed, which flatters this alternative.
    means = {c: c.score + again.score for c in top if (again := grid.repeated(c, 1))}
    return max(means, key=means.__getitem__, default=top[0]), sum(len(c.epochs) for c in top)


@dataclass(frozen=True)
class Alternative:
    arm_search: type[ArmSearch] = ArmSearch
    changes: dict[str, Any] = field(default_factory=dict)  # to the arm
    choose: Callable[[RecordedGrid, Search], tuple[Curve, int]] | None = None


ALTERNATIVES = {
    "values not ordered": Alternative(sampling_with(Unordered)),
    "ten random points": Alternative(sampling_with(TenAtRandom)),
    "ended trials only": Alternative(EndedOnly),
    "no published point": Alternative(changes={"first": None}),
    "other tasks' points": Alternative(OtherTasksFirst),
    "no rungs": Alternative(changes={"rungs": []}),
    "rungs at 2 and 4": Alternative(changes={"rungs": [2, 4]}),
    "rungs at 3 to 7": Alternative(changes={"rungs": [3, 4, 5, 6, 7]}),
    "no credit for a gain": Alternative(NoGain),
    "top three again": Alternative(choose=with_a_second_seed),
}
