"""Resume an interrupted study from its folder, or extend or repair a finished one."""

import sys
from contextlib import ExitStack

from infotune.cluster.connection import connect, persistent_path
from infotune.errors import UsageError
from infotune.messages import counted, user_log
from infotune.reports.data.summary import Report
from infotune.request.training import Placement, ResumeRequest, StudyRequest, Tracking
from infotune.search.console.plan import plan_text
from infotune.search.driver.lifecycle import RunContext, executor_for
from infotune.search.driver.open_study import note_driver, reopen, storage_errors_explained
from infotune.search.driver.pipeline import execute
from infotune.search.driver.repair import (
    LostFile,
    fetch_lost,
    lost_files,
    prepare_repair,
)
from infotune.search.plan.reload import prepare_again, wants_gpu
from infotune.search.plan.trials import extended_plan
from infotune.search.schedule.budget import TimeBudget
from infotune.study.completeness import check_analyses, check_trials
from infotune.study.folder import Study, read_manifest
from infotune.study.runs import SHORTENED_FOR_TIME
from infotune.study.storage import Storage
from infotune.study.versions import differing, recorded_versions
from infotune.tracking.store import store_of
from infotune.trainables.backbone import quiet_transformers
from infotune.trainables.training.timing import threads_within_quota

_MOST_NAMED = 5


@quiet_transformers()
@threads_within_quota()
def resume_study(
    request: ResumeRequest, budget: TimeBudget, in_process: bool = False
) -> tuple[Study, Report]:
    with ExitStack() as stack:
        study, lock = reopen(request, stack, budget.clock)
        storage = lock.storage
        store = store_of(study, request.tracking_uri, request.experiment, persistent_path)
        plan = extended_plan(study, request)
        cut = [run for run in study.runs.values() if run.reason == SHORTENED_FOR_TIME]
        is_complete = plan == study.plan and study.manifest.status == "completed"
        is_complete &= not (study.manifest.out_of_time or cut)
        study, lost = _with_stored_copies(study, storage, all_weights=is_complete)
        if not request.trials:  # which replaces a lost trial
            check_trials(study)
        check_analyses(study)
        context = None
        if lost or not is_complete:
            try:
                cluster = stack.enter_context(connect(request.address))
                cluster.check(storage, wants_gpu(study, request))
                prepared = prepare_again(study, plan, request, cluster.nodes())
                executor = executor_for(cluster, budget, in_process)
                context, plan = RunContext(prepared, cluster, executor, budget), prepared.plan
            except UsageError as error:
                if not is_complete:
                    raise
                needed = [each for each in lost if not each.optional]
                problem = f"cannot make {_named(study, needed or lost)} again, since {error}"
                if needed:
                    raise UsageError(problem) from error
                user_log.warning(problem)
        if context:
            for seed in cut:  # runs that are compared must have the same length
                study.supersede(study.runs[seed.key])
            _reopen_runs(study)
        note_driver(
            study,
            request.command(),
            store,
            storage,
            request.trials,
            request.seeds,
            request.searches,
            status="running" if context else "completed",
            plan=plan,
            out_of_time=False,
            ends_by=budget.ends_by(),
        )
        if context:
            prepare_repair(study, lost)
            _announce(study, context, lost)
        else:
            user_log.info("the study is complete; bringing its report and MLflow up to date.")
        return study, execute(study, lock, store, budget, context)


def resumption_of(request: StudyRequest) -> ResumeRequest | None:
    """For `--resume`, find the study that this request began, in its folder or in the storage."""
    assert request.out, "the request has been checked"
    folder, shared = persistent_path(request.out), Storage.chosen(request.storage)
    places = [Storage(str(folder)), *([shared.under(folder.resolve().name)] if shared else [])]
    with storage_errors_explained():
        content = next(filter(None, (place.read("study.json") for place in places)), None)
    if content is None:
        return None
    may_change = {*Placement.model_fields, *Tracking.model_fields, "time_limit"}
    then, now = read_manifest(content, folder / "study.json").request, request.recorded()
    names = sorted((then.keys() | now.keys()) - may_change - {"out", "resume"})
    if differ := [request.spelled(name) for name in names if then.get(name) != now.get(name)]:
        raise UsageError(
            f"the study {request.out} began with another {' and '.join(differ)}. Give --out a new "
            "name, or finish that one with `infotune resume`."
        )
    given = {name: value for name, value in request.given().items() if name in may_change}
    fetched = None if (folder / "study.json").is_file() else folder
    return ResumeRequest.checked(given | {"study": str(folder), "out": fetched})


def _with_stored_copies(
    study: Study, storage: Storage | None, all_weights: bool
) -> tuple[Study, list[LostFile]]:
    """Take what is lost from the storage. Return the study, and what it lacks even then."""
    lost = lost_files(study, all_weights)
    if storage is None or storage.path == study.path:
        return study, lost
    for _ in ("the records", "the files that they call for"):
        with storage_errors_explained():
            if not (lost and fetch_lost(study, lost, storage)):
                break
        study = Study.open(study.path, skip_damaged=True)
        lost = lost_files(study, all_weights)
    return study, lost


def _reopen_runs(study: Study) -> None:
    """Mark the runs that were cut off and, in a failed study, those worth a second try."""
    has_failed = study.manifest.status == "failed"
    for run in list(study.runs.values()):
        if run.status == "running" or (has_failed and run.worth_retrying):
            run.interrupt()
            study.save(run)


def _announce(study: Study, context: RunContext, lost: list[LostFile]) -> None:
    if difference := differing(study.manifest.versions, recorded_versions()):
        user_log.info(f"this machine has {difference}, so scores may differ a little.")
    print(plan_text(study.manifest, study.path, context.prepared.disk_bytes()), file=sys.stderr)
    ended = sum(run.ended for run in study.runs.values())
    user_log.info(f"{counted(ended, 'run has ended, and is', 'runs have ended, and are')} kept.")
    if lost:
        user_log.info(f"making {_named(study, lost)} again.")


def _named(study: Study, lost: list[LostFile]) -> str:
    names = ", ".join(str(each.path.relative_to(study.path)) for each in lost[:_MOST_NAMED])
    more = f" and {len(lost) - _MOST_NAMED} more" * (len(lost) > _MOST_NAMED)
    return f"the missing or damaged {names}{more}"
