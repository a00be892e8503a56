"""The commands that look at studies: `list` and `status`."""

import json
from pathlib import Path
from typing import Any

from infotune.config import show_score
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.reports.content.tables import aligned
from infotune.reports.data.fairness import duration
from infotune.reports.data.results import result_of, spread
from infotune.request.results import ListRequest, StatusRequest
from infotune.search.schedule.eta import seconds_left
from infotune.study.completeness import check_records
from infotune.study.damage import resume_command
from infotune.study.folder import Study
from infotune.study.lease import has_driver
from infotune.study.plan import Arm
from infotune.study.runs import best_on_validation

_USUAL_FOLDERS = (Path("runs"), Path())


def list_studies(request: ListRequest) -> None:
    for folder in request.folders:
        if not folder.is_dir():
            raise UsageError(f"{folder} is no folder. Name one that holds studies, such as runs.")
    folders = request.folders or _USUAL_FOLDERS
    studies: list[dict[str, Any]] = []
    files = (f for top in folders for name in ("", "*/") for f in top.glob(f"{name}study.json"))
    for file in dict.fromkeys(files):
        try:
            studies.append(_facts(Study.open(file.parent)) | {"study": str(file.parent)})
        except UsageError as error:
            user_log.warning(f"{file.parent} is not listed: {error}")
    studies.sort(key=lambda facts: (facts["created"], facts["study"]))
    if request.as_json:
        print(json.dumps(studies))
        return
    if not studies:
        places = " or ".join(str(folder.resolve()) for folder in folders)
        print(f"There is no study in {places}.")
        return
    rows = []
    for facts in studies:
        about = [facts["study"], facts["created"][:16].replace("T", " "), facts["status"]]
        for arm in (arm for arm in facts["arms"] if arm["seeds"]):
            rows.append([*about, arm["task"], arm["objective"], arm["metric"], _test(arm)])
            about = ["", "", ""]
    print(aligned(["study", "begun", "status", "task", "objective", "metric", "test"], rows))


def show_status(request: StatusRequest) -> None:
    study = Study.open(request.study)
    if not has_driver(study.path):
        check_records(study)
    facts = _facts(study)
    if request.as_json:
        print(json.dumps(facts))
        return
    left = facts["seconds_left"]
    print(
        f"{request.study} is {facts['status']}"
        + (f", with about {duration(left)} left.\n" if left else ".\n")
    )
    rows = [
        [
            arm["task"],
            arm["objective"],
            *(f"{arm[f'{stage}_ended']} of {arm[stage]}" for stage in ("trials", "seeds")),
            show_score(arm["best_validation"]),
            _test(arm),
        ]
        for arm in facts["arms"]
    ]
    print(aligned(["task", "objective", "trials", "seeds", "best validation", "test"], rows))
    for run in facts["running"]:
        print(
            f"{run['run']} is running, and has done {run['epochs']} of {run['most_epochs']} epochs."
        )
    if facts["status"] in ("interrupted", "failed"):
        print(f"\nTo go on: {resume_command(request.study)}")


def _facts(study: Study) -> dict[str, Any]:
    status, driven = study.manifest.status, has_driver(study.path)
    if status == "running" and not driven:  # its driver was killed
        status = "interrupted"
    running = [run for run in study.all_runs() if driven and run.status == "running"]
    return {
        "study": str(study.path),
        "created": study.manifest.created,
        "status": status,
        "seconds_left": seconds_left(study) if status == "running" else None,
        "running": [
            {"run": run.key, "epochs": len(run.epochs), "most_epochs": run.settings["epochs"]}
            for run in running
        ],
        "arms": [_arm_facts(study, arm) for arm in study.plan.arms],
    }


def _arm_facts(study: Study, arm: Arm) -> dict[str, Any]:
    trials, seeds = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
    best, result = best_on_validation(trials or seeds), result_of(study, arm)
    return {
        "task": arm.task,
        "objective": arm.objective,
        "metric": ", ".join(study.plan.tasks[arm.task].target.metrics),
        "trials": arm.all_trials,
        "trials_ended": sum(run.ended for run in trials),
        "seeds": len(study.plan.seeds_of(arm)),
        "seeds_ended": sum(run.ended for run in seeds),
        "seeds_scored": len(result.seeds) if result else 0,
        "best_validation": best.validation_score if best else None,
        "test_mean": result.test.mean if result else None,
        "test_std": result.test.std if result else None,
        "out_of_fold": not study.plan.tasks[arm.task].has_test,
    }


def _test(arm: dict[str, Any]) -> str:
    if arm["test_mean"] is None:
        return ""
    score = spread(arm["test_mean"], arm["test_std"]) + " out of fold" * arm["out_of_fold"]
    part = f" ({arm['seeds_scored']} of {arm['seeds']} seeds)"
    return score + part * (arm["seeds_scored"] < arm["seeds"])
