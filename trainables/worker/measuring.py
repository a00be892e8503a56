"""Measure a run's time and memory on a worker, for the plan."""

import gc
from dataclasses import dataclass, replace
from functools import partial

import torch

from infotune import gpu
from infotune.config import Code, Point
from infotune.errors import UsageError
from infotune.heartbeat import AbandonedError
from infotune.trainables.data import Tokens
from infotune.trainables.objectives.custom import extend_import_path, fault_in, type_of
from infotune.trainables.training import timing
from infotune.trainables.training.objective_check import unless_hung
from infotune.trainables.training.states import cached_depth
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.job import Shared
from infotune.trainables.worker.training import OUT_OF_MEMORY


def layer_seconds(model: Shared, tokens: Tokens, device: str, threads: int) -> tuple[float, ...]:
    return timing.time_a_layer(model.get(), tokens, torch.device(device), threads)


@dataclass(frozen=True)
class Measurement:
    """Of an objective at `point`. If it fails there, `lowest` stands in, and the trials tell."""

    model: Shared
    data: Shared
    objective: str
    code: Code | None
    point: Point
    lowest: Point
    lowest_data: Shared
    device: str
    threads: int
    patience: tuple[float, float]  # with a user's objective, at each of the two points
    import_path: tuple[str, ...]

    def __call__(self) -> timing.EpochCost:
        extend_import_path(self.import_path)
        at_lowest = replace(self, point=self.lowest, data=self.lowest_data)
        with timing.torch_threads(self.threads):
            try:
                if cost := self._fitting(self.patience[0]):
                    return cost
            except UsageError as error:
                if not isinstance(error.__cause__, AbandonedError):
                    raise
            if cost := at_lowest._fitting(self.patience[1]):
                return cost
        raise UsageError(f"{self.objective} runs {OUT_OF_MEMORY}.")

    def _fitting(self, patience: float) -> timing.EpochCost | None:
        """As a run would, it tries activation checkpointing if memory runs out."""
        for save_memory in (False, True):
            gc.collect()  # outside the handler, whose traceback holds the step's tensors
            torch.cuda.empty_cache()
            steps = partial(self.time, save_memory)
            try:
                cost = unless_hung(self.code, steps, patience) if self.code else steps()
            except Exception as error:
                if gpu.is_out_of_memory(error):
                    continue
                if self.code is None or isinstance(error, UsageError):
                    raise
                raise fault_in(self.code.file, error) from error
            if save_memory and cost.gpu_bytes:  # it is faster with a whole GPU
                return replace(cost, gpu_bytes=torch.cuda.get_device_properties(0).total_memory)
            return cost
        return None

    def time(self, save_memory: bool) -> timing.EpochCost:
        model = self.model.get()
        depth = cached_depth(model, self.point)
        data = timing.with_any_states(self.data.get(), depth, model.config.hidden_size)
        objective = type_of(self.objective, self.code, data.target.kind)
        settings = objective.settings_type.parse(self.point, self.objective)
        trainer = Trainer(model, data, objective, settings, 0, torch.device(self.device))
        if save_memory:
            trainer.encoder.save_memory()
        return timing.time_epoch(trainer)
