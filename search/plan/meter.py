"""Find out what a step costs on the trials' devices, from a few real ones on a worker."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Protocol

import torch
from transformers import PreTrainedModel

from infotune.config import Point
from infotune.search.budget import TimeBudget
from infotune.search.plan.prepared import Prepared, View
from infotune.search.workers import ThisProcess, Workers
from infotune.study.plan import Arm, Resources
from infotune.trainables.data import Tokens
from infotune.trainables.objectives.custom import import_path_for
from infotune.trainables.training.timing import EpochCost
from infotune.trainables.worker.measuring import Measurement, layer_seconds


class Meter(Protocol):
    method: str  # in words, for the plan

    def layer_seconds(self, model: PreTrainedModel, tokens: Tokens) -> float:
        """Give the time of one token's way through one frozen layer."""

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        """Give the cost of an epoch of each arm at its point."""


class TimedSteps:
    def __init__(self, workers: Workers, resources: Resources, budget: TimeBudget, on: str) -> None:
        self.workers, self.resources, self._budget = workers, resources, budget
        self.method = f"timed on {on}"
        self._share = cache(workers.share)

    @property
    def cores(self) -> float:
        """How many workers' threads one call has. In this process it has the whole machine's."""
        is_here = isinstance(self.workers, ThisProcess) and not self.resources.gpus_per_trial
        return torch.get_num_threads() / self.resources.threads if is_here else 1

    def layer_seconds(self, model: PreTrainedModel, tokens: Tokens) -> float:
        how = self.resources.device_type, self.resources.threads
        call = partial(layer_seconds, self._share(model), tokens, *how)
        [seconds] = self.workers.map([call], self.resources)
        return float(seconds)

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        data = cache(lambda view: self.workers.share(prepared.training_data(view)))
        limit = self._budget.limit
        calls = (
            Measurement(
                model=self._share(prepared.backbones[arm.task].model),
                data=data(View.of(arm.task, point)),
                objective=arm.objective,
                code=arm.code,
                point=point,
                lowest=ends_of(arm)[0],
                lowest_data=data(View.of(arm.task, ends_of(arm)[0])),
                device=self.resources.device_type,
                threads=self.resources.threads,
                patience=(self._budget.patience(0, limit), limit),
                import_path=import_path_for(arm.code),
            )
            for arm, point in points
        )
        return self.workers.map(calls, self.resources)


def ends_of(arm: Arm) -> list[Point]:
    """Return two points: one with every setting at its lowest, and one at its highest."""
    places = (0, -1) if arm.grid else (0,)
    return [{name: arm.values(name)[at] for name in arm.grid} | arm.fixed for at in places]
