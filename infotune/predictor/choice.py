"""Find the model that a path refers to."""

from pathlib import Path

from infotune.errors import UsageError, unknown
from infotune.predictor.folder import HEAD_FILE, study_folder_of
from infotune.study.completeness import check_records
from infotune.study.damage import DamagedFileError
from infotune.study.folder import Study


def find_model(path: Path, task: str | None, objective: str | None) -> Path:
    """Return a model's folder. A study stands for its model to use."""
    if (path / "infotune.json").is_file() or (path / HEAD_FILE).is_file():
        if task or objective:
            raise UsageError(f"{path} is one model. Leave out the task and the objective.")
        return path
    if not (path / "study.json").is_file():
        raise UsageError(
            f"{path} is no model or study, as it has no infotune.json or study.json. "
            "Name a folder that infotune wrote."
        )
    study = Study.open(path, skip_damaged=True)
    tasks = study.plan.tasks
    if task is not None and task not in tasks:
        raise unknown("task", task, tasks, owner=str(path))
    if task is None and len(tasks) > 1:
        raise UsageError(f"{path} has several tasks. Choose one with --task: {', '.join(tasks)}.")
    task = task or next(iter(tasks))
    if objective and (folder := study.model_folder(task, objective)).is_dir():
        return folder
    if (model := study.model_to_use(task)) is None:
        check_records(study)
        raise UsageError(f"{path} has no model yet: the study is {study.manifest.status}.")
    if objective not in (None, *model.objectives):
        raise unknown("objective", objective or "", model.objectives, owner=str(path))
    if not (folder := study.model_folder(task, objective or model.objective)).is_dir():
        raise DamagedFileError(folder, study.path)
    return folder


def study_of(folder: Path) -> Study | None:
    """Open the study that a model's folder lies in, for its plan and its rows."""
    above = study_folder_of(folder)
    return Study(above, Study.open_manifest(above)) if above else None
