"""Give runs to workers as jobs, record their results, and requeue the runs of lost workers."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Generic, Protocol, TypeVar

from infotune.errors import StudyFailedError
from infotune.messages import user_log
from infotune.search.algorithms.decision import Decision
from infotune.study.folder import Study
from infotune.study.runs import ENDED_FOR_TIME, Run
from infotune.trainables.job import EpochResult

# Deaths of a run's worker, on a node that lives on, with no epoch between them.
_DEATHS_BEFORE_SAVING_MEMORY = 2
_MOST_DEATHS = 3
_DIED = (
    f"its worker died {_MOST_DEATHS} times in a row, perhaps for lack of memory, even with "
    "activation checkpointing. Try a lower --concurrency, or --set a lower max_tokens"
)

SomeRun = TypeVar("SomeRun", bound=Run)


class Callback(Protocol):
    def changed(self, run: Run) -> None: ...

    def superseded(self, run: Run) -> None: ...


def carry_out(decision: Decision, run: Run) -> None:
    """Change the run's status. A dispatcher then releases the worker of a run that has ended."""
    if decision is Decision.COMPLETE:
        run.complete()
    elif decision is Decision.PRUNE:
        run.prune()
    elif decision is Decision.STOP_FOR_TIME:
        run.prune(ENDED_FOR_TIME)


class Dispatcher(ABC, Generic[SomeRun]):
    """The driver's side of an executor. At most `slots` runs are on workers at once.

    A trial id names one stay of a run on a worker, so a requeued run gets a new one.
    """

    def __init__(self, study: Study, callback: Callback, slots: int) -> None:
        self._study, self._callback, self.slots = study, callback, slots
        self._running: dict[str, SomeRun] = {}
        self._deaths: Counter[str] = Counter()
        self._short_of_memory: set[str] = set()

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    def start(self, trial_id: str) -> Any:
        """Return the next job, or None if no slot is free or no run is ready.

        A point is chosen only when a slot is free, so that the sampler knows as much as it can.
        """
        if len(self._running) >= self.slots or (run := self._next()) is None:
            return None
        run.start()
        self._running[trial_id] = run
        self._changed(trial_id)
        return self._job(run, run.key in self._short_of_memory)

    def report(self, trial_id: str, result: EpochResult) -> bool:
        """Record a worker's result, and return whether the run continues on that worker."""
        run = self._running[trial_id]
        if result.fatal_error:
            raise StudyFailedError(f"{result.fatal_error}.")
        for warning in result.warnings:
            user_log.warning(f"{run.key} {warning}.")
        if result.node and result.node not in run.nodes:
            run.nodes.append(result.node)
        if result.failure:
            run.fail(result.failure, result.failure_cause)
        else:
            if result.epoch:
                run.take_epoch(result.epoch)
            carry_out(self._decide(run, result), run)
        self._observe(run, result)
        self._deaths.pop(run.key, None)
        self._changed(trial_id)
        if not run.ended and self._should_preempt(run):
            self._requeue(self._running.pop(trial_id))
        return trial_id in self._running

    def crashed(self, trial_id: str, reason: str) -> None:
        if trial_id in self._running:  # a worker may also fail just after its run has ended
            self.report(trial_id, EpochResult(failure=reason))

    def lost(self, trial_id: str, with_its_node: bool) -> None:
        """Requeue the run of a worker that is gone. It will continue from its checkpoint."""
        if (run := self._running.get(trial_id)) is None:
            return
        self._deaths[run.key] += not with_its_node
        if self._deaths[run.key] >= _MOST_DEATHS:
            self.crashed(trial_id, _DIED)
            return
        if self._deaths[run.key] >= _DEATHS_BEFORE_SAVING_MEMORY:
            self._short_of_memory.add(run.key)
        self._requeue(self._running.pop(trial_id))
        what = "node" if with_its_node else "worker"
        way = f"goes on after epoch {len(run.epochs)}" if run.epochs else "starts again"
        user_log.warning(f"{run.key} lost its {what}, and {way}.")

    def lost_all(self) -> None:
        for trial_id in list(self._running):
            self.lost(trial_id, with_its_node=False)

    @abstractmethod
    def _next(self) -> SomeRun | None:
        """Return the run to start now, if there is one."""

    @abstractmethod
    def _job(self, run: SomeRun, save_memory: bool) -> Any: ...

    @abstractmethod
    def _decide(self, run: SomeRun, result: EpochResult) -> Decision:
        """Say what should follow a result, whose epoch the run already has."""

    @abstractmethod
    def _observe(self, run: SomeRun, result: EpochResult) -> None:
        """Use a result, once the decision has been carried out and before the run is saved."""

    @abstractmethod
    def _requeue(self, run: SomeRun) -> None: ...

    def _should_preempt(self, run: SomeRun) -> bool:
        return False

    def _changed(self, trial_id: str) -> None:
        run = self._running[trial_id]
        if run.ended:
            del self._running[trial_id]
        self._study.save(run)
        self._callback.changed(run)
