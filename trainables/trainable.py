"""The Ray Tune trainable: one `step` is one epoch of the training loop."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray
import torch
from numpy.typing import NDArray
from ray import tune
from safetensors.torch import save_file
from torch import Tensor

from infotune.config import Code, Point
from infotune.study.files import atomically
from infotune.study.runs import Epoch
from infotune.trainables.loop import DivergedError, Trainer
from infotune.trainables.objectives.own import type_of


@dataclass(frozen=True)
class Final:
    """What only a re-run gets. The test labels stay with the driver."""

    test_tokens: ray.ObjectRef
    weights_file: Path


@dataclass(frozen=True)
class Job:
    model: ray.ObjectRef
    data: ray.ObjectRef
    objective: str
    code: Code | None
    settings: Point
    seed: int
    threads: int
    device: str
    final: Final | None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Tune copies its configurations, and a copied ObjectRef forgets who owns the object.
        return self


@dataclass(frozen=True)
class Step:
    """What a worker tells the driver after an epoch."""

    epoch: Epoch | None = None
    finished: bool = False
    test_outputs: NDArray | None = None  # of the best epoch, when a re-run has finished
    failure: str = ""


class FineTuning(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Forget the last run, so that this worker can be reused."""
        self._job: Job = new_config["job"]
        self._trainer: Trainer | None = None
        self._best_weights: dict[str, Tensor] = {}
        return True

    def step(self) -> dict[str, Any]:
        try:
            return {"step": self._next_epoch()}
        except DivergedError as error:
            # Returned, not raised: Ray would throw away a worker that is still sound.
            return {"step": Step(failure=f"diverged: {error}")}

    def _next_epoch(self) -> Step:
        job = self._job
        trainer = self._trainer = self._trainer or _start(job)
        epoch = trainer.run_epoch()
        if job.final and trainer.improved:
            self._best_weights = trainer.weights()
        if not (job.final and trainer.finished):
            return Step(epoch, trainer.finished)
        trainer.load(self._best_weights)
        outputs = trainer.outputs(ray.get(job.final.test_tokens))
        with atomically(job.final.weights_file) as draft:
            save_file(self._best_weights, draft)
        return Step(epoch, finished=True, test_outputs=outputs)


def _start(job: Job) -> Trainer:
    torch.set_num_threads(job.threads)
    model, data = ray.get([job.model, job.data])
    objective = type_of(job.objective, job.code, data.target.kind)
    settings = objective.settings_type.model_validate(job.settings)
    return Trainer(model, data, objective, settings, job.seed, torch.device(job.device))
