"""The commands that a report offers, each written from the study's own request."""

import math
from pathlib import PurePath
from typing import Any

from infotune.config import Reading
from infotune.request.training import StudyRequest
from infotune.spaces.presets import PRACTICAL, load_preset
from infotune.study.damage import resume_command
from infotune.study.folder import Study
from infotune.study.plan import Arm, Manifest

_CHOSEN_FOR_THE_MACHINE = ("layers", "trained_layers", "precision", *Reading._fields)


def repeat_command(manifest: Manifest) -> str:
    """Build the command that repeats a study on any machine."""
    return _repeated(manifest).command()


def longer_runs_command(manifest: Manifest, arm: Arm) -> str:
    """Build the command for the same study with runs of twice the length."""
    plan, request = manifest.plan, _repeated(manifest).changed(time_limit=None)
    if plan.steps and len(plan.tasks) == 1 and "epochs" not in request.settings:
        return request.changed(steps=2 * plan.steps).command()
    return request.changed(settings=request.settings | {"epochs": [2 * arm.most_epochs]}).command()


def stronger_command(manifest: Manifest, seconds: float) -> str:
    """Build the command that lets `practical` choose, with more time than these `seconds`."""
    plan, request = manifest.plan, manifest.asked
    changes: dict[str, Any] = dict.fromkeys(["out", "model", "steps", "trials"])
    if plan.preset == PRACTICAL:
        changes["time_limit"] = f"{max(len(plan.tasks), math.ceil(3 * seconds / 3600))}h"
    # These were chosen for another backbone.
    stale = ("learning_rate", "epochs", *_CHOSEN_FOR_THE_MACHINE)
    settings = {name: values for name, values in request.settings.items() if name not in stale}
    return request.changed(**changes, preset=PRACTICAL, settings=settings).command()


def with_corrections(manifest: Manifest, file: str) -> str:
    """Build the command that trains on corrected labels. It is empty unless --data named files."""
    request = manifest.asked
    if not (request.data and all(task.source for task in manifest.plan.tasks.values())):
        return ""
    return request.changed(data=f"{request.data},{file}", out=None, resume=None).command()


def folder_as_given(study: Study) -> str:
    """Give the study's path as seen from where its command ran."""
    given, name = study.manifest.request.get("out"), study.path.name
    return f"runs/{name}" if given is None else given if PurePath(given).name == name else name


def resume_as_given(study: Study, **totals: int) -> str:
    return resume_command(folder_as_given(study), **totals)


def _repeated(manifest: Manifest) -> StudyRequest:
    """Leave out the folder, which is taken, and name all that was chosen to suit this machine."""
    plan, request = manifest.plan, manifest.asked
    changes: dict[str, Any] = {"out": None, "preset": plan.preset}
    if not plan.steps and any(arm.is_baseline for arm in plan.arms):  # which `auto` adds
        changes["baselines"] = request.baselines or ["ce", *plan.baselines]
    if plan.steps:
        chosen = {name: plan.arms[0].values(name) for name in _CHOSEN_FOR_THE_MACHINE}
        chosen["optimizer"] = plan.arms[0].values("optimizer")  # on which a decay's meaning depends
        changes |= {"model": [plan.model], "steps": plan.steps, "time_limit": None}
        changes["settings"] = request.settings | chosen
        tasks = plan.tasks.values()  # an older study had a single split, whatever its size
        if any(task.source for task in tasks) and all(task.folds == 1 for task in tasks):
            changes["folds"] = 1
    for resume in manifest.resumes:
        changes |= resume.model_dump(include={"trials", "seeds"}, exclude_none=True)
    usual = load_preset(plan.preset, has_gpu=False).trials
    if plan.steps or any(arm.trials_asked or arm.trials > usual for arm in plan.arms):
        # With no time for a search, the seeds had the settings of its first trial.
        changes["trials"] = max(a.trials or min(1, a.trials_asked or 0) for a in plan.arms) or None
    if (searches := plan.arms[0].searches) > 1:
        changes |= {"searches": searches, "seeds": None}
    return request.changed(**changes)
