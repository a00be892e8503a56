"""Run or resume one of the papers' analyses on a finished study."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from infotune.cluster.connection import connect, persistent_path
from infotune.errors import UsageError
from infotune.messages import counted, user_log
from infotune.reports.data.summary import Report
from infotune.reports.writing import write_study_report
from infotune.request.training import AnalysisRequest
from infotune.search.console.plan import analysis_text
from infotune.search.console.progress import AnalysisProgress
from infotune.search.driver.lifecycle import (
    RunContext,
    executor_for,
    run_on_workers,
    with_callbacks,
    with_workers,
)
from infotune.search.driver.open_study import note_driver, reopen
from infotune.search.engine.analysis_dispatcher import AnalysisDispatcher
from infotune.search.engine.jobs import Jobs
from infotune.search.plan.analysis import (
    check_flags,
    load_targets,
    plan_analysis_runs,
    with_tokens_for,
)
from infotune.search.plan.reload import prepare_again, wants_gpu
from infotune.search.schedule.budget import TimeBudget
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.completeness import check_records, lost_analysis_runs
from infotune.study.folder import Study, weights_name
from infotune.tracking.store import store_of
from infotune.trainables.backbone import quiet_transformers


@quiet_transformers()
def analyze_study(
    request: AnalysisRequest, budget: TimeBudget, in_process: bool = False
) -> tuple[Study, Report, list[AnalysisRun]] | None:
    """Return the study, its updated report and the analysis's runs. A dry run returns None."""
    check_flags(request)
    with ExitStack() as stack:
        study, lock = reopen(request, stack, budget.clock)
        if study.manifest.status not in ("completed", "failed"):
            raise UsageError(
                f"{study.path} is not finished, so its settings may still change. "
                f"Run `{study.resume_command}` first."
            )
        check_records(study, remade_analysis=request.analysis)
        store = store_of(study, request.tracking_uri, request.experiment, persistent_path)
        cluster = stack.enter_context(connect(request.address))
        cluster.check(lock.storage, wants_gpu(study, request))
        targets = load_targets(study, request)
        prepared = prepare_again(study, study.plan, request, cluster.nodes())
        stored = set(lock.storage.names("weights") if lock.storage else [])
        with_weights = [
            run
            for run in study.runs.values()
            if weights_name(run) in stored or study.weights_file(run).is_file()
        ]
        planned = plan_analysis_runs(study, prepared, request, targets, with_weights)
        for each in planned:
            each.run = _on_record(study, each.run)
        left = [each for each in planned if not each.run.ended]
        prepared = with_tokens_for(left, prepared)
        analysis_runs, resources = [each.run for each in planned], prepared.plan.resources
        text = analysis_text(request.analysis, study, analysis_runs, resources)
        print(text, file=sys.stdout if request.dry_run else sys.stderr)
        if request.dry_run:
            return None

        note_driver(study, request.command(), store, lock.storage)
        _record(study, request.analysis, analysis_runs)
        progress_on = partial(AnalysisProgress, study, analysis_runs, resources.concurrency)
        with with_callbacks(
            study, lock, store, progress_on, request.command(), budget
        ) as callbacks:
            callbacks.artifacts.start()
            if left:
                executor = executor_for(cluster, budget, in_process)
                context = RunContext(prepared, cluster, executor, budget)
                read = {prepared.rows_for(each.run) for each in left if each.run.trains}
                states = sorted((view, depth) for view, depth in read if depth)

                def dispatcher(jobs: Jobs) -> AnalysisDispatcher:
                    return AnalysisDispatcher(study, prepared, left, callbacks, jobs, executor)

                with with_workers(context, lock, callbacks, states) as inputs:
                    run_on_workers(study, context, lock, callbacks, inputs, dispatcher)
                callbacks.interruption.check()
            callbacks.progress.doing("writing the report")
            callbacks.artifacts.collect_weights()
            callbacks.report = shared = write_study_report(study)
        return study, shared.report, analysis_runs


def _on_record(study: Study, fresh: AnalysisRun) -> AnalysisRun:
    """Return the earlier run with the same inputs if it can be reused, and else the fresh one."""
    earlier = study.analysis_runs.get(fresh.key)
    inputs = {"seed", "settings", "basis", "inputs"}
    if earlier is None or earlier.model_dump(include=inputs) != fresh.model_dump(include=inputs):
        return fresh
    if not earlier.worth_retrying:
        return earlier
    return fresh.model_copy(update={"attempt": earlier.attempt + 1})


def _record(study: Study, analysis: str, analysis_runs: Sequence[AnalysisRun]) -> None:
    """Save all the planned runs at once, so that a report can say which have not finished."""
    asked = {run.key: run for run in analysis_runs}
    inputs = {(run.task, run.variant): run.inputs for run in asked.values()}
    for file in lost_analysis_runs(study):
        file.unlink(missing_ok=True)
        if file.relative_to(study.path).as_posix().removesuffix(".json") not in asked:
            user_log.warning(f"{file} was lost, and this command does not measure it again.")
    study.damaged.clear()
    replaced = 0
    for earlier in [run for run in study.analysis_runs.values() if run.analysis == analysis]:
        seed = study.runs.get(earlier.seed_key)
        outdated = seed is None or seed.fingerprint != earlier.basis
        outdated |= inputs.get((earlier.task, earlier.variant), earlier.inputs) != earlier.inputs
        if earlier.status == "waiting" and asked.get(earlier.key) is not earlier:
            study.forget(earlier)
        elif outdated:
            study.supersede(earlier)
            replaced += 1
    if replaced:
        user_log.info(
            f"{counted(replaced, 'earlier measurement')} had other rows, levels or settings, "
            f"and moved to {study.path / 'superseded'}."
        )
    for run in asked.values():
        if run.status == "running":  # when its driver was killed
            run.interrupt()
        if not run.ended:
            study.save(run)
    study.update(analysis_runs=sorted(study.analysis_runs))
