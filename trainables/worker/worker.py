"""Train the run that a job describes, and save it from time to time. Needs no Ray."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import safetensors.torch
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from infotune import gpu
from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Settings
from infotune.study.runs import Epoch
from infotune.study.storage import StorageError
from infotune.study.versions import differing, worker_versions
from infotune.trainables.data import TrainingData
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import type_of
from infotune.trainables.training.checkpoint import Checkpoint, safetensors_parts
from infotune.trainables.training.trained import Trained
from infotune.trainables.training.trainer import DivergedError, Trainer
from infotune.trainables.worker.job import (
    EpochResult,
    FinalistSpec,
    InspectionSpec,
    Job,
    Shared,
    TestSpec,
)
from infotune.trainables.worker.writer import BackgroundWriter, with_retries

OUT_OF_MEMORY = (
    "out of memory, even with activation checkpointing. Give a trial more memory (a larger "
    "--gpus-per-trial, a lower --concurrency), or --set a lower max_tokens. A lower batch_size "
    "helps too, but changes the objective"
)
_SECONDS_BETWEEN_REPORTS = 5
_SECONDS_FOR_A_GPU_TO_EMPTY = 20  # of a worker that has just ended


class _NodeError(Exception):
    """This node cannot run any trial."""


class Worker:
    """Runs one job after another. `node` is the address of the machine that it is on."""

    def __init__(self, node: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self._node, self._clock = node, clock
        self._checked = False
        self._pretrained: tuple[Shared, PreTrainedModel] | None = None
        self._writer = BackgroundWriter(clock)
        self._still_saving: Job | None = None

    def start(self, job: Job) -> None:
        """Forget the last run, which has ended or been paused, and take on `job`."""
        if ended := self._still_saving:  # its checkpoint may land after the driver has deleted it
            self._writer.delete(ended.files, ended.checkpoint)
        self._job, self._still_saving = job, None
        self._trainer: Trainer | None = None
        self._reported = job.recorded_epochs
        self._save_memory = job.save_memory
        self._warnings: list[str] = []
        self._pausing = False
        self._best_epoch_to_save: int | None = None
        self._counted_until = self._saved_at = self._clock.now()
        self._saved_epochs, self._other_seconds = 0, 0.0

    def pause(self, best_epoch: int | None = None) -> None:
        """Make the next step save the run, in place of training it.

        With `best_epoch`, the trial has ended, and only that epoch's weights are saved.
        """
        self._pausing, self._best_epoch_to_save = True, best_epoch

    def close(self) -> None:
        """Wait for any checkpoint that is being written."""
        self._writer.close()

    def steps(self) -> list[EpochResult]:
        """Take steps for a few seconds, but none beyond a rung, where the driver must decide."""
        until = self._clock.now() + min(_SECONDS_BETWEEN_REPORTS, self._job.checkpoint_seconds)
        results = [self.step()]
        while (epoch := results[-1].epoch) and not results[-1].finished:
            if epoch.number in self._job.rungs or self._clock.now() + epoch.seconds >= until:
                break
            results.append(self.step())
        return results

    def step(self) -> EpochResult:
        """Train one epoch, score a finalist, take an analysis's measurements, or pause."""
        # Faults are returned, not raised: Ray would throw away a worker that is still sound.
        try:
            if self._pausing:
                step = self._pause()
            elif inspection := self._job.inspection:
                step = self._inspect(inspection)
            elif (finalist := self._job.finalist) and (test_spec := self._job.test_spec):
                step = self._score_finalist(finalist, test_spec)
            else:
                step = self._within_memory()
        except DivergedError as error:
            step = EpochResult(failure=f"diverged: {error}", failure_cause="diverged")
        except (StorageError, _NodeError) as error:
            step = EpochResult(fatal_error=f"on the node {self._node}: {error}")
        finally:
            writing = self._saved_epochs and self._writer.busy
            self._still_saving = self._job if writing else None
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
                if not gpu.is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the step's tensors.
            self._trainer = None
            gc.collect()
            torch.cuda.empty_cache()
            if self._save_memory:
                return EpochResult(failure=OUT_OF_MEMORY)
            self._save_memory = True
            self._warnings.append("ran out of memory, and goes on with activation checkpointing")
            self._other_seconds = self._clock.now() - self._counted_until

    def _next_epoch(self) -> EpochResult:
        job = self._job
        trainer = self._trainer = self._trainer or self._start()
        # The driver may have missed the epochs just before a checkpoint.
        if self._reported < len(trainer.epochs):
            self._reported += 1
            return EpochResult(trainer.epochs[self._reported - 1])
        trainer.run_epoch()
        outputs = None
        if job.test_spec and trainer.finished:
            outputs = self._test(trainer, job.test_spec)
        elif job.keeps_best and trainer.improved:
            trainer.keep_as_best()
        epoch = trainer.epochs[-1] = self._with_all_its_time(trainer.epochs[-1])
        self._writer.check()
        if not trainer.finished and self._checkpoint_is_due():
            self._save(trainer)
        self._reported = epoch.number
        return EpochResult(epoch, trainer.finished, outputs, temperature=trainer.temperature)

    def _with_all_its_time(self, epoch: Epoch) -> Epoch:
        """Add all the time since the epoch before, such as for a checkpoint and the driver."""
        other, self._other_seconds = self._other_seconds + epoch.other_seconds, 0.0
        seconds = self._take_uncounted_seconds() - other
        times = {"seconds": seconds, "other_seconds": other, "ended_at": time.time()}
        return epoch.model_copy(update=times)

    def _take_uncounted_seconds(self) -> float:
        since, self._counted_until = self._counted_until, self._clock.now()
        return self._counted_until - since

    @contextmanager
    def _outside_the_pace(self) -> Iterator[None]:
        """Count this time apart, since the runs to come will not spend it again."""
        started = self._clock.now()
        yield
        self._other_seconds += self._clock.now() - started

    def _checkpoint_is_due(self) -> bool:
        if not (interval := self._job.checkpoint_seconds):
            return True
        # Begun early by the time of a write, so that it has landed when the interval is over.
        age = self._clock.now() - self._saved_at + self._writer.seconds_of_a_write
        return age >= interval and not self._writer.busy

    def _save(self, trainer: Trainer) -> None:
        job = self._job
        self._writer.wait()
        self._saved_at, self._saved_epochs = self._clock.now(), len(trainer.epochs)
        best = trainer.best_state() if job.keeps_best and not trainer.improved else {}
        checkpoint = Checkpoint(job.identity, trainer.epochs, trainer.state(), best)
        self._writer.write(job.files, job.checkpoint, checkpoint.parts())

    def _pause(self) -> EpochResult:
        job, trainer = self._job, self._trainer
        if trainer and job.best_weights and self._best_epoch_to_save:
            # A worker that is ahead of the record may hold a later epoch's.
            if trainer.epochs[-1].best_epoch == self._best_epoch_to_save:
                parts = safetensors_parts(trainer.best_state())
                self._writer.write(job.files, job.best_weights, parts)
            self._writer.delete(job.files, job.checkpoint)  # in case one was still being written
        elif trainer and len(trainer.epochs) > self._saved_epochs:
            self._save(trainer)
        self._writer.wait()
        return EpochResult(paused=True, pause_seconds=self._take_uncounted_seconds())

    def _test(self, trainer: Trainer, test_spec: TestSpec) -> NDArray:
        """Score the test split with the best weights, and meanwhile write them."""
        if not trainer.improved:
            trainer.return_to_best()
        if test_spec.weights:
            trainer.calibrate()
            parts = safetensors_parts(trainer.weights(copy=False))
            self._writer.write(self._job.files, test_spec.weights, parts)
        outputs = trainer.outputs(test_spec.test_tokens.get())
        self._writer.wait()
        return outputs

    def _score_finalist(self, finalist: FinalistSpec, test_spec: TestSpec) -> EpochResult:
        trainer = self._new_trainer()
        try:
            trainer.load(safetensors.torch.load(self._read(finalist.weights) or b""))
        except safetensors.SafetensorError:
            self._warnings.append("is trained again, since its weights are missing or damaged")
            for _ in range(finalist.epoch):
                trainer.run_epoch()
        return EpochResult(finished=True, test_outputs=trainer.outputs(test_spec.test_tokens.get()))

    def _inspect(self, inspection: InspectionSpec) -> EpochResult:
        job = self._job
        model, data, objective_type, settings = self._inputs()
        try:
            weights = safetensors.torch.load(self._read(inspection.weights) or b"")
        except safetensors.SafetensorError:
            return EpochResult(failure=f"{inspection.weights} is damaged. Restore it from a copy")
        objective = objective_type(settings, model.config.hidden_size, data.target)
        trained = Trained.load(model, objective, weights, job.seed, torch.device(job.device))
        return EpochResult(
            finished=True, readings=inspection.measure(trained, inspection.rows.get())
        )

    def _inputs(self) -> tuple[PreTrainedModel, TrainingData, type[Objective], Settings]:
        job = self._job
        with self._outside_the_pace():
            if not self._checked:
                self._check_node()
            # Kept from run to run, and with it what the head start has computed from it.
            if self._pretrained is None or self._pretrained[0] != job.model:
                self._pretrained = job.model, job.model.get()
        torch.set_num_threads(job.threads)
        model, data = self._pretrained[1], job.data.get()
        sys.path += [each for each in job.import_path if each not in sys.path]  # behind libraries
        objective = type_of(job.objective, job.code, data.target.kind)
        settings = objective.settings_type.model_validate(job.settings)
        return model, job.alter(data, job.seed) if job.alter else data, objective, settings

    def _new_trainer(self) -> Trainer:
        job = self._job
        model, data, objective, settings = self._inputs()
        device, packs = torch.device(job.device), job.packs_all_families
        trainer = Trainer(model, data, objective, settings, job.seed, device, self._clock, packs)
        if self._save_memory:
            trainer.encoder.save_memory()
        return trainer

    def _start(self) -> Trainer:
        job, trainer = self._job, self._new_trainer()
        with self._outside_the_pace():
            if checkpoint := self._checkpoint():
                if job.keeps_best and checkpoint.best_weights:
                    trainer.load(checkpoint.best_weights)
                    trainer.keep_as_best()
                trainer.restore(checkpoint.state, checkpoint.epochs)
                if job.keeps_best and not checkpoint.best_weights:
                    trainer.keep_as_best()
        self._saved_epochs = len(trainer.epochs)
        if self._saved_epochs < self._reported:
            self._warnings.append(
                f"repeats its epochs from {self._saved_epochs + 1} on, which no checkpoint holds"
            )
        return trainer

    def _checkpoint(self) -> Checkpoint | None:
        if self._saved_epochs:  # by this worker, before it ran out of memory
            self._writer.wait()
        if (content := self._read(self._job.checkpoint)) is None:
            return None
        try:
            checkpoint = Checkpoint.from_bytes(content)
        except (safetensors.SafetensorError, ValueError, KeyError):
            self._warnings.append("has a damaged checkpoint, and starts again")
            return None
        return checkpoint if checkpoint.identity == self._job.identity else None

    def _check_node(self) -> None:
        """Check this node before its first run, since it may have joined the cluster late."""
        job = self._job
        if difference := differing(job.versions, worker_versions()):
            raise _NodeError(f"it has {difference}. Install requirements.txt there")
        if job.device == "cuda":
            if gpu.fault() == gpu.FULL:
                self._clock.sleep(_SECONDS_FOR_A_GPU_TO_EMPTY)
            if fault := gpu.fault():
                raise _NodeError(f"it {fault}")
            gpu.cap_memory(job.gpu_share)
            if name := gpu.name_if_without_bfloat16():
                self._warnings.append(f"trains in float32, which is slower: {name} has no bfloat16")
        if self._read("study.json") is None:
            raise _NodeError("the study is not in its storage. Mount the same path there")
        self._checked = True

    def _read(self, name: str) -> bytes | None:
        return with_retries(lambda: self._job.files.read(name), self._clock)
