"""Estimate the time that a running study still needs."""

import statistics
from collections.abc import Iterable

from infotune.search.plan.makespan import seconds_in_order, seconds_shared
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.runs import Run, best_on_validation

# For workers to start and stop, and for each arm to be exported, reported and logged.
_SECONDS_TO_END = 10
_SECONDS_TO_END_AN_ARM = 3
_SCORING_BESIDE_TRAINING = 1 / 3  # of a row


def seconds_after_search(study: Study, slots: int, margin: float) -> float:
    """Estimate the time for one more epoch, the finalists, the seeds and the report.

    The time of the training is multiplied by `margin`.
    """
    plan = study.plan
    slowest = max((_pace([run]) or 0.0 for run in study.runs.values()), default=0.0)
    queue, scoring, stop_early = [], 0.0, False
    for arm in plan.reported_arms:
        trials = study.runs_of(arm, "trial")
        contenders = [*filter(None, [best_on_validation(trials)]), *_running(trials)]
        pace = max((_pace([run]) or 0.0 for run in contenders), default=0.0)
        pace = pace or arm.epoch_seconds or slowest
        if arm.borrowed:  # each search still needs a trial
            queue += [pace * arm.most_epochs] * (arm.searches - len({t.search for t in trials}))
        rows = plan.tasks[arm.task].rows
        test_share = rows["test"] / sum(rows.values())
        scoring += arm.scored_finalists * pace * test_share * _SCORING_BESIDE_TRAINING
        lengths = [len(run.epochs) for run in trials if run.status == "completed"]
        # Seeds that have run count too, unless the search has ended: another point may win.
        searching = len(trials) < arm.all_trials or _running(trials)
        done = 0 if searching else sum(run.ended for run in study.runs_of(arm, "seed"))
        queue += [pace * max(lengths or [arm.most_epochs])] * (len(plan.seeds) - done)
        stop_early |= min(map(int, arm.values("patience"))) < arm.most_epochs
    seeds = seconds_in_order(sorted(queue, reverse=True), slots)
    if not stop_early:  # seeds of a known length are paused so that they finish together
        seeds = min(seeds, seconds_shared(queue, slots) + slowest / 2)
    # A slow epoch stands for a large model, which is slow to export too.
    ending = _SECONDS_TO_END + (_SECONDS_TO_END_AN_ARM + min(slowest / 4, 30)) * len(
        plan.reported_arms
    )
    return margin * (slowest + seeds + scoring / slots) + ending


def seconds_left(study: Study) -> float | None:
    """Estimate it from the epochs so far. Returns None before the first has ended."""
    plan = study.plan
    if not (overall := _pace(list(study.runs.values()))):
        return None
    total = 0.0
    for arm in plan.arms:
        trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
        most, pace = arm.most_epochs, _pace(trials) or arm.epoch_seconds or overall
        winner = best_on_validation(trials)
        if trials and not winner and len(trials) == arm.all_trials and not _running(trials):
            continue
        ended = [len(run.epochs) for run in trials if run.status in ("completed", "pruned")]
        epochs = (arm.all_trials - len(trials)) * statistics.fmean(ended or [most])
        epochs += sum(most - len(run.epochs) for run in _running(trials))
        total += epochs * pace / plan.resources.concurrency

        rerun_pace = _pace(reruns) or _pace([winner] if winner else []) or pace
        completed = [len(run.epochs) for run in reruns + trials if run.status == "completed"]
        length = statistics.fmean(completed or [most])
        queue = [max(1, length - len(run.epochs)) for run in _running(reruns)]
        queue += [length] * (len(plan.seeds_of(arm)) - len(reruns))
        # Seeds share the workers evenly, but none can use two.
        longest = max(queue, default=0) if arm is plan.arms[-1] else 0
        total += rerun_pace * max(longest, sum(queue) / plan.resources.concurrency)
    return total


def seconds_left_of(study: Study, analysis_runs: Iterable[AnalysisRun]) -> float:
    """Estimate the device time left for an analysis, if each run goes as its seed did."""
    total = 0.0
    for run in analysis_runs:
        if not run.ended:
            seed = study.runs[run.seed_key]
            total += run.share_of_rows * seed.seconds * max(0, 1 - _done(run, seed))
    return total


def _done(run: AnalysisRun, seed: Run) -> float:
    return len(run.epochs) / len(seed.epochs)


def _running(runs: list[Run]) -> list[Run]:
    return [run for run in runs if not run.ended]


def _pace(runs: list[Run]) -> float | None:
    seconds = [epoch.seconds for run in runs for epoch in run.epochs]
    return statistics.fmean(seconds) if seconds else None
