"""How long a study's runs still need. The planner, the policy and the ETA share this forecast."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from infotune.search.schedule import cost
from infotune.study.plan import Arm, Plan
from infotune.study.runs import Run, best_on_validation

_SECONDS_TO_START = 8  # for the workers of the first runs
# For the workers to stop, and for each arm to be exported, reported and logged.
_SECONDS_TO_END, _SECONDS_TO_END_AN_ARM = 4, 1.5
_SECONDS_TO_EXPLAIN = 1.5  # a task's worst mistakes
_SCORING_BESIDE_TRAINING = 1 / 3  # of a row
_LATEST_EPOCHS = 4  # that set the pace
_SHORT_EPOCH = 1  # second. A shorter one is mostly overhead, and says little of the machine.
# About what `benchmarks/replay.py` finds, with rungs after a grace and without.
_SHARE_PAST_A_RUNG = {True: 0.8, False: 0.6}
_SPARED_TRIALS = 2  # which have no peers to fall behind


class Forecast:
    """Seconds of wall time, at the pace of the latest epochs or else as the plan timed them.

    `load` is how much other programs slow the driver.
    """

    def __init__(
        self, plan: Plan, runs: Iterable[Run] = (), slots: int | None = None, load: float = 1
    ) -> None:
        self._plan, self._slots, self._load = plan, slots or plan.resources.concurrency, load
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
        slowdown = _mean(sorted(ratios)[-_LATEST_EPOCHS:]) or 1
        paces = {
            arm.key: _mean(latest[arm.key]) or slowdown * (arm.epoch_seconds or 0)
            for arm in plan.arms
        }
        self.is_measured, self._slowest = any(latest.values()), max(paces.values())
        self._paces = {key: pace or self._slowest for key, pace in paces.items()}

    @property
    def has_a_pace(self) -> bool:
        return bool(self._slowest)

    def pace(self, arm: Arm) -> float:
        return self._paces[arm.key]

    def runs(self, trials: int | None = None, seeds: Mapping[str, int] | None = None) -> float:
        """With at most so many `trials` in each search, and so many `seeds` of each arm."""
        seconds = self.search(trials) + self.seeds(seeds, trials)
        return seconds + self._load * _SECONDS_TO_START * (not self.is_measured)

    def search(self, trials: int | None = None) -> float:
        queue, at_once = list[float](), 0
        for arm in self._plan.arms:
            before, begun, pace = len(queue), self._trials(arm), self.pace(arm)
            queue += [pace * run.epochs_left for run in begun if not run.ended]
            for number in range(len(begun), _capped(arm.trials, trials) * arm.searches):
                spared = number < _SPARED_TRIALS * arm.searches
                queue.append(pace * (_mean_epochs(arm) if spared else _epochs_with_pruning(arm)))
            at_once += min(len(queue) - before, arm.trials_at_once * arm.searches)
        return _in_order(queue, min(self._slots, max(1, at_once)))

    def seeds(self, counts: Mapping[str, int] | None = None, trials: int | None = None) -> float:
        """The time of the seeds, and of scoring them and the finalists on the test split."""
        queue, finalists, stop_early = [], 0.0, False
        for arm in self._plan.reported_arms:
            tried, begun = self._trials(arm), self._seeds(arm)
            wanted = _capped(arm.trials, trials) * arm.searches
            searching = len(tried) < wanted or not all(run.ended for run in tried)
            if tried and not searching and not best_on_validation(tried):
                continue
            # While a search goes on, another point may win, whose seeds all begin anew.
            begun = [] if searching else begun
            finalists += 0 if begun else _capped(arm.scored_finalists, trials) * self.scoring(arm)
            whole = [len(run.epochs) for run in tried + begun if run.status == "completed"]
            length, pace = max(whole, default=_mean_epochs(arm)), self._seed_pace(arm)
            done = [len(run.epochs) for run in begun if not run.ended]
            done += [0] * (
                _capped(len(self._plan.seeds), counts[arm.key] if counts else None) - len(begun)
            )
            queue += [pace * max(1, length - each) + self.scoring(arm) for each in done]
            stop_early |= min(map(int, arm.values("patience"))) < arm.most_epochs
        seconds = _in_order(sorted(queue, reverse=True), self._slots)
        if not stop_early and queue:  # seeds of a known length are paused so that they end together
            seconds = min(seconds, max(sum(queue) / self._slots, *queue) + self._slowest / 2)
        return seconds + finalists / self._slots

    def scoring(self, arm: Arm) -> float:
        """The time of scoring one run on the test split, which no objective makes longer."""
        task = self._plan.tasks[arm.task]
        pace = min(self.pace(each) for each in self._plan.arms if each.task == arm.task)
        scored = task.rows["test"] + task.rows["validation"]
        return _SCORING_BESIDE_TRAINING * pace * scored / task.network_rows

    def ending(self) -> float:
        # A slow epoch stands for a large model, which is slow to export too.
        plan, export = self._plan, min(min(self._paces.values()) / 10, 30)
        arms = (self._load * _SECONDS_TO_END_AN_ARM + export) * len(plan.reported_arms)
        ensembles = 2 * export * len(plan.tasks) * plan.ensemble  # to choose each, and to export it
        fits = sum(map(cost.choosing_seconds, plan.tasks.values()))
        return (
            self._load * (_SECONDS_TO_END + fits + _SECONDS_TO_EXPLAIN * len(plan.tasks))
            + arms
            + ensembles
        )

    def _seed_pace(self, arm: Arm) -> float:
        winner = _latest(filter(None, [best_on_validation(self._trials(arm))]))
        return _mean(_latest(self._seeds(arm))) or max(_mean(winner), self.pace(arm))

    def _trials(self, arm: Arm) -> list[Run]:
        return self._runs[arm.key, "trial"]

    def _seeds(self, arm: Arm) -> list[Run]:
        return self._runs[arm.key, "seed"]


def slowed(plan: Plan, times: float) -> Plan:
    paces = (
        {"epoch_seconds": arm.epoch_seconds and times * arm.epoch_seconds} for arm in plan.arms
    )
    arms = [arm.model_copy(update=pace) for arm, pace in zip(plan.arms, paces, strict=True)]
    return plan.model_copy(update={"arms": arms})


def _capped(count: int, most: int | None) -> int:
    return count if most is None else min(count, most)


def _in_order(runs: Sequence[float], slots: int) -> float:
    """Each run starts on the first worker that is free, and keeps it to its end."""
    free_at = [0.0] * slots
    for seconds in runs:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def _latest(runs: Iterable[Run]) -> list[tuple[float, float]]:
    """List when the latest epochs ended, and how long they took."""
    epochs = (epoch for run in runs for epoch in run.epochs)
    timed = ((each.ended_at or 0.0, each.seconds) for each in epochs)
    return heapq.nlargest(_LATEST_EPOCHS, timed)


def _mean(timed: Sequence[tuple[float, float]]) -> float:
    return statistics.fmean(value for _, value in timed) if timed else 0.0


def _mean_epochs(arm: Arm) -> float:
    return statistics.fmean(map(int, arm.values("epochs")))


def _epochs_with_pruning(arm: Arm) -> float:
    most, share = _mean_epochs(arm), _SHARE_PAST_A_RUNG[arm.counts_gain]
    stops = [0, *(rung for rung in arm.rungs if 1 <= rung < most), most]
    return sum((stops[n + 1] - stops[n]) * share**n for n in range(len(stops) - 1))
