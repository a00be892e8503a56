"""Resume an interrupted study from its folder, or extend a finished one."""

import sys
from contextlib import ExitStack

from infotune.cluster.connection import connect
from infotune.messages import user_log
from infotune.reports.data.summary import Report
from infotune.search.console.plan import plan_text
from infotune.search.driver.lifecycle import RunContext
from infotune.search.driver.open_study import note_driver, reopen, tracking_uri_of
from infotune.search.driver.pipeline import execute
from infotune.search.planning.budget import extended_plan
from infotune.search.planning.reload import prepare_again, wants_gpu
from infotune.search.request import ResumeRequest
from infotune.study.folder import Study, weights_name
from infotune.study.runs import best_on_validation
from infotune.study.storage import Storage
from infotune.study.versions import differing, recorded_versions


def resume_study(request: ResumeRequest) -> tuple[Study, Report]:
    with ExitStack() as stack:
        study, lock = reopen(request, stack)
        storage, tracking_uri = lock.storage, tracking_uri_of(study, request.tracking_uri)
        plan, context = extended_plan(study, request), None
        if plan != study.plan or study.manifest.status != "completed":
            cluster = stack.enter_context(connect(request.address))
            cluster.check(storage, wants_gpu(study, request))
            prepared = prepare_again(study, plan, request, cluster.nodes())
            context, plan = RunContext(prepared, cluster, request), prepared.plan
            _reopen_runs(study, storage)
            if difference := differing(study.manifest.versions, recorded_versions()):
                user_log.info(f"this machine has {difference}, so scores may differ a little.")
        else:
            user_log.info("the study is complete; bringing its report and MLflow up to date.")
        note_driver(
            study,
            request.command,
            tracking_uri,
            storage,
            request.trials,
            request.seeds,
            request.searches,
            status="running" if context else "completed",
            plan=plan,
        )
        if context:
            disk = context.prepared.disk_bytes()
            print(plan_text(study.manifest, study.path, disk), file=sys.stderr)
            user_log.info(
                f"{sum(run.ended for run in study.runs.values())} runs have ended, and are kept."
            )
        return study, execute(study, lock, tracking_uri, context)


def _reopen_runs(study: Study, storage: Storage | None) -> None:
    """Mark the runs that must train again.

    These are the runs that were cut off, the seeds whose files are missing and, in a failed study,
    the failed runs that may succeed on a second try.
    """
    stored = set(storage.names("weights") if storage else [])
    for arm in study.plan.arms:
        best = best_on_validation(study.runs_of(arm, "seed"))
        for run in study.runs_of(arm, "trial") + study.runs_of(arm, "seed"):
            again = run.status == "running"
            if run.status == "failed":
                again = study.manifest.status == "failed" and run.worth_retrying
            elif run.stage == "seed" and run.status == "completed":
                has_weights = weights_name(run) in stored or study.weights_file(run).is_file()
                files = [study.predictions_file(run)]
                files += [study.probabilities_file(run)] * (run.calibration_error is not None)
                again = not all(file.is_file() for file in files) or (
                    run is best and not has_weights
                )
            if again:
                run.interrupt()
                study.save(run)
