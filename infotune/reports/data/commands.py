"""The commands that a report offers: to repeat a study, and to improve on it."""

import math
import shlex
from collections.abc import Mapping
from itertools import pairwise
from pathlib import PurePath

from infotune.config import show
from infotune.spaces.presets import PRACTICAL
from infotune.study.folder import Study
from infotune.study.plan import Arm, Manifest

Changes = Mapping[str, object]  # a value of None removes the flag or the setting


def repeat_command(manifest: Manifest) -> str:
    """Build the command that repeats a study on any machine.

    It leaves out the folder, which is taken, and names all that was chosen to suit this machine.
    """
    plan = manifest.plan
    flags: dict[str, object] = {"--out": None, "--preset": plan.preset}
    settings = {}
    if plan.steps:
        flags |= {"--model": plan.model, "--steps": plan.steps}
        flags["--trials"] = max(arm.trials for arm in plan.arms)
        if not any(arm.trials_asked for arm in plan.arms):
            flags["--time-limit"] = None
        settings["precision"] = ",".join(map(show, plan.arms[0].values("precision")))
    for resume in manifest.resumes:
        budget = {"--trials": resume.trials, "--seeds": resume.seeds}
        flags |= {flag: count for flag, count in budget.items() if count}
    if (searches := plan.arms[0].searches) > 1:
        flags |= {"--searches": searches, "--seeds": None}
    return edited(manifest.command, flags, settings)


def longer_runs_command(manifest: Manifest, arm: Arm) -> str:
    """Build the command for the same study with runs of twice the length."""
    plan, command = manifest.plan, repeat_command(manifest)
    if plan.steps and len(plan.tasks) == 1 and "epochs=" not in manifest.command:
        return edited(command, {"--steps": 2 * plan.steps, "--time-limit": None})
    return edited(command, {"--time-limit": None}, {"epochs": 2 * arm.most_epochs})


def stronger_command(manifest: Manifest, seconds: float) -> str:
    """Build the command that lets `practical` choose, with more time than these `seconds`."""
    plan = manifest.plan
    flags: dict[str, object] = dict.fromkeys(["--out", "--model", "--steps", "--trials"])
    flags["--preset"] = PRACTICAL
    if plan.preset == PRACTICAL and any(arm.trials for arm in plan.arms):
        flags["--time-limit"] = f"{max(len(plan.tasks), math.ceil(3 * seconds / 3600))}h"
    # These were chosen for another backbone.
    return edited(manifest.command, flags, dict.fromkeys(["learning_rate", "epochs"]))


def folder_as_given(manifest: Manifest, name: str) -> str:
    """Give the path of a study, now called `name`, as seen from where its command ran."""
    words = [part for word in shlex.split(manifest.command) for part in word.split("=", 1)]
    given = next((after for word, after in pairwise(words) if word == "--out"), f"runs/{name}")
    return given if PurePath(given).name == name else name


def resume_as_given(study: Study) -> str:
    return shlex.join(["infotune", "resume", folder_as_given(study.manifest, study.path.name)])


def edited(command: str, flags: Changes, settings: Changes | None = None) -> str:
    """Replace some of a command's flags, and some of the settings that it gives with `--set`."""
    settings = settings or {}
    kept: list[str] = []
    flag = ""
    for word in shlex.split(command):
        value = word
        if word.startswith("--"):
            flag, _, value = word.partition("=")
        setting = value.partition("=")[0].replace("-", "_") if flag == "--set" else None
        if setting in settings:
            continue
        if flag not in flags:
            kept.append(word)
    # A `--set` that has lost all its settings goes too.
    kept = [w for w, after in pairwise([*kept, "--"]) if w != "--set" or not after.startswith("--")]
    for name, new in flags.items():
        kept += [name, str(new)] if new else []
    for name, new in settings.items():
        kept += ["--set", f"{name}={new}"] if new else []
    return shlex.join(kept)
