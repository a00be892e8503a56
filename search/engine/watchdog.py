"""End the runs that hang, and the trials that would carry a study past its time limit."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.engine.executor import Executor
from infotune.search.request import RunOptions
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.runs import Run

_SECONDS_BETWEEN_LOOKS = 2
# A longer gap between two looks means that this process, or the whole machine, was suspended.
_LONGEST_GAP = 5
_SHARE_OF_LIMIT = 0.1
_SECONDS_FOR_AN_INSPECTION = 3600  # parts of one have no batches


@dataclass(frozen=True)
class _Patience:
    """How long a run may go without finishing a batch."""

    seconds: float
    epochs: float  # usual ones, on top of the seconds
    without_a_usual_epoch: float

    def given(self, usual: float | None) -> float:
        return self.without_a_usual_epoch if usual is None else self.seconds + self.epochs * usual


_USUALLY = _Patience(120, 10, 600)
_IN_A_HURRY = _Patience(20, 2, 60)


@dataclass
class _Watched:
    heartbeat: object = None
    epochs: int = 0
    silence: float = 0  # seconds
    overtime: float = 0  # seconds since the search ran out of time


class Watchdog:
    """`pause_seconds` is about what it costs to save a run, and to restore it."""

    def __init__(
        self,
        study: Study,
        dispatcher: Dispatcher[Any],
        executor: Executor,
        options: RunOptions,
        pause_seconds: float,
    ) -> None:
        self._study, self._dispatcher, self._executor = study, dispatcher, executor
        self._options, self._pause_seconds = options, pause_seconds
        self._looked = options.clock.now()
        self._watched: dict[str, _Watched] = {}

    def tick(self, is_out_of_time: bool) -> None:
        if (gap := self._options.clock.now() - self._looked) < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked += gap
        earlier, self._watched = defaultdict(_Watched, self._watched), {}
        for trial_id, heartbeat in self._executor.heartbeats().items():
            if (run := self._dispatcher.run_of(trial_id)) is None:
                continue
            self._watched[trial_id] = watched = earlier[trial_id]
            is_silent = (watched.heartbeat, watched.epochs) == (heartbeat, len(run.epochs))
            watched.heartbeat, watched.epochs = heartbeat, len(run.epochs)
            watched.silence = watched.silence + min(gap, _LONGEST_GAP) if is_silent else 0
            watched.overtime += min(gap, _LONGEST_GAP) * is_out_of_time
            if max(watched.silence, watched.overtime) > _IN_A_HURRY.seconds:
                self._end_if_overdue(trial_id, run, watched)

    def _end_if_overdue(self, trial_id: str, run: Run, watched: _Watched) -> None:
        usual = self._usual_epoch(run)
        if watched.silence > self._patience(run, usual, in_a_hurry=bool(watched.overtime)):
            reason = f"it hung, and was ended after {watched.silence:.0f} s without progress"
            self._dispatcher.give_up(trial_id, reason)
        elif watched.overtime > _IN_A_HURRY.given(usual) and self._can_be_spared(run):
            reason = "" if run.epochs else "the time limit ended it before its first epoch"
            self._dispatcher.give_up(trial_id, reason)
        else:
            return
        self._executor.kill(trial_id)

    def _patience(self, run: Run, usual: float | None, in_a_hurry: bool) -> float:
        least, most = _IN_A_HURRY.given(usual), _USUALLY.given(usual)
        if isinstance(run, AnalysisRun) and not run.trains:
            return max(most, _SECONDS_FOR_AN_INSPECTION)
        if in_a_hurry:
            return least
        limit = self._options.time_limit
        return min(max(least, _SHARE_OF_LIMIT * limit), most) if limit else most

    def _usual_epoch(self, run: Run) -> float | None:
        """Return the seconds of the arm's slowest epoch so far, or else of a planned one."""
        [arm] = [arm for arm in self._study.plan.arms if arm.key == f"{run.task}/{run.objective}"]
        seconds = [epoch.seconds for peer in self._peers(run) for epoch in peer.epochs]
        usual = max(seconds, default=arm.epoch_seconds)
        return None if usual is None else usual + self._pause_seconds

    def _can_be_spared(self, run: Run) -> bool:
        """Return whether this is a trial without which its search still has a winner."""
        is_trial = run.stage == "trial" and self._study.runs.get(run.key) is run
        others = (peer for peer in self._peers(run) if peer.search == run.search)
        return is_trial and not run.ended and any(peer.merit is not None for peer in others)

    def _peers(self, run: Run) -> list[Run]:
        place = (run.task, run.objective)
        return [peer for peer in self._study.runs.values() if (peer.task, peer.objective) == place]
