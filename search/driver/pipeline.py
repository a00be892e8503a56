"""The stages of a study: the baselines, the trials and seeds, the export and the report."""

from dataclasses import replace
from functools import partial

from infotune.data.dataset import SPLITS
from infotune.data.stored import lacks_rows
from infotune.messages import user_log
from infotune.predictor.cards import write_model_cards
from infotune.reports.data.summary import Report
from infotune.reports.writing import write_study_report
from infotune.search.console.progress import Progress
from infotune.search.driver.artifacts import ArtifactStore, StudyLock
from infotune.search.driver.baselines import fit_baselines
from infotune.search.driver.lifecycle import (
    Callbacks,
    RunContext,
    interrupt_runs,
    run_on_workers,
    with_callbacks,
    with_workers,
)
from infotune.search.driver.repair import compare_with_originals
from infotune.search.driver.run_length import lengthen_runs
from infotune.search.driver.shipping import Shipper
from infotune.search.driver.signals import OutOfTimeError
from infotune.search.engine.jobs import Jobs
from infotune.search.engine.study_dispatcher import (
    StudyDispatcher,
    has_runs_left,
    has_training_left,
)
from infotune.search.plan.prepared import Prepared
from infotune.search.schedule.budget import Load, TimeBudget
from infotune.search.schedule.forecast import Forecast, slowed
from infotune.search.schedule.policy import must_end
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
        is_done = True
        if context:
            try:
                is_done = _train_in_time(study, context, lock, callbacks)
            except KeyboardInterrupt:
                interrupt_runs(study, callbacks)
                if not _ship_the_best_so_far(study, context.prepared, callbacks):
                    raise
                write_study_report(study)
                found = f"The best model so far is in {study.path}, with its report. "
                raise KeyboardInterrupt(found) from None
            compare_with_originals(study, callbacks.changed)
            callbacks.progress.doing("exporting the models and writing the report")
        if context and not is_done:
            _ship_the_best_so_far(study, context.prepared, callbacks)
        else:
            callbacks.artifacts.collect_weights()
            if context:
                _export(study, context.prepared, callbacks.artifacts)
            write_model_cards(study)
        study.update(out_of_time=not is_done)
        study.write_trials()
        callbacks.report = write_study_report(study)
        report = callbacks.report.report
        study.update(status="failed" if report.failures else "completed")
    return report


def _train_in_time(
    study: Study, context: RunContext, lock: StudyLock, callbacks: Callbacks
) -> bool:
    """Return whether every run has ended. Those that the limit stops are left for `resume`."""
    if (budget := context.budget).is_limited:
        planned, load = Forecast(study.plan), Load(budget.clock)
        callbacks.interruption.is_out_of_time = lambda: must_end(planned, budget.left(), load())
    try:
        _train(study, context, lock, callbacks)
        callbacks.interruption.check()
    except OutOfTimeError:
        interrupt_runs(study, callbacks)
    if is_cut := has_training_left(study):
        user_log.info("the time limit stops the study here, with the best model so far.")
    return not is_cut


def _ship_the_best_so_far(study: Study, prepared: Prepared, callbacks: Callbacks) -> bool:
    """The model of a study that has once been finished stays, until it is finished again."""
    kept = [task for task, model in study.models_to_use().items() if not model.is_provisional]
    tasks = [task for task in study.plan.tasks if task not in kept]
    callbacks.artifacts.collect_weights()
    for task in tasks:
        Shipper(study, prepared, task, is_provisional=True).ship()
    write_model_cards(study, tasks)
    return any(map(study.model_to_use, tasks))


def _keep_inputs(study: Study, context: RunContext) -> None:
    """Copy the user's data and any local backbone into the study, so it can resume elsewhere.

    Of a benchmark it keeps the test rows, for the report.
    """
    for dataset in context.prepared.all_rows.values():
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
    load = Load(context.budget.clock)()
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
            if context.cluster.is_local and context.budget.is_limited and not study.runs:
                # Other programs may have come or gone since the steps were timed.
                slower = Load(context.budget.clock)() / load
                study.update(plan=slowed(study.plan, slower))
                context = replace(context, longer=(slowed(each, slower) for each in context.longer))
            lengthen_runs(study, context, callbacks, inputs)
            run_on_workers(study, context, lock, callbacks, inputs, dispatcher)


def _export(study: Study, prepared: Prepared, artifacts: ArtifactStore) -> None:
    for task in study.plan.tasks:
        Shipper(study, prepared, task).ship()
    if study.plan.keep == "best":
        shipped = {key for model in study.models_to_use().values() for key in model.seed_keys}
        for run in study.runs.values():
            if run.stage == "seed" and run.key not in shipped:
                artifacts.drop_weights(run)
