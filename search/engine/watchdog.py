"""End the runs that hang."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.engine.executor import Executor
from infotune.search.schedule.budget import TimeBudget
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.runs import Run

_SECONDS_BETWEEN_LOOKS = 2
# A longer gap between two looks means that this process, or the whole machine, was suspended.
_LONGEST_GAP = 5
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


class Watchdog:
    """`pause_seconds` is about what it costs to save a run, and to restore it."""

    def __init__(
        self,
        study: Study,
        dispatcher: Dispatcher[Any],
        executor: Executor,
        budget: TimeBudget,
        pause_seconds: float,
    ) -> None:
        self._study, self._dispatcher, self._executor = study, dispatcher, executor
        self._budget, self._pause_seconds = budget, pause_seconds
        self._looked = budget.clock.now()
        self._watched: dict[str, _Watched] = {}

    def tick(self) -> None:
        if (gap := self._budget.clock.now() - self._looked) < _SECONDS_BETWEEN_LOOKS:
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
            if watched.silence > _IN_A_HURRY.seconds and watched.silence > self._patience(run):
                reason = f"it hung, and was ended after {watched.silence:.0f} s without progress"
                self._dispatcher.give_up(trial_id, reason)
                self._executor.kill(trial_id)

    def _patience(self, run: Run) -> float:
        usual = self._usual_epoch(run)
        if isinstance(run, AnalysisRun) and not run.trains:
            return max(_USUALLY.given(usual), _SECONDS_FOR_AN_INSPECTION)
        return self._budget.patience(_IN_A_HURRY.given(usual), _USUALLY.given(usual))

    def _usual_epoch(self, run: Run) -> float | None:
        """Return the seconds of the arm's slowest epoch so far, or else of a planned one."""
        [arm] = [arm for arm in self._study.plan.arms if arm.key == f"{run.task}/{run.objective}"]
        seconds = [epoch.seconds for peer in self._peers(run) for epoch in peer.epochs]
        usual = max(seconds, default=arm.epoch_seconds)
        return None if usual is None else usual + self._pause_seconds

    def _peers(self, run: Run) -> list[Run]:
        place = (run.task, run.objective)
        return [peer for peer in self._study.runs.values() if (peer.task, peer.objective) == place]
