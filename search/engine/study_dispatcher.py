"""Decide which of a study's trials, finalists and seeds gets the next free worker."""

from typing import Any, Protocol

from numpy.typing import NDArray

from infotune.messages import user_log
from infotune.scoring.decision import DecisionRule
from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.algorithms.decision import Decision
from infotune.search.engine.dispatcher import Callback, Dispatcher
from infotune.search.engine.finalists import Finalists
from infotune.search.schedule.budget import Load, TimeBudget
from infotune.search.schedule.policy import next_work
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Finalist, Run
from infotune.trainables.worker.job import EpochResult


class JobSource(Protocol):
    def job(self, arm: Arm, run: Run, save_memory: bool) -> Any: ...

    def score_test(self, run: Run, outputs: dict[str, NDArray], rule: DecisionRule) -> None: ...


class StudyDispatcher(Dispatcher[Run]):
    """`pause_seconds` is about what it costs to save a run, and to restore it."""

    def __init__(
        self,
        study: Study,
        jobs: JobSource,
        callback: Callback,
        budget: TimeBudget,
        pause_seconds: float = 0,
    ) -> None:
        super().__init__(study, callback, study.plan.resources)
        self._pause_seconds, self._budget, self._load = pause_seconds, budget, Load(budget.clock)
        self._trials_allowed: int | None = None  # in each search, so far
        self._asked_at: object = None
        self._jobs, self._arm_searches = jobs, arm_searches_of(study)
        self._by_arm = {(c.arm.task, c.arm.objective, c.number): c for c in self._arm_searches}
        self._finalists = Finalists(study, lambda trial: callback.weights_not_needed(trial))

    @property
    def searching(self) -> bool:
        return any(arm_search.searching for arm_search in self._arm_searches)

    @property
    def finished(self) -> bool:
        return not self._running and all(
            each.exhausted and not self._finalists.waiting(each.arm) for each in self._arm_searches
        )

    @property
    def wanted_slots(self) -> int:
        return max(len(self._running), sum(each.wanted_slots for each in self._arm_searches))

    def _keep_in_time(self) -> None:
        """Ask the policy again whenever a run or the number of workers has changed."""
        study, slots = self._study, self.slots + self.coming_slots
        if not self._budget.is_limited or self._asked_at == (study.saves, slots):
            return
        self._asked_at = study.saves, slots
        work = next_work(study.plan, study.runs.values(), self._budget.left(), slots, self._load())
        self._trials_allowed = work.trials
        for each in self._arm_searches:
            each.allow_seeds(work.seeds[each.arm.key])
            if work.ends_search and len(each.trials) < each.arm.trials:
                each.end_search(work.trials)
        if (arms := [*{e.arm.key: e.arm for e in self._arm_searches}.values()]) != study.plan.arms:
            study.update_plan(arms=arms)
            user_log.info("the time limit ends the search here, so that the seeds can finish.")

    def _job(self, run: Run, save_memory: bool) -> Any:
        return self._jobs.job(self._arm_search_of(run).arm, run, save_memory)

    def _decide(self, run: Run, result: EpochResult) -> Decision:
        return self._arm_search_of(run).decide(run, result.finished)

    def _wants_weights(self, run: Run) -> bool:
        is_trial = run.stage == "trial" and not isinstance(run, Finalist)
        return is_trial and self._finalists.wants_weights(self._arm_search_of(run).arm, run)

    def _saved(self, trial_id: str, result: EpochResult) -> None:
        trial = self._running[trial_id]
        super()._saved(trial_id, result)
        self._finalists.saved(self._arm_search_of(trial).arm, trial)

    def _record(self, run: Run) -> None:
        if not isinstance(run, Finalist):
            super()._record(run)
        elif run.status == "failed":
            user_log.warning(f"{run.key} failed: {run.reason}")
        else:
            self._finalists.record(run)

    def _observe(self, run: Run, result: EpochResult) -> None:
        if result.outputs:
            self._jobs.score_test(run, result.outputs, result.rule)
        if not isinstance(run, Finalist):
            self._arm_search_of(run).observe(run)

    def _requeue(self, run: Run) -> None:
        if isinstance(run, Finalist):
            self._finalists.requeue(run)
        else:
            self._arm_search_of(run).requeue(run)

    def _next(self) -> Run | None:
        # Arms take turns, so that a time limit cuts all alike. Seeds fill what trials leave free.
        self._keep_in_time()
        for arm_search in sorted(self._arm_searches, key=lambda each: len(each.trials)):
            if run := arm_search.next_trial(self._trials_allowed):
                return run
        saving = [self._running[trial_id].key for trial_id in self._saving]
        for arm_search in self._arm_searches:
            if not arm_search.searching and (run := self._finalists.next(arm_search.arm, saving)):
                return run
        if (urgent := self._most_urgent()) and (run := urgent.longest_seed()):
            return run
        for arm_search in sorted(self._arm_searches, key=lambda each: len(each.reruns)):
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
        seeds = (run for run in self._running.values() if run.stage == "seed")
        left = sum(run.epochs_left for run in seeds)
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
        return self._by_arm[run.task, run.objective, self._search_of(run)]

    def _search_of(self, run: Run) -> int:
        several = (run.task, run.objective, 1) in self._by_arm
        return run.seed if several and run.stage == "seed" else run.search


def arm_searches_of(study: Study) -> list[ArmSearch]:
    plan = study.plan
    searches: dict[str, list[ArmSearch]] = {}
    for arm in plan.arms:
        own = searches[arm.key] = []
        trials, reruns = study.runs_of(arm, "trial"), study.runs_of(arm, "seed")
        for number in range(arm.searches):
            seeds = [s for s in plan.seeds_of(arm) if arm.searches == 1 or s == number]
            earlier = [run for run in trials if run.search == number]
            earlier += [run for run in reruns if run.seed in seeds]
            own.append(ArmSearch(arm, plan.search_seed, seeds, earlier, own))
    return [search for arm in plan.arms for search in searches[arm.key]]


def has_runs_left(study: Study) -> bool:
    return any(map(study.unscored_best_trials, study.plan.arms)) or has_training_left(study)


def has_training_left(study: Study) -> bool:
    return not all(arm_search.exhausted for arm_search in arm_searches_of(study))
