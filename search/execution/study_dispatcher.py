"""Decide which of a study's trials and seeds gets the next free worker."""

from typing import Any, Protocol

from numpy.typing import NDArray

from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.algorithms.decision import Decision
from infotune.search.execution.dispatcher import Callback, Dispatcher
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run
from infotune.trainables.job import EpochResult


class JobSource(Protocol):
    def job(self, arm: Arm, run: Run, save_memory: bool) -> Any: ...

    def score_test(self, run: Run, outputs: NDArray) -> None: ...


class StudyDispatcher(Dispatcher[Run]):
    """`pause_seconds` is about what it costs to save a run, and to restore it."""

    def __init__(
        self, study: Study, jobs: JobSource, callback: Callback, pause_seconds: float = 0
    ) -> None:
        super().__init__(study, callback, study.plan.resources)
        self._pause_seconds = pause_seconds
        self._jobs, self._arm_searches = jobs, arm_searches_of(study)
        self._by_arm = {(c.arm.task, c.arm.objective): c for c in self._arm_searches}

    @property
    def searching(self) -> bool:
        return any(arm_search.searching for arm_search in self._arm_searches)

    @property
    def finished(self) -> bool:
        return not self._running and all(arm_search.exhausted for arm_search in self._arm_searches)

    def end_search(self) -> None:
        for arm_search in self._arm_searches:
            arm_search.end_search()
        self._study.update_plan(arms=[arm_search.arm for arm_search in self._arm_searches])

    def _job(self, run: Run, save_memory: bool) -> Any:
        return self._jobs.job(self._arm_search_of(run).arm, run, save_memory)

    def _decide(self, run: Run, result: EpochResult) -> Decision:
        return self._arm_search_of(run).decide(run, result.finished)

    def _observe(self, run: Run, result: EpochResult) -> None:
        if result.test_outputs is not None:
            self._jobs.score_test(run, result.test_outputs)
        self._arm_search_of(run).observe(run)

    def _requeue(self, run: Run) -> None:
        self._arm_search_of(run).requeue(run)

    def _next(self) -> Run | None:
        # Arms take turns, so that a time limit cuts all alike. Seeds fill what trials leave free.
        # An arm that borrows from `ce` gets a worker once all of `ce`'s trials have begun.
        for arm_search in sorted(
            self._arm_searches, key=lambda each: (bool(each.arm.borrowed), len(each.trials))
        ):
            if run := arm_search.next_trial():
                return run
        if (urgent := self._most_urgent()) and (run := urgent.longest_seed()):
            return run
        for arm_search in self._arm_searches:
            for outdated in arm_search.drop_outdated():
                self._study.supersede(outdated)
                self._callback.superseded(outdated)
            if run := arm_search.next_seed():
                return run
        return None

    def _most_urgent(self) -> ArmSearch | None:
        """Find the arm with a waiting seed that would finish last unless it started now.

        Starting it lets five seeds on two workers take the time of two and a half, and not of
        three.
        """
        if self.searching:
            return None
        waiting = {arm_search: arm_search.epochs_waiting() for arm_search in self._arm_searches}
        left = sum(run.epochs_left for run in self._running.values())
        left += sum(map(sum, waiting.values()))
        arm_search = max(waiting, key=lambda arm_search: max(waiting[arm_search], default=0))
        return (
            arm_search
            if waiting[arm_search] and max(waiting[arm_search]) * self.slots >= left
            else None
        )

    def _should_preempt(self, run: Run) -> bool:
        """Return whether to pause this run, so that the remaining seeds finish together.

        A checkpoint restores a run exactly, so a pause changes no result.
        """
        if len(self._running) < self.slots or not (urgent := self._most_urgent()):
            return False
        # Resuming a paused run takes time, so a gain of one epoch is not worth it.
        gain = max(urgent.epochs_waiting()) - run.epochs_left
        return gain > 1 and gain * run.epochs[-1].seconds > self._pause_seconds

    def _arm_search_of(self, run: Run) -> ArmSearch:
        return self._by_arm[run.task, run.objective]


def arm_searches_of(study: Study) -> list[ArmSearch]:
    plan = study.plan
    searches: dict[str, ArmSearch] = {}
    for arm in sorted(plan.arms, key=lambda arm: bool(arm.borrowed)):
        earlier = study.runs_of(arm, "trial") + study.runs_of(arm, "seed")
        lender = searches[lending.key] if (lending := plan.lender_of(arm)) else None
        searches[arm.key] = ArmSearch(arm, plan.search_seed, plan.seeds_of(arm), earlier, lender)
    return [searches[arm.key] for arm in plan.arms]
