"""Find the model that a path refers to."""

import statistics
from pathlib import Path

from infotune.errors import UsageError, unknown
from infotune.predictor.folder import HEAD_FILE, study_folder_of
from infotune.study.damage import DamagedFileError
from infotune.study.folder import Study
from infotune.study.plan import Arm


def find_model(path: Path, task: str | None, objective: str | None) -> Path:
    """Return a model's folder. In a study, take the best objective on validation by default."""
    if (path / "infotune.json").is_file() or (path / HEAD_FILE).is_file():
        if task or objective:
            raise UsageError(f"{path} is one model. Leave out the task and the objective.")
        return path
    if not (path / "study.json").is_file():
        raise UsageError(
            f"{path} is no model or study, as it has no infotune.json or study.json. "
            "Name a folder that infotune wrote."
        )
    study = Study.open(path, skip_damaged=True)  # only a choice between objectives needs records
    # One whose model is lost must not leave its place to a weaker one.
    is_complete = study.manifest.status == "completed"
    arms = [a for a in study.plan.exported_arms if is_complete or study.model_folder(a).is_dir()]
    if not arms:
        raise UsageError(f"{path} has no model yet: the study is {study.manifest.status}.")
    for what, name in (("task", task), ("objective", objective)):
        known = dict.fromkeys(getattr(arm, what) for arm in arms)
        if name is not None and name not in known:
            raise unknown(what, name, known, owner=str(path))
        arms = [arm for arm in arms if name in (None, getattr(arm, what))]
    if len(tasks := dict.fromkeys(arm.task for arm in arms)) > 1:
        raise UsageError(f"{path} has several tasks. Choose one with --task: {', '.join(tasks)}.")

    folder = study.model_folder(arms[0] if len(arms) == 1 else _best(study, arms))
    if not folder.is_dir():
        raise DamagedFileError(folder, study.path)
    return folder


def _best(study: Study, arms: list[Arm]) -> Arm:
    def validation(arm: Arm) -> float:
        for seed in study.plan.seeds:
            file = study.record_file(f"{arm.key}/seed-{seed}")
            if file in study.damaged or (
                study.manifest.status == "completed" and not file.exists()
            ):
                raise DamagedFileError(file, study.path)
        seeds = [run for run in study.runs_of(arm, "seed") if run.status == "completed"]
        if not seeds:
            raise UsageError(f"{study.path} has no scores yet. Choose a model with --objective.")
        mean = statistics.fmean(run.kept_epoch.score for run in seeds)
        return study.plan.tasks[arm.task].target.merit(mean)

    return max(arms, key=validation)


def study_of(folder: Path) -> Study | None:
    """Open the study that a model's folder lies in, for its plan and its rows."""
    above = study_folder_of(folder)
    return Study(above, Study.open_manifest(above)) if above else None
