"""A study from start to end: plan, search, re-run, export and report."""

import logging
import platform
import sys
import uuid
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import infotune
from infotune.cluster.local import local_ray
from infotune.reports.model_card import model_card
from infotune.reports.summary import Report
from infotune.reports.writing import write_report
from infotune.search.announce import plan_text
from infotune.search.dispatch import Dispatcher
from infotune.search.plan import Prepared, prepare
from infotune.search.process import Interruption, noise_to
from infotune.search.progress import Progress
from infotune.search.request import Request
from infotune.search.store import RUNS_FOLDER, resolve_uri, without_password
from infotune.search.tracking import Tracker
from infotune.search.tuner import run_tuner
from infotune.study.folder import Study
from infotune.study.plan import Manifest, Plan
from infotune.study.runs import Run, best_on_validation
from infotune.tasks.floor import fit_floor
from infotune.trainables.export import export_model

logger = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "ray", "optuna", "mlflow", "numpy", "scikit-learn")


def run_study(request: Request) -> tuple[Study, Report] | None:
    """The finished study and its report, which lists what failed. None for a dry run."""
    tracking_uri = resolve_uri(request.tracking_uri)
    notes: list[str] = []
    warnings: list[str] = []
    prepared = prepare(request, notes.append, warnings.append)
    manifest = _manifest(request, prepared.plan)
    folder = request.out or _new_folder(prepared.plan, manifest.id)
    study = None if request.dry_run else Study.create(folder, manifest)
    print(
        plan_text(prepared.plan, folder, without_password(tracking_uri)),
        *(f"note: {note}" for note in dict.fromkeys(notes)),
        *(f"warning: {warning}" for warning in warnings),
        sep="\n",
        file=sys.stdout if request.dry_run else sys.stderr,
    )
    return (study, _carry_out(prepared, study, tracking_uri)) if study else None


def _carry_out(prepared: Prepared, study: Study, tracking_uri: str) -> Report:
    with (
        Interruption() as interruption,
        noise_to(study.log_file) as terminal,
        Progress(study, terminal) as progress,
    ):
        tracker = Tracker(tracking_uri, study, progress.warn)

        def on_change(run: Run) -> None:
            tracker.sync(run)
            progress.update(run)

        report = None
        try:
            for dataset in prepared.datasets.values():
                if dataset.own:
                    study.save_rows(dataset.name, dataset.records())
                progress.doing(f"fitting the TF-IDF floor for {dataset.name}")
                study.save_floor(fit_floor(dataset))
                interruption.check()
            progress.doing("starting Ray")
            with local_ray(prepared.machine, prepared.shared_bytes()) as scratch:
                interruption.listen()
                dispatcher = Dispatcher(prepared, study, on_change)
                run_tuner(dispatcher, study.plan.resources, scratch, interruption.check)
            _export(prepared, study)
            report = write_report([study], study.report_folder)
            study.update(status="failed" if report.failures else "completed")
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            if not stopped:
                logger.exception("The study broke off")
            for run in study.runs.values():
                if run.status == "running":
                    run.status = "interrupted"
                    study.save(run)
                    progress.update(run)
            study.update(status="interrupted" if stopped else "failed")
            if stopped:
                raise KeyboardInterrupt from error
            raise
        finally:
            tracker.finish(report)
    return report


def _export(prepared: Prepared, study: Study) -> None:
    for arm in study.plan.arms:
        reruns = study.runs_of(arm, "seed")
        if (best := best_on_validation(reruns)) is None:
            continue
        export_model(study, arm, best, prepared.backbones[arm.task], model_card(study, arm))
        if study.plan.keep == "best":
            for run in reruns:
                if run is not best:
                    study.weights_file(run).unlink(missing_ok=True)


def _manifest(request: Request, plan: Plan) -> Manifest:
    versions = {"infotune": infotune.__version__, "python": platform.python_version()}
    return Manifest(
        id=uuid.uuid4().hex,
        created=datetime.now().astimezone().isoformat(timespec="seconds"),
        command=without_password(request.command),
        versions=versions | {name: version(name) for name in _LIBRARIES},
        plan=plan,
    )


def _new_folder(plan: Plan, study_id: str) -> Path:
    """With part of the id, since two commands may start in the same minute."""
    tasks = "+".join(plan.tasks) if len(plan.tasks) <= 3 else f"{len(plan.tasks)}-tasks"
    objectives = "+".join(dict.fromkeys(arm.objective for arm in plan.arms))
    started = f"{datetime.now():%Y%m%d-%H%M}"
    return RUNS_FOLDER / f"{tasks}-{objectives}-{plan.preset}-{started}-{study_id[:4]}"
