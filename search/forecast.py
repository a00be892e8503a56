"""How long a running study still needs."""

import statistics

from infotune.study.folder import Study
from infotune.study.runs import Run, best_on_validation


def seconds_left(study: Study) -> float | None:
    """From the epochs so far; None before the first."""
    plan = study.plan
    if not (overall := _pace(list(study.runs.values()))):
        return None
    total = 0.0
    for arm in plan.arms:
        trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
        most, pace = arm.most_epochs, _pace(trials) or overall
        winner = best_on_validation(trials)
        if trials and not winner and len(trials) == arm.trials and not _running(trials):
            continue
        ended = [len(run.epochs) for run in trials if run.status in ("completed", "pruned")]
        epochs = (arm.trials - len(trials)) * statistics.fmean(ended or [most])
        epochs += sum(most - len(run.epochs) for run in _running(trials))
        total += epochs * pace / plan.resources.concurrency

        rerun_pace = _pace(reruns) or _pace([winner] if winner else []) or pace
        completed = [len(run.epochs) for run in reruns + trials if run.status == "completed"]
        length = statistics.fmean(completed or [most])
        queue = [max(1, length - len(run.epochs)) for run in _running(reruns)]
        queue += [length] * (len(plan.seeds) - len(reruns))
        # Seeds are few and long, so the last ones leave workers idle, unless other arms fill them.
        workers = [0.0] * plan.resources.concurrency
        for run_epochs in queue:
            workers[workers.index(min(workers))] += run_epochs
        total += rerun_pace * (max(workers) if arm is plan.arms[-1] else statistics.fmean(workers))
    return total


def _running(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.status == "running"]


def _pace(runs: list[Run]) -> float | None:
    seconds = [epoch.seconds for run in runs for epoch in run.epochs]
    return statistics.fmean(seconds) if seconds else None
