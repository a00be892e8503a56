"""What a study and an analysis both need while they run: an audience, Ray, and a clean stop."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from infotune.cluster.connection import Cluster
from infotune.errors import StudyFailedError, is_disk_full
from infotune.reports.data.summary import Report
from infotune.search.console.progress import Progress
from infotune.search.console.redirect import noise_to
from infotune.search.driver.artifacts import Claim, Keeper
from infotune.search.driver.signals import Interruption
from infotune.search.execution.dispatcher import Tickets
from infotune.search.execution.executor import Executor
from infotune.search.execution.in_process import InProcessExecutor
from infotune.search.execution.monitor import Watch
from infotune.search.execution.ray_tune import RayTuneExecutor
from infotune.search.planning.prepare import Prepared
from infotune.search.request import Placement
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.study.storage import StorageError
from infotune.tracking.logger import Tracker
from infotune.trainables.job import Files
from infotune.trainables.trainable import JobTrainable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    """What is needed to run anything."""

    prepared: Prepared
    cluster: Cluster
    placement: Placement


@dataclass
class Audience:
    """Everything that follows the runs."""

    progress: Progress
    tracker: Tracker
    keeper: Keeper
    interruption: Interruption = field(default_factory=Interruption)
    report: Report | None = None  # for MLflow, at the end

    def changed(self, run: Run) -> None:
        self.tracker.sync(run)
        self.progress.update(run)
        if run.ended:
            self.keeper.drop_checkpoint(run)

    def superseded(self, run: Run) -> None:
        self.keeper.drop_weights(run)

    def warn(self, message: str) -> None:
        self.progress.warn(message)


@contextmanager
def attended(
    study: Study,
    claim: Claim,
    tracking_uri: str,
    progress_on: Callable[[TextIO], Progress],
    way_on: str,
) -> Iterator[Audience]:
    """`way_on` is the command that goes on after any stop."""
    with (
        _with_way_on(way_on),
        Interruption() as interruption,
        noise_to(study.log_file) as terminal,
        progress_on(terminal) as progress,
    ):
        keeper = Keeper(study, claim, progress.warn)
        tracker = Tracker(tracking_uri, study, progress.warn)
        audience = Audience(progress, tracker, keeper, interruption)
        try:
            yield audience
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            _break_off(study, audience, stopped)
            if stopped:
                raise KeyboardInterrupt from error
            raise
        tracker.finish(audience.report)
        keeper.stop()


def run_on_workers(
    study: Study,
    work: Work,
    claim: Claim,
    audience: Audience,
    tickets_for: Callable[[Files, Executor], Tickets[Any]],
) -> None:
    """`tickets_for` is called once the executor is up."""
    prepared, cluster, resources = work.prepared, work.cluster, work.prepared.plan.resources
    audience.progress.doing("starting the workers")
    with _executor(work) as executor:
        audience.interruption.listen()
        shared = claim.storage is not None
        tickets = tickets_for(cluster.for_workers(audience.keeper.storage, shared), executor)
        trial_bytes, warn = prepared.bytes_per_trial, audience.warn
        deadline, clock = work.placement.deadline, work.placement.clock
        watch = Watch(study, tickets, cluster.nodes, trial_bytes, deadline, warn, resources, clock)

        def tick(on_workers: int) -> None:
            audience.interruption.check()
            claim.check()
            watch.tick(on_workers)

        executor.run(tickets, resources, tick)


@contextmanager
def _executor(work: Work) -> Iterator[Executor]:
    if work.placement.in_process:
        yield InProcessExecutor(work.placement.clock)
    else:
        with work.cluster.running(work.prepared.shared_bytes()) as scratch:
            yield RayTuneExecutor(JobTrainable, scratch)


def _break_off(study: Study, audience: Audience, stopped: bool) -> None:
    """What fails here, as on a full disk, leaves what a kill would, and so can be resumed."""
    if not stopped:
        logger.exception("The study broke off")
    running = [run for run in study.runs_and_probes() if run.status == "running"]
    for run in running:
        run.status = "interrupted"
        audience.changed(run)
    with suppress(OSError):
        if study.manifest.status == "running":  # an analysis leaves a finished study finished
            study.update(status="interrupted")
        for run in running:
            study.save(run)
        study.write_trials()
    audience.tracker.finish(None)
    try:
        audience.keeper.stop()
    except (StorageError, StudyFailedError) as error:
        audience.warn(f"the storage is behind {study.path}: {error}")


@contextmanager
def _with_way_on(command: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on: {command}") from None
    except Exception as error:
        if is_disk_full(error):
            problem = f"the disk is full ({str(error).rstrip('.')}). Free some space."
        elif isinstance(error, StorageError | StudyFailedError):
            problem = f"{str(error).rstrip('.')}."
        else:
            raise
        raise StudyFailedError(f"{problem}\nNothing is lost. To go on: {command}") from error
