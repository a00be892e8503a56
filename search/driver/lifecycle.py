"""Set up and tear down what a running study or analysis needs: callbacks, workers, signals."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from infotune.cluster.connection import Cluster
from infotune.errors import StudyFailedError, is_disk_full
from infotune.messages import messages_to, now_doing, user_log
from infotune.reports.writing import SharedReport
from infotune.search.console.progress import Progress
from infotune.search.console.redirect import output_to
from infotune.search.driver.artifacts import ArtifactStore, StudyLock
from infotune.search.driver.signals import Interruption, OutOfTimeError
from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.engine.executor import Executor
from infotune.search.engine.in_process import InProcessExecutor
from infotune.search.engine.inputs import SharedInputs
from infotune.search.engine.jobs import Jobs
from infotune.search.engine.monitor import Monitor
from infotune.search.engine.ray_tune import RayTuneExecutor
from infotune.search.engine.watchdog import Watchdog
from infotune.search.plan.prepared import Prepared, View
from infotune.search.schedule.budget import TimeBudget
from infotune.study.folder import Study
from infotune.study.plan import Plan, most_at_once
from infotune.study.runs import Run
from infotune.study.storage import StorageError
from infotune.tracking.logger import MlflowLogger
from infotune.tracking.store import Store
from infotune.trainables.worker.trainable import JobTrainable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunContext:
    """The loaded inputs, the cluster and the time that training needs."""

    prepared: Prepared
    cluster: Cluster
    executor: Executor
    budget: TimeBudget
    longer: Iterable[Plan] = ()  # to take the place of a new study's plan, if there is time


def executor_for(cluster: Cluster, budget: TimeBudget, in_process: bool) -> Executor:
    """With `in_process`, it trains without Ray, as most tests do."""
    return InProcessExecutor(budget.clock) if in_process else RayTuneExecutor(JobTrainable, cluster)


@dataclass
class Callbacks:
    """Passes each change of a run on to the terminal, MLflow and the artifact store."""

    progress: Progress
    mlflow_logger: MlflowLogger
    artifacts: ArtifactStore
    interruption: Interruption = field(default_factory=Interruption)
    report: SharedReport | None = None  # for MLflow, at the end

    def changed(self, run: Run) -> None:
        self.mlflow_logger.sync(run)
        self.progress.update(run)
        if run.ended:
            self.artifacts.drop_checkpoint(run)

    def superseded(self, run: Run) -> None:
        self.artifacts.drop_weights(run)

    def weights_not_needed(self, trial: Run) -> None:
        self.artifacts.drop_best_weights(trial)


@contextmanager
def with_callbacks(
    study: Study,
    lock: StudyLock,
    store: Store,
    progress_on: Callable[[TextIO], Progress],
    resume_command: str,
    budget: TimeBudget,
) -> Iterator[Callbacks]:
    """Start the callbacks, and record any interruption. Errors name `resume_command`."""
    with (
        _with_resume_hint(resume_command),
        Interruption().listening() as interruption,
        output_to(study.log_file) as terminal,
        progress_on(terminal) as progress,
        messages_to(progress.show),
    ):
        now_doing("opening MLflow")
        artifacts = ArtifactStore(study, lock)
        mlflow_logger = MlflowLogger(store, study)
        callbacks = Callbacks(progress, mlflow_logger, artifacts, interruption)
        try:
            yield callbacks
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            _record_interruption(study, callbacks, stopped)
            if stopped and not isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt from error
            raise
        now_doing("sending the report and the models to MLflow")
        mlflow_logger.finish(callbacks.report, budget.left_with_grace())
        artifacts.stop()


@contextmanager
def with_workers(
    context: RunContext, lock: StudyLock, callbacks: Callbacks, states: list[tuple[View, int]]
) -> Iterator[SharedInputs]:
    """Start the workers, give them the inputs, and have them compute the `states`."""
    plan, budget = context.prepared.plan, context.budget
    _check_room(context.prepared.state_bytes(states), context.cluster)

    def check() -> None:
        callbacks.interruption.check()
        lock.check()

    def computing(share: float, seconds_to_go: float) -> None:
        check()
        if seconds_to_go > budget.left():
            raise OutOfTimeError
        callbacks.progress.doing(f"computing the frozen layers' states: {int(10 * share) * 10}%")

    callbacks.progress.doing("starting the workers")
    with closing(context.executor):
        context.cluster.await_a_worker(plan.resources, most_at_once(plan.arms, 1), check)
        inputs = SharedInputs(context.prepared, context.executor)
        inputs.compute_states(states, computing, budget.clock)
        yield inputs


def run_on_workers(
    study: Study,
    context: RunContext,
    lock: StudyLock,
    callbacks: Callbacks,
    inputs: SharedInputs,
    dispatcher_for: Callable[[Jobs], Dispatcher[Any]],
) -> None:
    prepared, cluster, budget = context.prepared, context.cluster, context.budget
    files = cluster.for_workers(callbacks.artifacts.storage, shared=lock.storage is not None)
    dispatcher = dispatcher_for(Jobs(prepared, study, files, inputs))
    monitor = Monitor(study, dispatcher, cluster, prepared.bytes_per_trial, budget)
    watchdog = Watchdog(study, dispatcher, context.executor, budget, prepared.pause_seconds())

    def tick(on_workers: int) -> None:
        callbacks.interruption.check_once_saved(dispatcher.pause_all, budget.clock)
        lock.check()
        monitor.tick(on_workers)
        watchdog.tick()

    tick(0)  # so that the first runs go by the nodes that are up
    context.executor.run(dispatcher, tick)


def interrupt_runs(study: Study, callbacks: Callbacks) -> None:
    running = [run for run in study.all_runs() if run.status == "running"]
    for run in running:
        run.interrupt()
        callbacks.changed(run)
    for run in running:
        study.save(run)


def _check_room(state_bytes: float, cluster: Cluster) -> None:
    """Ray would move the rest to the disk, and wait for ever once that is full."""
    if state_bytes > (room := min(node.store for node in cluster.nodes())):
        raise StudyFailedError(
            f"the frozen layers' states need {state_bytes / 1e6:,.0f} MB, and the memory and the "
            f"temporary disk leave Ray {room / 1e6:,.0f} MB. Free some, or use a larger machine"
        )


def _record_interruption(study: Study, callbacks: Callbacks, stopped: bool) -> None:
    """Mark the study and its running runs as interrupted.

    A write may fail here, as on a full disk. The study is then as a kill would leave it, and can
    still be resumed.
    """
    if not stopped:
        logger.exception("The study broke off")
    with suppress(OSError):
        interrupt_runs(study, callbacks)
        if study.manifest.status == "running":  # an analysis leaves a finished study finished
            study.update(status="interrupted")
        study.write_trials()
    callbacks.mlflow_logger.finish(None)
    try:
        callbacks.artifacts.stop()
    except (StorageError, StudyFailedError) as error:
        user_log.warning(f"the storage is behind {study.path}: {error}")


@contextmanager
def _with_resume_hint(command: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        raise KeyboardInterrupt(f"{error}To resume: {command}") from None
    except Exception as error:
        if is_disk_full(error):
            problem = f"the disk is full ({str(error).rstrip('.')}). Free some space."
        elif isinstance(error, StorageError | StudyFailedError):
            problem = f"{str(error).rstrip('.')}."
        else:
            raise
        raise StudyFailedError(f"{problem}\nNothing is lost. To resume: {command}") from error
