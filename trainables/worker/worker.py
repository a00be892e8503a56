"""Carry out one job after another: to train, to score or to inspect. Needs no Ray."""

import gc
from dataclasses import replace
from math import inf

import safetensors.torch
import torch
from transformers import PreTrainedModel

from infotune import gpu
from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Settings
from infotune.heartbeat import patiently
from infotune.study.storage import StorageError
from infotune.trainables.data import TrainingData
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import extend_import_path, type_of
from infotune.trainables.training.states import with_states_on
from infotune.trainables.training.trained import Trained
from infotune.trainables.training.trainer import DivergedError, Trainer
from infotune.trainables.worker.job import EpochResult, InspectJob, Job, ScoreJob, Shared, TrainJob
from infotune.trainables.worker.node import NodeError, prepare_node
from infotune.trainables.worker.training import OUT_OF_MEMORY, Training
from infotune.trainables.worker.writer import BackgroundWriter, with_retries

_SECONDS_BETWEEN_REPORTS = 5


class Worker:
    """`node` is the address of the machine that it is on."""

    def __init__(self, node: str, clock: Clock = SYSTEM_CLOCK, gpu_share: float = 0) -> None:
        self._node, self._clock, self._gpu_share = node, clock, gpu_share
        self._checked = False
        self._pretrained: tuple[Shared, PreTrainedModel] | None = None
        self._on_gpu: tuple[Shared, TrainingData] | None = None
        self._writer = BackgroundWriter(clock)
        self._training: Training | None = None
        self._still_saving: TrainJob | None = None
        self._warnings: list[str] = []

    def start(self, job: Job) -> None:
        """Forget the last run, which has ended or been paused, and take on `job`."""
        if ended := self._still_saving:  # its checkpoint may land after the driver has deleted it
            self._writer.delete(ended.files, ended.checkpoint)
        self._job, self._training, self._still_saving = job, None, None
        self._pausing = False
        self._best_epoch_to_save: int | None = None
        if isinstance(job, TrainJob):
            self._training = Training(job, self._new_trainer, self._writer, self._clock, self._warn)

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
        job, began, results = self._job, self._clock.now(), [self.step()]
        while isinstance(job, TrainJob) and (epoch := results[-1].epoch):
            until = began + min(_SECONDS_BETWEEN_REPORTS, job.checkpoint_seconds)
            is_late = self._clock.now() + epoch.seconds >= until
            if results[-1].finished or epoch.number in job.rungs or is_late:
                break
            results.append(self.step())
        return results

    def step(self) -> EpochResult:
        """Train one epoch, score a finalist, take an analysis's measurements, or pause."""
        training = self._training
        # Faults are returned, not raised: Ray would throw away a worker that is still sound.
        try:
            if training:
                step = (
                    training.pause(self._best_epoch_to_save) if self._pausing else training.step()
                )
            elif self._pausing:
                step = EpochResult(paused=True)
            elif isinstance(self._job, ScoreJob):
                step = self._score(self._job)
            else:
                assert isinstance(self._job, InspectJob), "there are three kinds of job"
                step = self._inspect(self._job)
        except DivergedError as error:
            step = EpochResult(failure=f"diverged: {error}", failure_cause="diverged")
        except (StorageError, NodeError) as error:
            step = EpochResult(fatal_error=f"on the node {self._node}: {error}")
        except (RuntimeError, MemoryError) as error:
            if not gpu.is_out_of_memory(error):
                raise
            step = EpochResult(failure=OUT_OF_MEMORY, out_of_memory=True)
        finally:
            self._still_saving = training.job if training and training.is_saving else None
        warnings, self._warnings = tuple(self._warnings), []
        return replace(step, node=self._node, warnings=warnings)

    def _score(self, job: ScoreJob) -> EpochResult:
        trainer = self._new_trainer()
        try:
            trainer.weights.load(safetensors.torch.load(self._read(job.weights) or b""))
        except safetensors.SafetensorError:
            self._warn("is trained again, since its weights are missing or damaged")
            for _ in range(job.epoch):
                trainer.run_epoch()
        outputs = {"validation": trainer.decide(), "test": trainer.outputs(patiently(job.test.get))}
        return EpochResult(finished=True, outputs=outputs, rule=trainer.rule)

    def _inspect(self, job: InspectJob) -> EpochResult:
        model, data, objective_type, settings = self._inputs()
        try:
            weights = safetensors.torch.load(self._read(job.weights) or b"")
        except safetensors.SafetensorError:
            return EpochResult(failure=f"{job.weights} is damaged. Restore it from a copy")
        objective = objective_type(settings, model.config.hidden_size, data.target)
        device = torch.device(job.device)
        trained = Trained.load(model, objective, settings, weights, job.seed, device)
        return EpochResult(finished=True, readings=job.measure(trained, job.rows.get()))

    def _inputs(
        self, save_memory: bool = False
    ) -> tuple[PreTrainedModel, TrainingData, type[Objective], Settings]:
        job, began = self._job, self._clock.now()
        if not self._checked:
            self._check_node()
        # Kept from run to run, and with it what the head start has computed from it.
        if self._pretrained is None or self._pretrained[0] != job.model:
            self._pretrained = job.model, patiently(job.model.get)
        model, data = self._pretrained[1], self._data(save_memory).for_fold(job.fold)
        if self._training:
            self._training.other_seconds += self._clock.now() - began
        torch.set_num_threads(job.threads)
        if isinstance(job, TrainJob) and job.alter:
            data = job.alter(data, job.seed)
        extend_import_path(job.import_path)
        objective = type_of(job.objective, job.code, data.target.kind)
        return model, data, objective, objective.settings_type.model_validate(job.settings)

    def _data(self, save_memory: bool) -> TrainingData:
        """States that fit stay on the GPU from run to run, until a run lacks memory."""
        job = self._job
        if self._on_gpu and (save_memory or self._on_gpu[0] != job.data):
            self._on_gpu = None
        if not self._gpu_share:
            return patiently(job.data.get)
        gc.collect()  # what the last run left in cycles would count against this one's share
        if not self._on_gpu:
            room = 0 if save_memory else gpu.spare_bytes(self._gpu_share, job.gpu_bytes or inf)
            device = torch.device(job.device)
            self._on_gpu = job.data, with_states_on(device, patiently(job.data.get), room)
        return self._on_gpu[1]

    def _new_trainer(self, save_memory: bool = False) -> Trainer:
        job = self._job
        trainer = Trainer(
            *self._inputs(save_memory), job.seed, torch.device(job.device), self._clock
        )
        if save_memory:
            trainer.encoder.save_memory()
        return trainer

    def _warn(self, warning: str) -> None:
        self._warnings.append(warning)

    def _check_node(self) -> None:
        prepare_node(self._job.versions, self._gpu_share, self._clock)
        if self._read("study.json") is None:
            raise NodeError("the study is not in its storage. Mount the same path there")
        self._checked = True

    def _read(self, name: str) -> bytes | None:
        return with_retries(lambda: self._job.files.read(name), self._clock)
