"""Find what a study has lost, and arrange for it to be made again."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infotune.baselines.fitted import MEMBERS
from infotune.config import show_score
from infotune.data.builtin import catalog
from infotune.data.stored import lacks_rows
from infotune.data.stored_predictions import stored_predictions
from infotune.messages import user_log
from infotune.predictor.folder import damaged_in_model
from infotune.study.baselines import missing_baselines
from infotune.study.completeness import (
    lost_analysis_runs,
    lost_seeds,
    lost_trials,
    unscored_finalists,
)
from infotune.study.damage import DamagedFileError, damaged_in_encoder, is_whole
from infotune.study.files import write_json
from infotune.study.folder import Study, Tested, read_record
from infotune.study.own_files import set_aside
from infotune.study.runs import Run, best_on_validation
from infotune.study.storage import Storage

_NO_RESULTS: dict[str, Any] = {
    "nodes": True,
    "epochs": {"__all__": {"seconds", "other_seconds", "ended_at"}},
}


@dataclass(frozen=True)
class LostFile:
    """The `seed` or the `baseline` writes it. The study is of use without an optional one."""

    path: Path
    seed: Run | None = None
    optional: bool = False
    baseline: tuple[str, str] | None = None  # its task and its name


def lost_files(study: Study, all_weights: bool) -> list[LostFile]:
    """List what is missing or damaged. Without `all_weights`, only those to be shipped count."""
    records = [*study.damaged, *lost_trials(study), *lost_seeds(study), *lost_analysis_runs(study)]
    lost = [*map(LostFile, records), *_of_seeds(study, all_weights), *_of_linear_members(study)]
    if study.manifest.status == "completed":
        lost += _of_a_complete_study(study)
    return list({each.path: each for each in reversed(lost)}.values())[::-1]


def fetch_lost(study: Study, lost: list[LostFile], storage: Storage) -> bool:
    """Take the storage's copies, before the mirror overwrites them. Return whether it had any."""
    names = {each.path.relative_to(study.path).as_posix() for each in lost} & set(storage.names())
    for name in names:
        if (study.path / name).exists() and name.startswith("models/"):
            set_aside(study.path / name, study.path)
        storage.download(name, study.path / name)
    return bool(names)


def prepare_repair(study: Study, lost: list[LostFile]) -> None:
    """Clear the damaged records away, and mark the seeds that must train again."""
    for file in study.damaged:
        kept = study.path / "superseded" / "damaged" / file.relative_to(study.path)
        kept.parent.mkdir(parents=True, exist_ok=True)
        file.replace(kept)
    study.damaged.clear()
    for baseline in {each.baseline for each in lost if each.baseline}:
        study.forget_baseline(*baseline, MEMBERS[baseline[1]])
    for run in {each.seed.key: each.seed for each in lost if each.seed}.values():
        original = _original_of(study, run)
        write_json(original, run.model_dump(mode="json"))
        if study.predictions_file(run).exists():
            shutil.copy(study.predictions_file(run), original.with_suffix(".csv"))
        study.weights_file(run).unlink(missing_ok=True)  # or it would hide the storage's new one
        run.interrupt()
        study.save(run)


def compare_with_originals(study: Study, changed: Callable[[Run], None]) -> None:
    """Give a seed that repeated itself its first record back, with the times of that run."""
    for run in list(study.runs.values()):
        file = _original_of(study, run)
        if not (run.ended and file.exists() and is_whole(file)):
            continue
        original = read_record(Run, file, study.plan)
        if original.model_dump(exclude=_NO_RESULTS) == run.model_dump(exclude=_NO_RESULTS):
            study.save(original)
            file.with_suffix(".csv").unlink(missing_ok=True)
            file.unlink()
        elif run.status == "completed":
            if original.test_metrics != run.test_metrics or original.merit != run.merit:
                user_log.warning(
                    f"{run.key} did not repeat itself exactly. The report has its new test score, "
                    f"{show_score(run.test_score)}, and {file} has its first, "
                    f"{show_score(original.test_score)}."
                )
            run.attempt += 1
            study.save(run)
            changed(run)


def _original_of(study: Study, run: Run) -> Path:
    return study.path / "superseded" / f"{run.key}-{run.fingerprint}-attempt-{run.attempt}.json"


def _of_seeds(study: Study, all_weights: bool) -> Iterator[LostFile]:
    plan = study.plan
    shipped = {key for model in study.models_to_use().values() for key in model.seed_keys}
    for arm in plan.arms:
        seeds = [run for run in study.runs_of(arm, "seed") if run.status == "completed"]
        best = best_on_validation(seeds)
        for run in seeds:
            yield from (LostFile(file, run) for file in _lost_answers(study, run))
            is_needed = run is best or (plan.ensemble and run.key in shipped)
            is_needed |= plan.keep == "all" and (all_weights or plan.ensemble)
            files = [study.weights_file(run)] * is_needed
            files += [study.outputs_file(run.key)] * plan.ensemble
            yield from (LostFile(file, run, optional=True) for file in files if not is_whole(file))


def _lost_answers(study: Study, model: Tested) -> Iterator[Path]:
    for read, file in (
        (stored_predictions, study.predictions_file(model)),
        (Study.probabilities, study.probabilities_file(model)),
    ):
        try:
            read(study, model)
        except DamagedFileError:
            yield file


def _of_linear_members(study: Study) -> Iterator[LostFile]:
    for task, name in study.baselines if study.plan.ensemble else []:
        for member in MEMBERS.get(name, ()):
            files = (
                study.baseline_weights_file(task, member),
                study.outputs_file(f"{task}/{member}"),
            )
            # A time limit may have left no room for characters.
            if member == name or any(file.exists() for file in files):
                lost = (file for file in files if not is_whole(file))
                yield from (LostFile(file, optional=True, baseline=(task, name)) for file in lost)


def _of_a_complete_study(study: Study) -> Iterator[LostFile]:
    """List what an unfinished study would make anyway."""
    for task, model in study.models_to_use().items():
        yield from map(LostFile, _lost_answers(study, model))
        if model.has_suspects and not is_whole(file := study.suspects_file(task)):
            yield LostFile(file)
        for objective in model.objectives:
            yield from map(LostFile, damaged_in_model(study.model_folder(task, objective)))
    for task, record in study.plan.tasks.items():
        file, is_benchmark = study.rows_file(task), task in catalog()
        if (file.exists() or record.has_copy) and lacks_rows(study, task):
            yield LostFile(file, optional=is_benchmark and not file.exists())
    optional = unscored_finalists(study)
    optional += [study.baseline_file(*missing) for missing in missing_baselines(study)]
    if study.backbone_folder.exists():
        optional += damaged_in_encoder(study.backbone_folder)
    yield from (LostFile(file, optional=True) for file in optional)
