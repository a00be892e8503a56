"""The stages of a study: the baselines, the trials and seeds, the export and the report."""

from functools import partial

from infotune.data.dataset import SPLITS
from infotune.data.stored import lacks_rows
from infotune.predictor.cards import write_model_cards
from infotune.reports.data.summary import Report
from infotune.reports.writing import write_study_report
from infotune.search.budget import TimeBudget
from infotune.search.console.progress import Progress
from infotune.search.driver.artifacts import ArtifactStore, StudyLock
from infotune.search.driver.baselines import fit_baselines
from infotune.search.driver.lifecycle import (
    Callbacks,
    RunContext,
    run_on_workers,
    with_callbacks,
    with_workers,
)
from infotune.search.driver.repair import compare_with_originals
from infotune.search.driver.shipping import Shipper
from infotune.search.engine.jobs import Jobs
from infotune.search.engine.study_dispatcher import StudyDispatcher, has_runs_left
from infotune.search.plan.prepared import Prepared
from infotune.study.baselines import missing_baselines
from infotune.study.damage import damaged_in_encoder
from infotune.study.files import atomically
from infotune.study.folder import Study
from infotune.tracking.store import Store


def execute(
    study: Study, lock: StudyLock, store: Store, budget: TimeBudget, context: RunContext | None
) -> Report:
    """Run the stages that are not done yet. For a complete study, `context` is None."""
    with with_callbacks(
        study, lock, store, partial(Progress, study), study.resume_command, budget
    ) as callbacks:
        if context:
            _keep_inputs(study, context)
        callbacks.artifacts.start()
        if context:
            _train(study, context, lock, callbacks)
            compare_with_originals(study, callbacks.changed)
            callbacks.progress.doing("exporting the models and writing the report")
        callbacks.artifacts.collect_weights()
        if context:
            _export(study, context.prepared, callbacks.artifacts)
        write_model_cards(study)
        study.write_trials()
        callbacks.report = write_study_report(study)
        report = callbacks.report.report
        study.update(status="failed" if report.failures else "completed")
    return report


def _keep_inputs(study: Study, context: RunContext) -> None:
    """Copy the user's data and any local backbone into the study, so it can resume elsewhere.

    Of a benchmark it keeps the test rows, for the report.
    """
    for dataset in context.prepared.datasets.values():
        if lacks_rows(study, dataset.name):
            splits = SPLITS if dataset.custom else ("test",)
            study.save_rows(dataset.name, dataset.records(numbered=True, splits=splits))
    backbone = context.prepared.backbone
    travels = study.manifest.storage or not context.cluster.is_local
    copy = study.backbone_folder
    if ((travels and backbone.is_folder) or copy.exists()) and damaged_in_encoder(copy):
        with atomically(copy) as draft:
            backbone.model.save_pretrained(draft)
            backbone.tokenizer.save_pretrained(draft)


def _train(study: Study, context: RunContext, lock: StudyLock, callbacks: Callbacks) -> None:
    prepared, missing = context.prepared, missing_baselines(study)
    frozen = [(task, name) for task, name in missing if name == "frozen"]
    fit_baselines([each for each in missing if each not in frozen], study, context, callbacks)
    if not (frozen or has_runs_left(study)):
        return

    def dispatcher(jobs: Jobs) -> StudyDispatcher:
        return StudyDispatcher(study, jobs, callbacks, context.budget, prepared.pause_seconds())

    states = prepared.states_of_arms() if has_runs_left(study) else []
    with with_workers(context, lock, callbacks, states) as inputs:
        fit_baselines(frozen, study, context, callbacks, inputs)
        if has_runs_left(study):
            run_on_workers(study, context, lock, callbacks, inputs, dispatcher)


def _export(study: Study, prepared: Prepared, artifacts: ArtifactStore) -> None:
    for task in study.plan.tasks:
        Shipper(study, prepared, task).ship()
    if study.plan.keep == "best":
        shipped = {key for model in study.models_to_use().values() for key in model.seed_keys}
        for run in study.runs.values():
            if run.stage == "seed" and run.key not in shipped:
                artifacts.drop_weights(run)
