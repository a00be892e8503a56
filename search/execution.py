"""Take a study from where its record stands to its end: floors, runs, models and report."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from infotune.cluster.connection import Cluster
from infotune.errors import StudyFailedError, is_disk_full
from infotune.reports.model_card import model_card
from infotune.reports.summary import Report
from infotune.reports.writing import write_report
from infotune.search.dispatch import Dispatcher, courses_of
from infotune.search.jobs import Jobs
from infotune.search.keeping import Claim, Keeper
from infotune.search.plan import Prepared
from infotune.search.process import Interruption, noise_to
from infotune.search.progress import Progress
from infotune.search.tracking import Tracker
from infotune.search.tuner import run_tuner
from infotune.search.watch import Watch
from infotune.study.files import atomically
from infotune.study.folder import Study
from infotune.study.runs import Run, best_on_validation
from infotune.study.storage import StorageError
from infotune.tasks.floor import fit_floor
from infotune.trainables.export import export_model
from infotune.trainables.trainable import FineTuning

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    """What a study needs unless it is already complete."""

    prepared: Prepared
    cluster: Cluster
    deadline: float | None  # by time.monotonic


@dataclass(frozen=True)
class Audience:
    """Everything that follows the runs."""

    progress: Progress
    tracker: Tracker
    keeper: Keeper

    def changed(self, run: Run) -> None:
        self.tracker.sync(run)
        self.progress.update(run)
        if run.ended:
            self.keeper.drop_checkpoint(run)

    def superseded(self, run: Run) -> None:
        self.keeper.drop_weights(run)

    def warn(self, message: str) -> None:
        self.progress.warn(message)


def execute(study: Study, claim: Claim, tracking_uri: str, work: Work | None) -> Report:
    with (
        _with_way_on(study),
        Interruption() as interruption,
        noise_to(study.log_file) as terminal,
        Progress(study, terminal) as progress,
    ):
        keeper = Keeper(study, claim, progress.warn)
        audience = Audience(progress, Tracker(tracking_uri, study, progress.warn), keeper)
        try:
            if work:
                _keep_inputs(study, work)
            keeper.start()
            if work:
                _fit_floors(study, work, progress, interruption)
                _train(study, work, claim, audience, interruption)
                progress.doing("exporting the models and writing the report")
            keeper.collect_weights()
            if work:
                _export(study, work.prepared, keeper)
            study.write_trials()
            report = write_report([study], study.report_folder)
            study.update(status="failed" if report.failures else "completed")
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            _break_off(study, audience, stopped)
            if stopped:
                raise KeyboardInterrupt from error
            raise
        audience.tracker.finish(report)
        keeper.stop()
    return report


def _keep_inputs(study: Study, work: Work) -> None:
    """What a new head could not fetch by name."""
    for dataset in work.prepared.datasets.values():
        if dataset.own and not study.rows_file(dataset.name).exists():
            study.save_rows(dataset.name, dataset.records(numbered=True))
    backbone = work.prepared.backbone
    travels = study.manifest.storage or not work.cluster.is_local
    if travels and backbone.is_folder and not study.backbone_folder.exists():
        with atomically(study.backbone_folder) as draft:
            backbone.model.save_pretrained(draft)
            backbone.tokenizer.save_pretrained(draft)


def _fit_floors(study: Study, work: Work, progress: Progress, interruption: Interruption) -> None:
    for name, dataset in work.prepared.datasets.items():
        if name not in study.floors:
            progress.doing(f"fitting the TF-IDF floor for {name}")
            study.save_floor(fit_floor(dataset))
        interruption.check()


def _train(
    study: Study, work: Work, claim: Claim, audience: Audience, interruption: Interruption
) -> None:
    if all(course.exhausted for course in courses_of(study)):
        return
    prepared, cluster = work.prepared, work.cluster
    audience.progress.doing("starting the workers")
    with cluster.running(prepared.shared_bytes()) as scratch:
        interruption.listen()
        files = cluster.for_workers(audience.keeper.storage, shared=claim.storage is not None)
        dispatcher = Dispatcher(study, Jobs(prepared, study, files), audience)
        watch = Watch(
            study, dispatcher, cluster.nodes, prepared.bytes_per_trial, work.deadline, audience.warn
        )

        def tick(on_workers: int) -> None:
            interruption.check()
            claim.check()
            watch.tick(on_workers)

        run_tuner(dispatcher, FineTuning, study.plan.resources, scratch, tick)


def _export(study: Study, prepared: Prepared, keeper: Keeper) -> None:
    for arm in study.plan.arms:
        reruns = study.runs_of(arm, "seed")
        if (best := best_on_validation(reruns)) is None:
            continue
        export_model(study, arm, best, prepared.backbones[arm.task], model_card(study, arm))
        if study.plan.keep == "best":
            for run in reruns:
                if run is not best:
                    keeper.drop_weights(run)


def _break_off(study: Study, audience: Audience, stopped: bool) -> None:
    """What fails here, as on a full disk, leaves what a kill would, and so can be resumed."""
    if not stopped:
        logger.exception("The study broke off")
    running = [run for run in study.runs.values() if run.status == "running"]
    for run in running:
        run.status = "interrupted"
        audience.changed(run)
    with suppress(OSError):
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
def _with_way_on(study: Study) -> Iterator[None]:
    """Whatever stops a study, say how it goes on."""
    command = shlex.join(["infotune", "resume", str(study.path)])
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
