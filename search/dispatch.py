"""Hand the arms' runs to workers as jobs, and put what comes back on the record."""

from collections import Counter
from typing import Any, Protocol

from numpy.typing import NDArray

from infotune.errors import StudyFailedError
from infotune.search.course import Course
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run
from infotune.trainables.job import Step

# Deaths of a run's worker, on a node that lives on, with no epoch between them.
_DEATHS_BEFORE_SAVING_MEMORY = 2
_MOST_DEATHS = 3
_DIED = (
    f"its worker died {_MOST_DEATHS} times in a row, perhaps for lack of memory, even with "
    "activation checkpointing. Try a lower --concurrency, or --set a lower max_tokens"
)


class JobSource(Protocol):
    def job(self, arm: Arm, run: Run, save_memory: bool) -> Any: ...

    def score_test(self, run: Run, outputs: NDArray) -> None: ...


class Listener(Protocol):
    def changed(self, run: Run) -> None: ...

    def superseded(self, run: Run) -> None: ...

    def warn(self, message: str) -> None: ...


class Dispatcher:
    """A ticket stands for one stay of a run on a worker. At most `slots` are out at once."""

    def __init__(self, study: Study, jobs: JobSource, listener: Listener) -> None:
        self._study, self._jobs, self._listener = study, jobs, listener
        self._courses = courses_of(study)
        self._running: dict[str, tuple[Course, Run]] = {}
        self._deaths: Counter[str] = Counter()
        self._short_of_memory: set[str] = set()
        self.slots = study.plan.resources.concurrency

    @property
    def searching(self) -> bool:
        return any(course.searching for course in self._courses)

    @property
    def finished(self) -> bool:
        return not self._running and all(course.exhausted for course in self._courses)

    def start(self, ticket: str) -> Any:
        """The next job, if a worker is free. Asked no sooner, so that TPE knows all it can."""
        if len(self._running) >= self.slots or not (found := self._next()):
            return None
        self._running[ticket] = course, run = found
        self._changed(ticket)
        return self._jobs.job(course.arm, run, run.key in self._short_of_memory)

    def report(self, ticket: str, step: Step) -> bool:
        """Take in an epoch, and say whether the run goes on."""
        course, run = self._running[ticket]
        if step.obstacle:
            raise StudyFailedError(f"{step.obstacle}.")
        for warning in step.warnings:
            self._listener.warn(f"{run.key} {warning}.")
        if step.node and step.node not in run.nodes:
            run.nodes.append(step.node)
        if step.test_outputs is not None:
            self._jobs.score_test(run, step.test_outputs)
        if step.epoch is None:
            course.fail(run, step.failure)
        else:
            course.record(run, step.epoch, step.finished)
        self._deaths.pop(run.key, None)
        self._changed(ticket)
        if not run.ended and self._should_make_way(course, run):
            del self._running[ticket]
            course.put_back(run)
        return ticket in self._running

    def crashed(self, ticket: str, reason: str) -> None:
        if ticket in self._running:  # a worker may also fail just after its run has ended
            self.report(ticket, Step(failure=reason))

    def lost(self, ticket: str, with_its_node: bool) -> None:
        """The worker is gone, so the run waits for another, and goes on from its checkpoint."""
        if ticket not in self._running:
            return
        course, run = self._running[ticket]
        self._deaths[run.key] += not with_its_node
        if self._deaths[run.key] >= _MOST_DEATHS:
            self.crashed(ticket, _DIED)
            return
        if self._deaths[run.key] >= _DEATHS_BEFORE_SAVING_MEMORY:
            self._short_of_memory.add(run.key)
        del self._running[ticket]
        course.put_back(run)
        what = "node" if with_its_node else "worker"
        self._listener.warn(
            f"{run.key} lost its {what}, and goes on after epoch {len(run.epochs)}."
        )

    def lost_all(self) -> None:
        for ticket in list(self._running):
            self.lost(ticket, with_its_node=False)

    def end_search(self) -> None:
        for course in self._courses:
            course.end_search()
        self._study.update_plan(arms=[course.arm for course in self._courses])

    def _next(self) -> tuple[Course, Run] | None:
        # Arms take turns, so that a time limit cuts all alike. Seeds fill what trials leave free.
        for course in sorted(self._courses, key=lambda course: len(course.trials)):
            if run := course.next_trial():
                return course, run
        if (urgent := self._most_urgent()) and (run := urgent.longest_seed()):
            return urgent, run
        for course in self._courses:
            for outdated in course.drop_outdated():
                self._study.supersede(outdated)
                self._listener.superseded(outdated)
            if run := course.next_seed():
                return course, run
        return None

    def _most_urgent(self) -> Course | None:
        """The one with a waiting seed that would end last, alone, unless it started now.

        So five seeds on two workers take the time of two and a half, and not of three.
        """
        if self.searching:
            return None
        waiting = {course: course.epochs_waiting() for course in self._courses}
        left = sum(course.epochs_left(run) for course, run in self._running.values())
        left += sum(map(sum, waiting.values()))
        course = max(waiting, key=lambda course: max(waiting[course], default=0))
        return course if waiting[course] and max(waiting[course]) * self.slots >= left else None

    def _should_make_way(self, course: Course, run: Run) -> bool:
        """A checkpoint restores a run exactly, so this changes no result."""
        if len(self._running) < self.slots or not (urgent := self._most_urgent()):
            return False
        # A change of places costs a restore, which one epoch's lead would not repay.
        return max(urgent.epochs_waiting()) > course.epochs_left(run) + 1

    def _changed(self, ticket: str) -> None:
        _, run = self._running[ticket]
        if run.ended:
            del self._running[ticket]
        self._study.save(run)
        self._listener.changed(run)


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
