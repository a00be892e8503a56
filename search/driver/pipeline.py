"""Take a study from where its record stands to its end: floors, runs, models and report."""

import shlex
from functools import partial

from infotune.reports.data.summary import Report
from infotune.reports.formats.model_card import model_card
from infotune.reports.writing import write_own_report
from infotune.search.console.progress import Progress
from infotune.search.driver.artifacts import Claim, Keeper
from infotune.search.driver.lifecycle import Audience, Work, attended, run_on_workers
from infotune.search.execution.executor import Executor
from infotune.search.execution.jobs import Jobs
from infotune.search.execution.study_dispatcher import Dispatcher, courses_of
from infotune.search.planning.prepare import Prepared
from infotune.study.files import atomically
from infotune.study.folder import Study
from infotune.study.runs import best_on_validation
from infotune.tasks.baseline import fit_floor
from infotune.trainables.export import export_model
from infotune.trainables.job import Files


def execute(study: Study, claim: Claim, tracking_uri: str, work: Work | None) -> Report:
    """A study that is already complete has no `work`."""
    way_on = shlex.join(["infotune", "resume", str(study.path)])
    with attended(study, claim, tracking_uri, partial(Progress, study), way_on) as audience:
        if work:
            _keep_inputs(study, work)
        audience.keeper.start()
        if work:
            _fit_floors(study, work, audience)
            _train(study, work, claim, audience)
            audience.progress.doing("exporting the models and writing the report")
        audience.keeper.collect_weights()
        if work:
            _export(study, work.prepared, audience.keeper)
        study.write_trials()
        audience.report = report = write_own_report(study)
        study.update(status="failed" if report.failures else "completed")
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


def _fit_floors(study: Study, work: Work, audience: Audience) -> None:
    for name, dataset in work.prepared.datasets.items():
        if name not in study.floors:
            audience.progress.doing(f"fitting the TF-IDF floor for {name}")
            study.save_floor(fit_floor(dataset))
        audience.interruption.check()


def _train(study: Study, work: Work, claim: Claim, audience: Audience) -> None:
    def dispatcher(files: Files, executor: Executor) -> Dispatcher:
        return Dispatcher(study, Jobs(work.prepared, study, files, executor), audience)

    if not all(course.exhausted for course in courses_of(study)):
        run_on_workers(study, work, claim, audience, dispatcher)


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
