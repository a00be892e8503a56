"""A study's results, as `report.json` holds them."""

import statistics
from collections import Counter
from typing import Any, Self

from infotune.config import Frozen, Point
from infotune.study.folder import Study
from infotune.study.plan import FORMAT, Arm
from infotune.study.runs import Run, best_on_validation


class Scores(Frozen):
    values: list[float]  # one for each seed
    mean: float
    std: float | None  # the sample standard deviation; one seed has none

    @classmethod
    def of(cls, scores: list[float | None]) -> Self:
        values = [score for score in scores if score is not None]
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(values=values, mean=statistics.fmean(values), std=std)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" if self.std is None else f"{self.mean:.2f} ± {self.std:.2f}"


class Search(Frozen):
    points: int | None  # None with a range
    trials: dict[str, int]  # by how they ended
    epochs: int
    seconds: float
    best_trial: int
    validation_score: float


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
    validation: Scores
    search: Search | None


class Report(Frozen):
    format: int = FORMAT
    preset: str
    model: str
    results: list[Result]
    comparisons: list[Any] = []
    failures: list[str]  # what was asked for and is missing, and why


def summarise(study: Study) -> Report:
    results, failures = [], []
    for arm in study.plan.arms:
        trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
        if trials and not best_on_validation(trials):
            failures.append(f"{arm.key}: every trial failed. {_reasons(trials)}")
        if failed := [run for run in reruns if run.status == "failed"]:
            failures.append(
                f"{arm.key}: {len(failed)} of {len(reruns)} seeds failed, and count in no score. "
                + _reasons(failed)
            )
        if exported := best_on_validation(reruns):
            results.append(_result(study, arm, exported))
    plan = study.plan
    return Report(preset=plan.preset, model=plan.model, results=results, failures=failures)


def _reasons(runs: list[Run]) -> str:
    """Each distinct reason, with the first run that had it."""
    first = {run.reason: run.name for run in reversed(runs)}
    return "; ".join(f"{name}: {reason}" for reason, name in reversed(first.items())) + "."


def _result(study: Study, arm: Arm, exported: Run) -> Result:
    reruns = study.runs_of(arm, "seed")
    completed = [run for run in reruns if run.status == "completed"]
    return Result(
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
        test=Scores.of([run.test_score for run in completed]),
        test_metrics={
            name: Scores.of([run.test_metrics[name] for run in completed])
            for name in exported.test_metrics
        },
        validation=Scores.of([run.validation_score for run in completed]),
        search=_search(arm, study.runs_of(arm, "trial")),
    )


def _search(arm: Arm, trials: list[Run]) -> Search | None:
    winner = best_on_validation(trials)
    if winner is None or winner.validation_score is None:
        return None
    return Search(
        points=arm.points,
        trials=Counter(trial.status for trial in trials),
        epochs=sum(len(trial.epochs) for trial in trials),
        seconds=round(sum(trial.seconds for trial in trials), 2),
        best_trial=winner.number,
        validation_score=winner.validation_score,
    )
