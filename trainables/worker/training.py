"""Carry out a job to train, an epoch at a time, and save it from time to time."""

import gc
import time
from collections.abc import Callable

import safetensors
import torch
from numpy.typing import NDArray

from infotune import gpu
from infotune.clock import Clock
from infotune.heartbeat import patiently
from infotune.study.runs import Epoch
from infotune.trainables.training.checkpoint import Checkpoint, safetensors_parts
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.job import EpochResult, Shared, TrainJob
from infotune.trainables.worker.writer import BackgroundWriter, with_retries

OUT_OF_MEMORY = (
    "out of memory, even with activation checkpointing. Use a GPU with more memory or, on CPUs, a "
    "lower --concurrency, or --set a lower max_tokens. A lower batch_size helps too, but changes "
    "the objective"
)


class Training:
    """One attempt at a run on a worker. `warn` passes a warning on to the driver."""

    def __init__(
        self,
        job: TrainJob,
        new_trainer: Callable[[bool], Trainer],
        writer: BackgroundWriter,
        clock: Clock,
        warn: Callable[[str], None],
    ) -> None:
        self.job, self._new_trainer = job, new_trainer
        self._writer, self._clock, self._warn = writer, clock, warn
        self._trainer: Trainer | None = None
        self._reported, self._save_memory = job.recorded_epochs, job.save_memory
        self._counted_until = self._saved_at = clock.now()
        self._saved_epochs = 0
        self._early_rungs = [rung for rung in job.rungs if rung < 1]
        self.other_seconds = 0.0  # since the last epoch, which the runs to come will not spend

    @property
    def is_saving(self) -> bool:
        return bool(self._saved_epochs) and self._writer.busy

    def step(self) -> EpochResult:
        """Train an epoch, or up to a rung. If memory runs out, use activation checkpointing.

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
                return EpochResult(failure=OUT_OF_MEMORY, out_of_memory=True)
            self._save_memory = True
            self._warn("ran out of memory, and goes on with activation checkpointing")
            self.other_seconds = self._clock.now() - self._counted_until

    def pause(self, best_epoch: int | None) -> EpochResult:
        """Save a checkpoint or, of a trial that has ended, the weights of its `best_epoch`."""
        job, trainer = self.job, self._trainer
        if trainer and job.weights and best_epoch:
            # A worker that is ahead of the record may hold a later epoch's.
            if trainer.epochs[-1].best_epoch == best_epoch:
                parts = safetensors_parts(trainer.weights.best())
                self._writer.write(job.files, job.weights, parts)
            self._writer.delete(job.files, job.checkpoint)  # in case one was still being written
        elif trainer and len(trainer.epochs) > self._saved_epochs:
            self._save(trainer)
        self._writer.wait()
        return EpochResult(paused=True, pause_seconds=self._take_uncounted_seconds())

    def _next_epoch(self) -> EpochResult:
        job = self.job
        trainer = self._trainer = self._trainer or self._start()
        # The driver may have missed the epochs just before a checkpoint.
        if self._reported < len(trainer.epochs):
            self._reported += 1
            return EpochResult(trainer.epochs[self._reported - 1])
        if self._early_rungs and not trainer.epochs:
            score = trainer.run_until(self._early_rungs[0])
            del self._early_rungs[0]
            seconds = self._clock.now() - self._counted_until
            return EpochResult(early_score=score.model_copy(update={"seconds": seconds}))
        trainer.run_epoch()
        outputs = None
        if job.test and trainer.finished:
            outputs = self._test(trainer, job.test)
        elif job.keeps_best and trainer.improved:
            trainer.weights.keep_as_best()
        epoch = trainer.epochs[-1] = self._with_all_its_time(trainer.epochs[-1])
        self._writer.check()
        if not trainer.finished and self._checkpoint_is_due():
            self._save(trainer)
        self._reported = epoch.number
        return EpochResult(epoch, trainer.finished, outputs, trainer.rule)

    def _with_all_its_time(self, epoch: Epoch) -> Epoch:
        """Add all the time since the epoch before, such as for a checkpoint and the driver."""
        other, self.other_seconds = self.other_seconds + epoch.other_seconds, 0.0
        seconds = self._take_uncounted_seconds() - other
        times = {"seconds": seconds, "other_seconds": other, "ended_at": time.time()}
        return epoch.model_copy(update=times)

    def _take_uncounted_seconds(self) -> float:
        since, self._counted_until = self._counted_until, self._clock.now()
        return self._counted_until - since

    def _checkpoint_is_due(self) -> bool:
        if not (interval := self.job.checkpoint_seconds):
            return True
        # Begun early by the time of a write, so that it has landed when the interval is over.
        age = self._clock.now() - self._saved_at + self._writer.seconds_of_a_write
        return age >= interval and not self._writer.busy

    def _save(self, trainer: Trainer) -> None:
        job = self.job
        self._writer.wait()
        self._saved_at, self._saved_epochs = self._clock.now(), len(trainer.epochs)
        best = trainer.weights.best() if job.keeps_best and not trainer.improved else {}
        checkpoint = Checkpoint(job.identity, trainer.epochs, trainer.state(), best)
        self._writer.write(job.files, job.checkpoint, checkpoint.parts())

    def _test(self, trainer: Trainer, tokens: Shared) -> dict[str, NDArray]:
        """Score the test split with the best weights, and meanwhile write them."""
        if not trainer.improved:
            trainer.weights.return_to_best()
        outputs = {"validation": trainer.decide()}
        if self.job.weights:
            parts = safetensors_parts(trainer.weights.for_a_file(trainer.rule), hashed=True)
            self._writer.write(self.job.files, self.job.weights, parts)
            outputs |= trainer.distances()
        outputs["test"] = trainer.outputs(patiently(tokens.get))
        self._writer.wait()
        return outputs

    def _start(self) -> Trainer:
        job, trainer = self.job, self._new_trainer(self._save_memory)
        began = self._clock.now()
        if checkpoint := self._checkpoint():
            if job.keeps_best and checkpoint.best_weights:
                trainer.weights.load(checkpoint.best_weights)
                trainer.weights.keep_as_best()
            trainer.restore(checkpoint.state, checkpoint.epochs)
            if job.keeps_best and not checkpoint.best_weights:
                trainer.weights.keep_as_best()
        self.other_seconds += self._clock.now() - began
        self._saved_epochs = len(trainer.epochs)
        if self._saved_epochs < self._reported:
            first = self._saved_epochs + 1
            self._warn(f"repeats its epochs from {first} on, which no checkpoint holds")
        return trainer

    def _checkpoint(self) -> Checkpoint | None:
        job = self.job
        if self._saved_epochs:  # by this worker, before it ran out of memory
            self._writer.wait()
        if (content := with_retries(lambda: job.files.read(job.checkpoint), self._clock)) is None:
            return None
        try:
            checkpoint = Checkpoint.from_bytes(content)
        except (safetensors.SafetensorError, ValueError, KeyError):
            self._warn("has a damaged checkpoint, and starts again")
            return None
        return checkpoint if checkpoint.identity == job.identity else None
