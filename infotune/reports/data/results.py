"""One objective's scores on one task, and the budget that it had."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from infotune.config import ERROR_METRICS, Frozen, Point, decimals_for
from infotune.data.stored_predictions import stored_answers
from infotune.reports.data.commands import resume_as_given
from infotune.scoring.metrics import measure, other_metrics, overall
from infotune.scoring.significance import FinalistScores
from infotune.study.baselines import missing_baselines
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run, best_on_validation


class Scores(Frozen):
    values: list[float]  # one for each seed
    mean: float  # or out of fold, the score of all their rows together
    std: float | None  # the sample standard deviation; one seed has none

    @classmethod
    def of(cls, scores: Iterable[float | None]) -> Self:
        values = [score for score in scores if score is not None]
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(values=values, mean=statistics.fmean(values), std=std)

    def __str__(self) -> str:
        return spread(self.mean, self.std)


def spread(mean: float, std: float | None, digits: int | None = None) -> str:
    digits = digits or decimals_for(mean)
    return f"{mean:.{digits}f}" + ("" if std is None else f" ± {std:.{digits}f}")


class Note(Frozen):
    task: str
    model: str
    text: str


class Search(Frozen):
    points: int | None  # None with a range
    trials: dict[str, int]  # by how they ended
    epochs: int
    seconds: float
    best_trial: int
    validation_score: float
    searches: int  # independent ones
    finalists: list[FinalistScores]  # from the winner; none until all are scored


class Budget(Frozen):
    """What the search and the seeds cost together."""

    trials: int
    epochs: int
    seconds: float  # that runs held a device, summed
    device: str


class Result(Frozen):
    task: str
    objective: str
    model: str
    preset: str
    departures: list[str]  # from the papers' protocol
    metrics: list[str]  # a score is their mean
    settings: Point
    seeds: list[int]
    failed_seeds: list[int]
    exported_seed: int
    test: Scores
    test_metrics: dict[str, Scores]
    other_metrics: dict[str, Scores] = {}  # on test, and no part of the score
    validation: Scores
    search: Search | None
    budget: Budget
    calibration_error: Scores | None = None  # on test, in percent

    @property
    def metric(self) -> str:
        return metric_name(self.metrics)

    @property
    def metric_in_words(self) -> str:
        return metric_in_words(self.metrics)


def metric_name(metrics: Sequence[str]) -> str:
    return "mean of " * (len(metrics) > 1) + ", ".join(metrics)


def metric_in_words(metrics: Sequence[str]) -> str:
    is_error = metrics[0].partition(":")[0] in ERROR_METRICS
    return metric_name(metrics) + " (lower is better)" * is_error


def result_of(study: Study, arm: Arm) -> Result | None:
    """Summarise an arm. Returns None until one of its seeds has completed."""
    trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
    if (best := best_on_validation(reruns)) is None:
        return None
    completed = [run for run in reruns if run.status == "completed"]
    seed = (model := study.model_to_use(arm.task)) and model.exported.get(arm.objective)
    exported = next((run for run in completed if run.seed == seed), best)
    errors = [run.calibration_error for run in completed]
    result = Result(
        calibration_error=None if None in errors else Scores.of(errors),
        task=arm.task,
        objective=arm.objective,
        model=study.plan.model,
        preset=study.plan.preset,
        departures=arm.departures,
        metrics=list(exported.test_metrics),
        settings=exported.settings,
        seeds=[run.seed for run in completed],
        failed_seeds=[run.seed for run in reruns if run.status == "failed"],
        exported_seed=exported.seed,
        test=Scores.of(run.test_score for run in completed),
        test_metrics={
            name: Scores.of(run.test_metrics[name] for run in completed)
            for name in exported.test_metrics
        },
        other_metrics={
            name: Scores.of(run.other_metrics[name] for run in completed)
            for name in exported.other_metrics
            if all(run.other_metrics for run in completed)
        },
        validation=Scores.of(run.validation_score for run in completed),
        search=_search(study, arm, trials, exported),
        budget=Budget(
            trials=len(trials),
            epochs=sum(len(run.epochs) for run in trials + reruns),
            seconds=round(sum(run.seconds for run in trials + reruns), 2),
            device=study.plan.resources.device,
        ),
    )
    return result if study.plan.tasks[arm.task].has_test else _pooled(result, study, completed)


def _pooled(result: Result, study: Study, seeds: list[Run]) -> Result:
    """Score all folds' rows together, as for the baselines. A fold alone may lack rare classes."""
    target, (_, labels, answers) = (
        study.plan.tasks[result.task].target,
        stored_answers(study, seeds),
    )
    own = measure(target, labels, answers.scorable)
    others = other_metrics(target, labels, answers.predictions)

    def with_means(scores: dict[str, Scores], means: dict[str, float]) -> dict[str, Scores]:
        return {
            name: each.model_copy(update={"mean": means[name]}) for name, each in scores.items()
        }

    changes = with_means({"test": result.test}, {"test": overall(own)}) | {
        "test_metrics": with_means(result.test_metrics, own),
        "other_metrics": with_means(result.other_metrics, others),
    }
    return result.model_copy(update=changes)


def failures_of(study: Study, arm: Arm) -> list[str]:
    """Describe each trial or seed that was asked for and has no result."""
    trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
    if trials and len(trials) >= arm.all_trials and all(run.status == "failed" for run in trials):
        return [f"{arm.key}: every trial failed. {reasons_of(trials)}"]
    failures, planned = [], len(study.plan.seeds_of(arm))
    # The time limit fails nothing, as long as there is a model.
    is_due = not (study.manifest.out_of_time and study.model_to_use(arm.task))
    if is_due and (open_trials := arm.all_trials - sum(run.ended for run in trials)) > 0:
        failures.append(f"{arm.key}: {open_trials} of {arm.all_trials} trials have not finished.")
    if failed := [run for run in reruns if run.status == "failed"]:
        failures.append(
            f"{arm.key}: {len(failed)} of {planned} seeds failed, and count in no score. "
            + reasons_of(failed)
        )
    if is_due and (unfinished := planned - sum(run.ended for run in reruns)):
        failures.append(f"{arm.key}: {unfinished} of {planned} seeds have not finished.")
    return failures


def reasons_of(runs: Sequence[Run]) -> str:
    """List each distinct reason for a failure, with the first run that had it."""
    first = {run.reason: run.name for run in reversed(runs)}
    return "; ".join(f"{name}: {reason}" for reason, name in reversed(first.items())) + "."


def _search(study: Study, arm: Arm, trials: list[Run], exported: Run) -> Search | None:
    # While a search is being extended, its leader may not be what the seeds ran.
    winner = best_on_validation(run for run in trials if run.settings == exported.settings)
    if winner is None or winner.validation_score is None:
        return None
    return Search(
        points=arm.points,
        trials=Counter(trial.status for trial in trials),
        epochs=sum(len(trial.epochs) for trial in trials),
        seconds=round(sum(trial.seconds for trial in trials), 2),
        best_trial=winner.number,
        validation_score=winner.validation_score,
        searches=arm.searches,
        finalists=_finalists(study, arm) if seeds_ran_the_winners(study, arm) else [],
    )


def seeds_ran_the_winners(study: Study, arm: Arm) -> bool:
    """Return whether the searches have ended, and every seed has its own search's best settings."""
    trials = study.runs_of(arm, "trial")
    if sum(trial.ended for trial in trials) < arm.all_trials:
        return False
    for seed in study.runs_of(arm, "seed"):
        own = (trial for trial in trials if arm.searches == 1 or trial.search == seed.seed)
        if (winner := best_on_validation(own)) is None or winner.settings != seed.settings:
            return False
    return True


def _finalists(study: Study, arm: Arm) -> list[FinalistScores]:
    if study.unscored_best_trials(arm):
        return []
    return [
        FinalistScores.model_validate(
            {"trial": t.number, "validation": t.validation_score, "test": study.test_score_of(t)}
        )
        for t in study.best_trials(arm)
    ]


def baseline_failures(study: Study) -> list[str]:
    """Name each task that lacks the one baseline that depends on another machine."""
    return [
        f"{task}: the baseline llm has not finished. `{resume_as_given(study)}` asks for the other "
        "answers."
        for task, name in missing_baselines(study)
        if name == "llm"
    ]
