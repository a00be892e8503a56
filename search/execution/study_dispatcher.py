"""Which of a study's trials and seeds gets the next free worker."""

from typing import Any, Protocol

from numpy.typing import NDArray

from infotune.search.algorithms.arm_search import Course
from infotune.search.execution.dispatcher import Listener, Tickets
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run
from infotune.trainables.job import Step


class JobSource(Protocol):
    def job(self, arm: Arm, run: Run, save_memory: bool) -> Any: ...

    def score_test(self, run: Run, outputs: NDArray) -> None: ...


class Dispatcher(Tickets[Run]):
    def __init__(self, study: Study, jobs: JobSource, listener: Listener) -> None:
        super().__init__(study, listener, study.plan.resources.concurrency)
        self._jobs, self._courses = jobs, courses_of(study)
        self._by_arm = {(c.arm.task, c.arm.objective): c for c in self._courses}

    @property
    def searching(self) -> bool:
        return any(course.searching for course in self._courses)

    @property
    def finished(self) -> bool:
        return not self._running and all(course.exhausted for course in self._courses)

    def end_search(self) -> None:
        for course in self._courses:
            course.end_search()
        self._study.update_plan(arms=[course.arm for course in self._courses])

    def _job(self, run: Run, save_memory: bool) -> Any:
        return self._jobs.job(self._course_of(run).arm, run, save_memory)

    def _take_in(self, run: Run, step: Step) -> None:
        if step.test_outputs is not None:
            self._jobs.score_test(run, step.test_outputs)
        if step.epoch is None:
            self._course_of(run).fail(run, step.failure)
        else:
            self._course_of(run).record(run, step.epoch, step.finished)

    def _put_back(self, run: Run) -> None:
        self._course_of(run).put_back(run)

    def _next(self) -> Run | None:
        # Arms take turns, so that a time limit cuts all alike. Seeds fill what trials leave free.
        for course in sorted(self._courses, key=lambda course: len(course.trials)):
            if run := course.next_trial():
                return run
        if (urgent := self._most_urgent()) and (run := urgent.longest_seed()):
            return run
        for course in self._courses:
            for outdated in course.drop_outdated():
                self._study.supersede(outdated)
                self._listener.superseded(outdated)
            if run := course.next_seed():
                return run
        return None

    def _most_urgent(self) -> Course | None:
        """The one with a waiting seed that would end last, alone, unless it started now.

        So five seeds on two workers take the time of two and a half, and not of three.
        """
        if self.searching:
            return None
        waiting = {course: course.epochs_waiting() for course in self._courses}
        left = sum(run.epochs_left for run in self._running.values())
        left += sum(map(sum, waiting.values()))
        course = max(waiting, key=lambda course: max(waiting[course], default=0))
        return course if waiting[course] and max(waiting[course]) * self.slots >= left else None

    def _should_make_way(self, run: Run) -> bool:
        """A checkpoint restores a run exactly, so this changes no result."""
        if len(self._running) < self.slots or not (urgent := self._most_urgent()):
            return False
        # A change of places costs a restore, which one epoch's lead would not repay.
        return max(urgent.epochs_waiting()) > run.epochs_left + 1

    def _course_of(self, run: Run) -> Course:
        return self._by_arm[run.task, run.objective]


def courses_of(study: Study) -> list[Course]:
    plan = study.plan
    return [
        Course(
            arm,
            plan.search_seed,
            plan.seeds,
            study.runs_of(arm, "trial") + study.runs_of(arm, "seed"),
        )
        for arm in plan.arms
    ]
