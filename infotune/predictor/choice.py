"""Find the model that a path refers to."""

import statistics
from pathlib import Path

from infotune.errors import UsageError, unknown
from infotune.study.folder import Study
from infotune.study.plan import Arm


def find_model(path: Path, task: str | None, objective: str | None) -> Path:
    """Return a model's folder. In a study, take the best objective on validation by default."""
    if (path / "infotune.json").is_file():
        if task or objective:
            raise UsageError(f"{path} is one model. Leave out the task and the objective.")
        return path
    if not (path / "study.json").is_file():
        raise UsageError(f"{path} is no model or study. Name a folder that infotune wrote.")
    study = Study.open(path)
    arms = [arm for arm in study.plan.arms if study.model_folder(arm).is_dir()]
    if not arms:
        raise UsageError(f"{path} has no model yet: the study is {study.manifest.status}.")
    for what, name in (("task", task), ("objective", objective)):
        known = dict.fromkeys(getattr(arm, what) for arm in arms)
        if name is not None and name not in known:
            raise unknown(what, name, known, owner=str(path))
        arms = [arm for arm in arms if name in (None, getattr(arm, what))]
    if len(tasks := dict.fromkeys(arm.task for arm in arms)) > 1:
        raise UsageError(f"{path} has several tasks. Choose one with --task: {', '.join(tasks)}.")

    def validation(arm: Arm) -> float:
        seeds = [run for run in study.runs_of(arm, "seed") if run.status == "completed"]
        mean = statistics.fmean(run.kept_epoch.score for run in seeds)
        return study.plan.tasks[arm.task].target.merit(mean)

    return study.model_folder(max(arms, key=validation))


def study_of(folder: Path) -> Study | None:
    """Open the study that a model's folder lies in, if it still lies in one."""
    above = folder.resolve().parents
    inside = len(above) > 2 and above[1].name == "models" and (above[2] / "study.json").is_file()
    return Study.open(above[2]) if inside else None
