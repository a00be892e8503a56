"""How long a study still needs. The planner, the dispatcher and the ETA share this forecast."""

import heapq
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.plan import Arm, Plan
from infotune.study.runs import Run, best_on_validation

FEWEST_SEEDS = 2  # that show a spread
# For the workers to stop, and for each arm to be exported, reported and logged.
_SECONDS_TO_END, _SECONDS_TO_END_AN_ARM = 8, 3
_SCORING_BESIDE_TRAINING = 1 / 3  # of a row
_LATEST_EPOCHS = 4  # that set the pace
_SHORT_EPOCH = 1  # second. A shorter one is mostly overhead, and says little of the machine.
# About what `benchmarks/replay.py` finds, with rungs after a grace and without.
_SHARE_PAST_A_RUNG = {True: 0.8, False: 0.6}
_SPARED_TRIALS = 2  # which have no peers to fall behind


class Forecast:
    """Seconds of wall time, at the pace of the latest epochs or else as the plan timed them."""

    def __init__(self, plan: Plan, runs: Iterable[Run] = (), slots: int | None = None) -> None:
        self._plan, self._slots = plan, slots or plan.resources.concurrency
        self._runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in runs:
            self._runs[f"{run.task}/{run.objective}", run.stage].append(run)
        latest = {arm.key: _latest(self._trials(arm) + self._seeds(arm)) for arm in plan.arms}
        ratios = [
            (ended, (seconds + _SHORT_EPOCH) / (arm.epoch_seconds + _SHORT_EPOCH))
            for arm in plan.arms
            for ended, seconds in latest[arm.key]
            if arm.epoch_seconds
        ]
        self._slowdown = max(1.0, _mean(sorted(ratios)[-_LATEST_EPOCHS:]))
        paces = {
            arm.key: _mean(latest[arm.key]) or self._slowdown * (arm.epoch_seconds or 0)
            for arm in plan.arms
        }
        self._slowest = max(paces.values())
        self._paces = {key: pace or self._slowest for key, pace in paces.items()}

    @property
    def has_a_pace(self) -> bool:
        return bool(self._slowest)

    def total(
        self, trials: int | None = None, seeds: int | None = None, margin: float = 1
    ) -> float:
        """With at most so many `trials` in each search, and so many `seeds`."""
        return margin * (self.search(trials) + self.seeds(seeds)) + self.ending()

    def least(self, seeds: int = FEWEST_SEEDS) -> float:
        """With one trial, and runs of one epoch."""
        return self.search(1, epochs=1) + self.seeds(seeds, epochs=1) + self.ending()

    def search(self, trials: int | None = None, epochs: int | None = None) -> float:
        queue, at_once = list[float](), 0
        for arm in self._plan.arms:
            before = len(queue)
            begun, pace = self._trials(arm), self._paces[arm.key]
            queue += [pace * (epochs or run.epochs_left) for run in begun if not run.ended]
            wanted = min(trials or arm.trials, arm.trials) * arm.searches
            pruned = _epochs_with_pruning(arm)
            for number in range(len(begun), wanted):
                spared = number < _SPARED_TRIALS * arm.searches
                queue.append(pace * (epochs or (_mean_epochs(arm) if spared else pruned)))
            at_once += min(len(queue) - before, arm.trials_at_once * arm.searches)
        return _in_order(queue, min(self._slots, max(1, at_once)))

    def seeds(self, count: int | None = None, epochs: int | None = None) -> float:
        """The time of the seeds, and of scoring them and the finalists on the test split."""
        queue, finalists, stop_early = [], 0.0, False
        for arm in self._plan.reported_arms:
            trials, begun = self._trials(arm), self._seeds(arm)
            searching = len(trials) < arm.all_trials or not all(run.ended for run in trials)
            if trials and not searching and not best_on_validation(trials):
                continue
            # While a search goes on, another point may win, whose seeds all begin anew.
            begun = [] if searching else begun
            finalists += 0 if begun else arm.scored_finalists * self.scoring(arm)
            whole = [len(run.epochs) for run in trials + begun if _ran_its_course(run)]
            length, pace = epochs or max(whole, default=_mean_epochs(arm)), self._seed_pace(arm)
            done = [len(run.epochs) for run in begun if not run.ended]
            done += [0] * (len(self._plan.seeds[:count]) - len(begun))
            queue += [pace * max(1, length - each) + self.scoring(arm) for each in done]
            stop_early |= min(map(int, arm.values("patience"))) < arm.most_epochs
        seconds = _in_order(sorted(queue, reverse=True), self._slots)
        if not stop_early and queue:  # seeds of a known length are paused so that they end together
            seconds = min(seconds, max(sum(queue) / self._slots, *queue) + self._slowest / 2)
        return seconds + finalists / self._slots

    def training(self, arm: Arm, run: Run) -> float:
        """The time of the epochs that one run has left."""
        pace = self._seed_pace(arm) if run.stage == "seed" else self._paces[arm.key]
        return pace * run.epochs_left

    def scoring(self, arm: Arm) -> float:
        """The time of scoring one run on the test split, which no objective makes longer."""
        rows = self._plan.tasks[arm.task].rows
        pace = min(self._paces[each.key] for each in self._plan.arms if each.task == arm.task)
        return _SCORING_BESIDE_TRAINING * pace * (rows["test"] + rows["validation"]) / rows["train"]

    def ending(self) -> float:
        # A slow epoch stands for a large model, which is slow to export too.
        export, plan = min(self._slowest / 10, 30), self._plan
        arms = (self._slowdown * _SECONDS_TO_END_AN_ARM + export) * len(plan.reported_arms)
        ensembles = 2 * export * len(plan.tasks) * plan.ensemble  # to choose each, and to export it
        return self._slowdown * _SECONDS_TO_END + arms + ensembles

    def _seed_pace(self, arm: Arm) -> float:
        winner = _latest(filter(None, [best_on_validation(self._trials(arm))]))
        return _mean(_latest(self._seeds(arm))) or max(_mean(winner), self._paces[arm.key])

    def _trials(self, arm: Arm) -> list[Run]:
        return self._runs[arm.key, "trial"]

    def _seeds(self, arm: Arm) -> list[Run]:
        return self._runs[arm.key, "seed"]


def seconds_left(study: Study) -> float | None:
    """Give the ETA, which never exceeds the time limit. It is None until a pace is known."""
    forecast, ends_by = Forecast(study.plan, list(study.runs.values())), study.manifest.ends_by
    if not forecast.has_a_pace:
        return None
    left = forecast.total() - forecast.ending() / 2  # half of that reserve is a margin
    return min(left, max(0.0, ends_by - time.time())) if ends_by else left


def seconds_left_of(study: Study, analysis_runs: Iterable[AnalysisRun]) -> float:
    """Estimate the device time left for an analysis, if each run goes as its seed did."""
    total = 0.0
    for run in analysis_runs:
        if not run.ended:
            seed = study.runs[run.seed_key]
            share_left = max(0, 1 - len(run.epochs) / len(seed.epochs))
            total += run.share_of_rows * seed.seconds * share_left
    return total


def _in_order(runs: Sequence[float], slots: int) -> float:
    """Each run starts on the first worker that is free, and keeps it to its end."""
    free_at = [0.0] * slots
    for seconds in runs:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def _ran_its_course(run: Run) -> bool:
    return run.status == "completed" and not run.reason


def _latest(runs: Iterable[Run]) -> list[tuple[float, float]]:
    """List when the latest epochs ended, and how long they took, or would have if whole."""
    epochs = (epoch for run in runs for epoch in run.epochs)
    timed = ((each.ended_at or 0.0, each.seconds + each.spared_seconds) for each in epochs)
    return heapq.nlargest(_LATEST_EPOCHS, timed)


def _mean(timed: Sequence[tuple[float, float]]) -> float:
    return statistics.fmean(value for _, value in timed) if timed else 0.0


def _mean_epochs(arm: Arm) -> float:
    return statistics.fmean(map(int, arm.values("epochs")))


def _epochs_with_pruning(arm: Arm) -> float:
    most, share = _mean_epochs(arm), _SHARE_PAST_A_RUNG[arm.counts_gain]
    stops = [0, *(rung for rung in arm.rungs if rung < most), most]
    return sum((stops[n + 1] - stops[n]) * share**n for n in range(len(stops) - 1))
