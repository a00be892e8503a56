"""Hand runs to workers as jobs, put what comes back on the record, and bear lost workers."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Generic, Protocol, TypeVar

from infotune.errors import StudyFailedError
from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.trainables.job import Step

# Deaths of a run's worker, on a node that lives on, with no epoch between them.
_DEATHS_BEFORE_SAVING_MEMORY = 2
_MOST_DEATHS = 3
_DIED = (
    f"its worker died {_MOST_DEATHS} times in a row, perhaps for lack of memory, even with "
    "activation checkpointing. Try a lower --concurrency, or --set a lower max_tokens"
)

SomeRun = TypeVar("SomeRun", bound=Run)


class Listener(Protocol):
    def changed(self, run: Run) -> None: ...

    def superseded(self, run: Run) -> None: ...

    def warn(self, message: str) -> None: ...


class Tickets(ABC, Generic[SomeRun]):
    """A ticket stands for one stay of a run on a worker. At most `slots` are out at once."""

    def __init__(self, study: Study, listener: Listener, slots: int) -> None:
        self._study, self._listener, self.slots = study, listener, slots
        self._running: dict[str, SomeRun] = {}
        self._deaths: Counter[str] = Counter()
        self._short_of_memory: set[str] = set()

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    def start(self, ticket: str) -> Any:
        """The next job, if a worker is free. Asked no sooner, so that TPE knows all it can."""
        if len(self._running) >= self.slots or (run := self._next()) is None:
            return None
        self._running[ticket] = run
        self._changed(ticket)
        return self._job(run, run.key in self._short_of_memory)

    def report(self, ticket: str, step: Step) -> bool:
        """Take in a step, and say whether the run goes on."""
        run = self._running[ticket]
        if step.obstacle:
            raise StudyFailedError(f"{step.obstacle}.")
        for warning in step.warnings:
            self._listener.warn(f"{run.key} {warning}.")
        if step.node and step.node not in run.nodes:
            run.nodes.append(step.node)
        self._take_in(run, step)
        self._deaths.pop(run.key, None)
        self._changed(ticket)
        if not run.ended and self._should_make_way(run):
            self._put_back(self._running.pop(ticket))
        return ticket in self._running

    def crashed(self, ticket: str, reason: str) -> None:
        if ticket in self._running:  # a worker may also fail just after its run has ended
            self.report(ticket, Step(failure=reason))

    def lost(self, ticket: str, with_its_node: bool) -> None:
        """The worker is gone, so the run waits for another, and goes on from its checkpoint."""
        if (run := self._running.get(ticket)) is None:
            return
        self._deaths[run.key] += not with_its_node
        if self._deaths[run.key] >= _MOST_DEATHS:
            self.crashed(ticket, _DIED)
            return
        if self._deaths[run.key] >= _DEATHS_BEFORE_SAVING_MEMORY:
            self._short_of_memory.add(run.key)
        self._put_back(self._running.pop(ticket))
        what = "node" if with_its_node else "worker"
        way = f"goes on after epoch {len(run.epochs)}" if run.epochs else "starts again"
        self._listener.warn(f"{run.key} lost its {what}, and {way}.")

    def lost_all(self) -> None:
        for ticket in list(self._running):
            self.lost(ticket, with_its_node=False)

    @abstractmethod
    def _next(self) -> SomeRun | None:
        """A run to start now, with its status set."""

    @abstractmethod
    def _job(self, run: SomeRun, save_memory: bool) -> Any: ...

    @abstractmethod
    def _take_in(self, run: SomeRun, step: Step) -> None:
        """The run's status then says what follows."""

    @abstractmethod
    def _put_back(self, run: SomeRun) -> None: ...

    def _should_make_way(self, run: SomeRun) -> bool:
        return False

    def _changed(self, ticket: str) -> None:
        run = self._running[ticket]
        if run.ended:
            del self._running[ticket]
        self._study.save(run)
        self._listener.changed(run)
