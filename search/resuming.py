"""Go on with a study from its own record, or extend it."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from infotune.cluster.connection import lasting, reach
from infotune.errors import UsageError
from infotune.reports.summary import Report
from infotune.search.announce import plan_text, tell
from infotune.search.execution import Work, execute
from infotune.search.keeping import claimed
from infotune.search.reloading import prepare_again
from infotune.search.request import Resumption
from infotune.search.store import RUNS_FOLDER, resolve_uri, without_password
from infotune.study.folder import Study, check_unused, weights_name
from infotune.study.mirror import fetch_study
from infotune.study.plan import FORMAT, Plan, Resume, now
from infotune.study.runs import DIVERGED, best_on_validation
from infotune.study.storage import Storage, StorageError
from infotune.study.versions import differing, recorded_versions


def resume_study(request: Resumption) -> tuple[Study, Report]:
    with ExitStack() as stack:
        try:
            folder, storage = _locate(request)
            claim = stack.enter_context(claimed(folder, storage, tell))
            if storage and _is_ahead(storage, folder):
                tell(f"fetching the study from {storage.uri}.")
                fetch_study(storage, folder)
        except StorageError as error:
            raise UsageError(f"{error}. Check its credentials, or pass --storage none.") from error
        study = Study.open(folder)
        tracking_uri = _tracking_uri(study, request.tracking_uri)
        plan, work = _extended(study, request), None
        if plan != study.plan or study.manifest.status != "completed":
            cluster = stack.enter_context(reach(request.address, tell))
            cluster.check(storage)
            prepared = prepare_again(study, plan, request, cluster.nodes(), tell)
            work, plan = Work(prepared, cluster, request.deadline), prepared.plan
            _reopen_runs(study, storage)
            if difference := differing(study.manifest.versions, recorded_versions()):
                tell(f"this machine has {difference}, so scores may differ a little.")
        else:
            tell("the study is complete; bringing its report and MLflow up to date.")
        resume = Resume(
            command=without_password(request.command),
            created=now(),
            versions=recorded_versions(),
            trials=request.trials,
            seeds=request.seeds,
        )
        study.update(
            format=FORMAT,
            status="running" if work else "completed",
            plan=plan,
            resumes=[*study.manifest.resumes, resume],
            tracking_uri=without_password(tracking_uri),
            storage=storage.uri if storage else None,
        )
        if work:
            print(plan_text(study.manifest, folder, work.prepared.disk_bytes()), file=sys.stderr)
            tell(f"{sum(run.ended for run in study.runs.values())} runs have ended, and are kept.")
        return study, execute(study, claim, tracking_uri, work)


def _locate(request: Resumption) -> tuple[Path, Storage | None]:
    """The study's folder on this machine, and its storage."""
    given, shared = request.study, Storage.chosen(request.storage)
    stored = "://" in given or request.out is not None
    place = Storage.parse(given if "://" in given else str(lasting(Path(given))))
    if shared and place.path and not place.path.exists():  # a study's name, as on a new head
        place, stored = shared.under(place.name), True
    if (content := place.read("study.json")) is None:
        studies = _studies_in(place)
        cure = f"Name one of its studies: {', '.join(studies[-5:])}" if studies else ""
        raise UsageError(
            f"{place.uri} has no study.json. {cure or 'Name a folder that infotune wrote'}."
        )
    if place.path and not stored:
        recorded = Study.open_manifest(place.path).storage
        if request.storage:
            return place.path, shared.under(place.name) if shared else None
        return place.path, Storage(recorded) if recorded else None
    folder = lasting(request.out or RUNS_FOLDER / place.name)
    if (folder / "study.json").is_file():
        if Study.open_manifest(folder).id != json.loads(content)["id"]:
            check_unused(folder)
    elif not (folder / ".copy").is_file():  # else an earlier fetch broke off
        check_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot create {folder} ({error.strerror}). Give --out another."
        ) from error
    return folder, place


def _studies_in(place: Storage) -> list[str]:
    if place.path:  # which may be a home folder, and too large to list
        return sorted(file.parent.name for file in place.path.glob("*/study.json"))
    paths = (name.split("/") for name in place.names())
    return [parts[0] for parts in paths if parts[1:] == ["study.json"]]


def _is_ahead(storage: Storage, folder: Path) -> bool:
    """Whether a driver elsewhere has had the study since this folder last did."""
    if not (folder / "study.json").is_file():
        return True
    if (content := storage.read("study.json")) is None:
        return False
    ours, theirs = Study.open_manifest(folder), json.loads(content)
    if theirs["id"] != ours.id:
        raise UsageError(f"{storage.uri} holds another study. Give --storage another place.")
    known = [resume.model_dump(mode="json") for resume in ours.resumes]
    return theirs["resumes"] != known[: len(theirs["resumes"])]


def _tracking_uri(study: Study, given: str | None) -> str:
    manifest = study.manifest
    recorded = manifest.tracking_uri or (manifest.tracking and manifest.tracking.uri)
    # The record holds no password.
    variable = os.environ.get("MLFLOW_TRACKING_URI", "")
    same = variable if without_password(variable) == recorded else None
    return resolve_uri(given or same or recorded or None, lasting)


def _extended(study: Study, request: Resumption) -> Plan:
    plan = study.plan
    if request.seeds and request.seeds < len(plan.seeds):
        raise UsageError(f"the study has {len(plan.seeds)} seeds. --seeds can only raise that.")
    arms = plan.arms
    if trials := request.trials:
        if not any(arm.trials for arm in arms):
            raise UsageError("`infotune train` began this study, so it has no search to extend.")
        if trials < (started := max(len(study.runs_of(arm, "trial")) for arm in arms)):
            raise UsageError(f"the study has begun {started} trials. Give --trials at least that.")
        arms = [
            arm.model_copy(update={"trials": arm.trials_within(trials), "trials_asked": None})
            for arm in arms
        ]
    seeds = list(range(request.seeds)) if request.seeds else plan.seeds
    return plan.model_copy(update={"arms": arms, "seeds": seeds})


def _reopen_runs(study: Study, storage: Storage | None) -> None:
    """Those that were cut off, those whose files are missing, and those that sank the study."""
    stored = set(storage.names("weights") if storage else [])
    for arm in study.plan.arms:
        best = best_on_validation(study.runs_of(arm, "seed"))
        for run in study.runs_of(arm, "trial") + study.runs_of(arm, "seed"):
            again = run.status == "running"
            if run.status == "failed":
                again = study.manifest.status == "failed" and not run.reason.startswith(DIVERGED)
            elif run.stage == "seed" and run.status == "completed":
                has_weights = weights_name(run) in stored or study.weights_file(run).is_file()
                again = not study.predictions_file(run).is_file() or (
                    run is best and not has_weights
                )
            if again:
                if run.ended:  # its checkpoint is gone
                    run.epochs, run.test_metrics, run.test_score, run.reason = [], {}, None, ""
                run.status = "interrupted"
                study.save(run)
