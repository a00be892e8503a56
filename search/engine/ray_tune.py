"""The executor that runs all trials and seeds in one Ray Tune experiment, on reused actors.

It does not use Tune's searchers and schedulers, which rank by the last epoch, repeat points and
forget trials that stopped early. Nor does it use `Tuner.restore`, which empties the rungs, cannot
add trials, and needs a pickle.
"""

import logging
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.exceptions import RayError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from infotune.cluster.connection import Cluster
from infotune.errors import StudyFailedError, first_line
from infotune.heartbeat import in_threads
from infotune.process_state import environment, handlers_restored, log_level
from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.engine.executor import Tick
from infotune.search.engine.pool import Pool
from infotune.search.engine.ray_internals import (
    actor_of,
    count_any_error_as_a_death,
    error_of,
    forget_heartbeat,
    heartbeat_of,
)
from infotune.search.workers import Call, go_on
from infotune.study.plan import Resources
from infotune.trainables.training.timing import torch_threads
from infotune.trainables.worker.job import Shared

logger = logging.getLogger(__name__)

_TUNE_SETTINGS = {
    # With Tune's own handler, `fit` returns after Ctrl-C as if the search had ended.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints tables however quiet it is asked to be
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the dispatcher sets the limit
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the study folder is the record
}

_SIGNS_OF_NO_NODE = ("ActorUnavailableError", "node has died", "node was terminated")
_SIGNS_OF_NO_START = ("raised in its creation task", "failed to import on the worker")
_MOST_FALSE_STARTS = 3  # of workers before the first one is up, and of Tune with no result


@dataclass(frozen=True)
class _InObjectStore:
    reference: ray.ObjectRef
    value: Any = field(default=None, compare=False)  # which saves the driver a copy

    def get(self) -> Any:
        return ray.get(self.reference) if self.value is None else self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return _InObjectStore, (self.reference,)


class RayTuneExecutor:
    """Starts the cluster's Ray when it is first needed. Tune's own files are thrown away."""

    def __init__(self, trainable: type[tune.Trainable], cluster: Cluster) -> None:
        self._trainable, self._cluster, self._pool = trainable, cluster, Pool()
        self._on_workers: dict[str, Trial] = {}

    def share(self, value: Any) -> Shared:
        self._cluster.start()
        # An array is read in place, so the driver need not hold it twice.
        return _InObjectStore(ray.put(value), None if isinstance(value, np.ndarray) else value)

    def map(self, calls: Iterable[Call], resources: Resources, tick: Call = go_on) -> Iterator[Any]:
        if self._cluster.is_local and not resources.gpus_per_trial:
            # Threads are as quick as workers here, and need no seconds to start.
            with torch_threads(resources.threads):
                yield from in_threads(calls, resources.concurrency, tick)
        else:
            self._cluster.start()
            yield from self._pool.map(calls, resources, tick)

    def close(self) -> None:
        self._pool.close()
        self._cluster.stop()

    def heartbeats(self) -> dict[str, object]:
        return {name: heartbeat_of(name) for name in self._on_workers}

    def kill(self, trial_id: str) -> None:
        ray.kill(actor_of(self._on_workers[trial_id]))

    def run(self, dispatcher: Dispatcher[Any], tick: Tick) -> None:
        self._pool.close()
        false_starts = 0
        while not dispatcher.finished:
            self._on_workers.clear()
            link = _Link(dispatcher, tick, self._on_workers)
            try:
                # At the end Tune would complain about the result files that the settings turn off.
                with (
                    environment(_TUNE_SETTINGS),
                    handlers_restored(signal.SIGUSR1),
                    log_level("ray.tune.analysis.experiment_analysis", logging.ERROR),
                ):
                    self._tuner(link).fit()
            except Exception as error:
                if link.fault:
                    raise link.fault from link.fault.__cause__
                false_starts = 0 if link.has_result else false_starts + 1
                if not isinstance(error.__cause__, RayError) or false_starts >= _MOST_FALSE_STARTS:
                    raise
                logger.exception("Ray Tune stopped, and is started again")
            dispatcher.requeue_all()

    def _tuner(self, link: "_Link") -> tune.Tuner:
        resources = link.resources
        needs = {"cpu": resources.cpus_per_trial, "gpu": resources.gpus_per_trial}
        return tune.Tuner(
            tune.with_resources(self._trainable, needs),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(link),
                scheduler=_Scheduler(link),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(self._cluster.start()),
                verbose=0,
                callbacks=[_TuneCallback(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )


class _Link:
    """The state that the searcher, scheduler and callback share.

    It keeps the first error that any of them raises, which Tune would turn into text.
    """

    def __init__(
        self, dispatcher: Dispatcher[Any], tick: Tick, on_workers: dict[str, Trial]
    ) -> None:
        self.dispatcher, self.tick, self.on_workers = dispatcher, tick, on_workers
        self.resources = dispatcher.for_new_workers()
        self.fault: Exception | None = None
        self.has_result = self.has_had_a_worker = False
        self.false_starts = 0

    def leave(self, trial: Trial) -> None:
        self.on_workers.pop(trial.trial_id, None)
        forget_heartbeat(trial.trial_id)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as a placeholder. Tune saves its plug-ins for `Tuner.restore`, which is unused."""
        return object, ()

    @contextmanager
    def noting_faults(self) -> Iterator[Dispatcher[Any]]:
        try:
            yield self.dispatcher
        except Exception as error:
            self.fault = self.fault or error
            raise


class _Searcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        with self._link.noting_faults() as dispatcher:
            if job := dispatcher.start(trial_id):
                return {"job": job, "gpu_share": self._link.resources.gpus_per_trial}
            is_over = dispatcher.finished or dispatcher.needs_new_workers
            return Searcher.FINISHED if is_over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already passed the result on."""

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _Scheduler(FIFOScheduler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link
        self._pending: list[Trial] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)
        count_any_error_as_a_death(tune_controller)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Give a free actor to the newest trial, since an older one has its own on the way."""
        # Not the controller's list, which has every trial that ever ran.
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        return self._pending[-1] if self._pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        self._link.has_result = True
        with self._link.noting_faults() as dispatcher:
            goes_on = dispatcher.report(trial.trial_id, *result["steps"])
        if goes_on and dispatcher.should_pause(trial.trial_id):
            # An actor takes its calls in order, so this one comes before Tune's next step.
            actor_of(trial).pause.remote(dispatcher.best_epoch_to_save(trial.trial_id))
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP


class _TuneCallback(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with self._link.noting_faults():
            self._link.tick(len(self._link.on_workers))

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._link.on_workers[trial.trial_id] = trial
        self._link.has_had_a_worker = True

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._link.leave(trial)
        if trial.local_path:
            shutil.rmtree(trial.local_path, ignore_errors=True)  # only tidying an empty folder

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._link.leave(trial)
        with self._link.noting_faults() as dispatcher:
            # A worker that dies while the study is being stopped has not failed.
            self._link.tick(len(self._link.on_workers))
            error = error_of(trial)
            # Of a dead process, its node tells at once. Of a dead node, nothing does.
            gone = any(sign in f"{type(error).__name__} {error}" for sign in _SIGNS_OF_NO_NODE)
            if not gone:
                self._check_workers_can_start(str(error).strip())
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                reason = f"{type(error.cause).__name__}: {first_line(error.cause)}"
                dispatcher.crashed(trial.trial_id, reason)
            else:
                dispatcher.lost(trial.trial_id, with_its_node=gone)

    def _check_workers_can_start(self, error: str) -> None:
        """Stop the study if the fault is no run's own, so that no trial is failed for it."""
        link = self._link
        link.false_starts += not link.has_had_a_worker
        if any(sign in error for sign in _SIGNS_OF_NO_START):
            raise StudyFailedError(f"a worker cannot start: {error.splitlines()[-1]}")
        if link.false_starts >= _MOST_FALSE_STARTS:
            raise StudyFailedError(f"{link.false_starts} workers died as they started:\n{error}")
