"""Start a new study: plan it, check where it will run, print the plan, and run it."""

import sys
import uuid
from datetime import datetime
from pathlib import Path

from infotune.baselines.chat import ChatClient
from infotune.cluster.connection import connect, persistent_path
from infotune.errors import UsageError
from infotune.messages import as_line
from infotune.reports.data.summary import Report
from infotune.request.training import StudyRequest
from infotune.search.console.plan import plan_text
from infotune.search.driver.artifacts import lock_study
from infotune.search.driver.lifecycle import RunContext, executor_for
from infotune.search.driver.pipeline import execute
from infotune.search.driver.resume import resume_study, resumption_of
from infotune.search.plan.planner import plan_study
from infotune.search.schedule.budget import TimeBudget
from infotune.study.folder import Study, check_unused
from infotune.study.plan import Manifest, Plan, now
from infotune.study.storage import Storage
from infotune.study.versions import recorded_versions
from infotune.tracking.store import RUNS_FOLDER, choose_store
from infotune.trainables.backbone import quiet_transformers
from infotune.trainables.training.timing import threads_within_quota


@quiet_transformers()
@threads_within_quota()
def run_study(
    request: StudyRequest, budget: TimeBudget, in_process: bool = False
) -> tuple[Study, Report] | None:
    """Run a new study, and return it with its report. A dry run returns None."""
    if request.resume:
        if not request.dry_run and (again := resumption_of(request)):
            return resume_study(again, budget, in_process)
        request = request.changed(resume=None)
    if request.out:
        check_unused(request.out)
    store = choose_store(request.tracking_uri, request.experiment, persistent_path)
    shared = Storage.chosen(request.storage)
    with connect(request.address) as cluster:
        cluster.check(shared, wants_gpu=request.gpus_per_trial != 0)
        executor = executor_for(cluster, budget, in_process)
        prepared, budget, cost, messages, longer = plan_study(request, cluster, executor, budget)
        study_id = uuid.uuid4().hex
        folder = persistent_path(request.out or _new_folder(prepared.plan, study_id))
        storage = shared.under(folder.resolve().name) if shared else None
        if storage and storage.names():
            raise UsageError(
                f"{storage.uri} already exists, and is never overwritten. "
                "Give --out another name, or continue it with `infotune resume`."
            )
        manifest = Manifest(
            id=study_id,
            created=now(),
            request=request.recorded(),
            command=request.command(),
            ends_by=budget.ends_by(),
            versions=recorded_versions(),
            plan=prepared.plan,
            tracking_uri=str(store),
            experiment=store.experiment,
            storage=storage.uri if storage else None,
        )
        if prepared.plan.llm and not request.dry_run:
            ChatClient(prepared.plan.llm, budget.clock).check(budget.left())
        study = None if request.dry_run else Study.create(folder, manifest)
        lines = [as_line(each) for each in sorted(messages, key=lambda each: each.levelno)]
        print(
            plan_text(manifest, folder, prepared.disk_bytes(), cost),
            *dict.fromkeys(lines),
            sep="\n",
            file=sys.stdout if request.dry_run else sys.stderr,
        )
        if study is None:
            return None
        with lock_study(study.path, storage, budget.clock) as lock:
            context = RunContext(prepared, cluster, executor, budget, longer)
            return study, execute(study, lock, store, budget, context)


def _new_folder(plan: Plan, study_id: str) -> Path:
    """Name the study's folder. Part of the id keeps apart two that start in the same minute."""
    tasks = "+".join(plan.tasks) if len(plan.tasks) <= 3 else f"{len(plan.tasks)}-tasks"
    names = dict.fromkeys(arm.objective for arm in plan.asked_arms)
    objectives = "+".join(names) if len(names) <= 4 else f"{len(names)}-objectives"
    started = f"{datetime.now():%Y%m%d-%H%M}"
    return RUNS_FOLDER / f"{tasks}-{objectives}-{plan.preset}-{started}-{study_id[:4]}"
