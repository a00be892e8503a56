"""Train the run that a job describes, one epoch and one checkpoint at a time. Needs no Ray."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor
from transformers import PreTrainedModel

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Settings
from infotune.errors import is_disk_full
from infotune.study.storage import StorageError
from infotune.study.versions import differing, worker_versions
from infotune.trainables.checkpoint import Checkpoint
from infotune.trainables.data import TrainingData
from infotune.trainables.job import EpochResult, InspectionSpec, Job, Shared
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import type_of
from infotune.trainables.trained import Trained
from infotune.trainables.trainer import DivergedError, Trainer

OUT_OF_MEMORY = (
    "out of memory, even with activation checkpointing. Give a trial more memory (a larger "
    "--gpus-per-trial, a lower --concurrency), or --set a lower max_tokens. A lower batch_size "
    "helps too, but changes the objective"
)
# A storage may be away for a moment.
_SECONDS_BEFORE_RETRIES = (1, 4, 15, 40)

Result = TypeVar("Result")


class _NodeError(Exception):
    """This node cannot run any trial."""


class Worker:
    """Runs one job after another. `node` is the address of the machine that it is on."""

    def __init__(self, node: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self._node, self._clock = node, clock
        self._checked = False
        self._pretrained: tuple[Shared, PreTrainedModel] | None = None

    def start(self, job: Job) -> None:
        """Forget the last run, and take on `job`."""
        self._job = job
        self._trainer: Trainer | None = None
        self._best_weights: dict[str, Tensor] = {}
        self._reported = job.recorded_epochs
        self._save_memory = job.save_memory
        self._warnings: list[str] = []

    def step(self) -> EpochResult:
        """Train one epoch, or take an analysis's measurements."""
        # Faults are returned, not raised: Ray would throw away a worker that is still sound.
        try:
            inspection = self._job.inspection
            step = self._inspect(inspection) if inspection else self._within_memory()
        except DivergedError as error:
            step = EpochResult(failure=f"diverged: {error}", failure_cause="diverged")
        except (StorageError, _NodeError) as error:
            step = EpochResult(fatal_error=f"on the node {self._node}: {error}")
        warnings, self._warnings = tuple(self._warnings), []
        return replace(step, node=self._node, warnings=warnings)

    def _within_memory(self) -> EpochResult:
        """Train an epoch, and retry with activation checkpointing if memory runs out.

        The batch never shrinks, since InfoNCE and SPC's entropy depend on its size.
        """
        while True:
            try:
                return self._next_epoch()
            except (RuntimeError, MemoryError) as error:
                full = isinstance(error, torch.OutOfMemoryError | MemoryError)
                if not full and "can't allocate memory" not in str(error):
                    raise
            # Outside the handler, whose traceback holds the step's tensors.
            self._trainer = None
            gc.collect()
            torch.cuda.empty_cache()
            if self._save_memory:
                return EpochResult(failure=OUT_OF_MEMORY)
            self._save_memory = True
            self._warnings.append("ran out of memory, and goes on with activation checkpointing")

    def _next_epoch(self) -> EpochResult:
        job = self._job
        trainer = self._trainer = self._trainer or self._start()
        # The driver may have missed the epochs just before a checkpoint.
        if self._reported < len(trainer.epochs):
            self._reported += 1
            return EpochResult(trainer.epochs[self._reported - 1])
        epoch, outputs = trainer.run_epoch(), None
        if job.test_spec and trainer.improved:
            self._best_weights = trainer.weights()
        if not trainer.finished:
            best = {} if trainer.improved else self._best_weights
            checkpoint = Checkpoint(job.identity, trainer.epochs, trainer.state(), best).to_bytes()
            self._with_retries(lambda: job.files.write(job.checkpoint, checkpoint))
        elif test_spec := job.test_spec:
            trainer.load(self._best_weights)
            outputs = trainer.outputs(test_spec.test_tokens.get())
            if name := test_spec.weights:
                weights = safetensors.torch.save(self._best_weights)
                self._with_retries(lambda: job.files.write(name, weights))
        self._reported = epoch.number
        return EpochResult(epoch, trainer.finished, outputs)

    def _inspect(self, inspection: InspectionSpec) -> EpochResult:
        job = self._job
        model, data, objective_type, settings = self._inputs()
        content = self._with_retries(lambda: job.files.read(inspection.weights))
        try:
            weights = safetensors.torch.load(content or b"")
        except safetensors.SafetensorError:
            return EpochResult(failure=f"{inspection.weights} is damaged. Restore it from a copy")
        objective = objective_type(settings, model.config.hidden_size, data.target)
        trained = Trained.load(model, objective, weights, job.seed, torch.device(job.device))
        return EpochResult(
            finished=True, readings=inspection.measure(trained, inspection.rows.get())
        )

    def _inputs(self) -> tuple[PreTrainedModel, TrainingData, type[Objective], Settings]:
        job = self._job
        if not self._checked:
            self._check_node()
        torch.set_num_threads(job.threads)
        # Kept from run to run, and with it what the head start has computed from it.
        if self._pretrained is None or self._pretrained[0] != job.model:
            self._pretrained = job.model, job.model.get()
        model, data = self._pretrained[1], job.data.get()
        objective = type_of(job.objective, job.code, data.target.kind)
        settings = objective.settings_type.model_validate(job.settings)
        return model, job.alter(data, job.seed) if job.alter else data, objective, settings

    def _start(self) -> Trainer:
        job = self._job
        model, data, objective, settings = self._inputs()
        device = torch.device(job.device)
        trainer = Trainer(model, data, objective, settings, job.seed, device, self._clock)
        if self._save_memory:
            trainer.encoder.save_memory()
        if checkpoint := self._checkpoint():
            trainer.restore(checkpoint.state, checkpoint.epochs)
            if job.test_spec:
                self._best_weights = checkpoint.best_weights or trainer.weights()
        if len(trainer.epochs) < self._reported:
            saved = len(trainer.epochs)
            self._warnings.append(f"has no checkpoint after epoch {saved}, and repeats the rest")
        return trainer

    def _checkpoint(self) -> Checkpoint | None:
        job = self._job
        if (content := self._with_retries(lambda: job.files.read(job.checkpoint))) is None:
            return None
        try:
            checkpoint = Checkpoint.from_bytes(content)
        except (safetensors.SafetensorError, ValueError, KeyError):
            self._warnings.append("has a damaged checkpoint, and starts again")
            return None
        return checkpoint if checkpoint.identity == job.identity else None

    def _check_node(self) -> None:
        """Check this node before its first run, since it may have joined the cluster late."""
        job = self._job
        if difference := differing(job.versions, worker_versions()):
            raise _NodeError(f"it has {difference}. Install requirements.txt there")
        if job.device == "cuda" and not torch.cuda.is_available():
            raise _NodeError("PyTorch sees no GPU. Check its build and the GPU's driver")
        if self._with_retries(lambda: job.files.read("study.json")) is None:
            raise _NodeError("the study is not in its storage. Mount the same path there")
        self._checked = True

    def _with_retries(self, attempt: Callable[[], Result]) -> Result:
        for seconds in _SECONDS_BEFORE_RETRIES:
            try:
                return attempt()
            except StorageError as error:
                if is_disk_full(error):
                    raise
                self._clock.sleep(seconds)
        return attempt()
