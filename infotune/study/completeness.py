"""Find the records that a finished study must have and lacks, which would change its report."""

from pathlib import Path

from infotune.request.training import AnalysisRequest
from infotune.study.damage import DamagedFileError, resume_command
from infotune.study.folder import Study
from infotune.study.runs import best_on_validation


def check_records(study: Study, remade_analysis: str | None = None) -> None:
    """Refuse a study that has lost a record, unless it is one of `remade_analysis`."""
    check_trials(study)
    check_analyses(study, remade_analysis)
    remade = lost_analysis_runs(study)
    for file in [*lost_seeds(study), *study.damaged]:
        if file not in remade:
            raise DamagedFileError(file, study.path)


def check_trials(study: Study) -> None:
    for file in lost_trials(study):
        trials = max(arm.trials for arm in study.plan.arms)
        command = resume_command(study.path, trials=trials)
        raise DamagedFileError(file, cure=f"Or try a new trial in its place with `{command}`.")


def check_analyses(study: Study, remade: str | None = None) -> None:
    for file in lost_analysis_runs(study):
        if (analysis := file.relative_to(study.analyses_folder).parts[0]) != remade:
            command = AnalysisRequest.model_construct(analysis=analysis, study=study.path).command()
            raise DamagedFileError(file, cure=f"Or run `{command}` again.")


def lost_trials(study: Study) -> list[Path]:
    lost = [file for file in study.damaged if file.match("records/*/*/trial-*")]
    for arm in study.plan.arms if _is_finished(study) else []:
        numbers = {trial.number for trial in study.runs_of(arm, "trial")}
        if len(numbers) < arm.all_trials:
            absent = sorted(set(range(1, arm.all_trials + 1)) - numbers)
            lost += [study.record_file(f"{arm.key}/trial-{n}") for n in absent]
    return lost


def lost_seeds(study: Study) -> list[Path]:
    return [
        study.record_file(key)
        for arm in (study.plan.arms if _is_finished(study) else [])
        if not arm.trials or best_on_validation(study.runs_of(arm, "trial"))
        for seed in study.plan.seeds_of(arm)
        if (key := f"{arm.key}/seed-{seed}") not in study.runs
    ]


def lost_analysis_runs(study: Study) -> list[Path]:
    absent = [key for key in study.manifest.analysis_runs if key not in study.analysis_runs]
    # Deleting an analysis's whole folder is the way to take it out of the report.
    absent = [key for key in absent if (study.analyses_folder / key.split("/")[1]).exists()]
    damaged = [file for file in study.damaged if file.is_relative_to(study.analyses_folder)]
    return list(dict.fromkeys([*damaged, *(study.path / f"{key}.json" for key in absent)]))


def unscored_finalists(study: Study) -> list[Path]:
    """List the finalists' records that are absent. One that failed has none either."""
    return [
        study.path / "finalists" / f"{trial.key}.json"
        for arm in (study.plan.arms if _is_finished(study) else [])
        for trial in study.unscored_best_trials(arm)
    ]


def _is_finished(study: Study) -> bool:
    return study.manifest.status in ("completed", "failed") and not study.manifest.out_of_time
