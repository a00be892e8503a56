"""Give runs to workers as jobs, record their results, and requeue the runs of lost workers."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Generic, Protocol, TypeVar

from infotune.cluster.resources import with_larger_share
from infotune.errors import StudyFailedError
from infotune.messages import user_log
from infotune.search.algorithms.decision import Decision, carry_out
from infotune.study.folder import Study
from infotune.study.plan import Resources
from infotune.study.runs import Run
from infotune.trainables.worker.job import EpochResult

# Deaths of a run's worker, on a node that lives on, with no epoch between them.
_DEATHS_BEFORE_SAVING_MEMORY = 2
_MOST_DEATHS = 3
_DIED = (
    f"its worker died {_MOST_DEATHS} times in a row, perhaps for lack of memory, even with "
    "activation checkpointing. Try a lower --concurrency, or --set a lower max_tokens"
)
_SHORT_EPOCH_SECONDS = 5
_SECONDS_TO_SAVE = 100  # the most that a clean stop waits for a storage

SomeRun = TypeVar("SomeRun", bound=Run)


class Callback(Protocol):
    def changed(self, run: Run) -> None: ...

    def superseded(self, run: Run) -> None: ...

    def weights_not_needed(self, trial: Run) -> None: ...


class Dispatcher(ABC, Generic[SomeRun]):
    """The driver's side of an executor. At most `slots` runs are on workers at once.

    A trial id names one attempt at a run, so a requeued run gets a new one.
    """

    def __init__(self, study: Study, callback: Callback, resources: Resources) -> None:
        self._study, self._callback, self.slots = study, callback, resources.concurrency
        self.resources = resources  # its share grows if a run needs more
        self.coming_slots = 0  # of the nodes that are expected soon
        self._stopping = self._outgrown = False
        self._pausing: set[str] = set()  # trial ids, as are the next
        self._saving: set[str] = set()  # the best weights of a trial that has ended
        self._heard_from: set[str] = set()
        self._running: dict[str, SomeRun] = {}
        self._deaths: Counter[str] = Counter()
        self._short_of_memory: set[str] = set()

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def wanted_slots(self) -> int:
        """The runs that could be on workers now, or soon."""

    @property
    def needs_new_workers(self) -> bool:
        """Whether all runs have left the workers, so as to go on with larger shares."""
        return self._outgrown and not self._running

    def for_new_workers(self) -> Resources:
        self._outgrown = False
        return self.resources

    def start(self, trial_id: str) -> Any:
        """Return the next job, or None if no slot is free or no run is ready.

        A point is chosen only when a slot is free, so that the sampler knows as much as it can.
        """
        is_closed = self._stopping or self._outgrown or len(self._running) >= self.slots
        if is_closed or (run := self._next()) is None:
            return None
        run.start()
        self._running[trial_id] = run
        self._changed(trial_id)
        return self._job(run, run.key in self._short_of_memory)

    def report(self, trial_id: str, *results: EpochResult) -> bool:
        """Record a worker's results, and return whether the run continues on that worker."""
        if (run := self._running.get(trial_id)) is None:  # it has ended, or been given up
            return False
        if trial_id in self._saving:
            self._saved(trial_id, results[-1])
            return False
        self._heard_from.add(trial_id)
        for result in results:
            if result.out_of_memory and self._makes_room_for(run):
                self._record(run)
                self._requeue(self._release(trial_id))
                return False
            self._take(run, result)
            if run.ended:
                break
        if run.ended and self._wants_weights(run):
            self._saving.add(trial_id)
        self._changed(trial_id)
        if run.ended:
            return trial_id in self._saving
        if results[-1].paused:
            self._requeue(self._release(trial_id))
            return False
        if not self._pausing and self._should_preempt(run):
            self._pausing.add(trial_id)
        return True

    def should_pause(self, trial_id: str) -> bool:
        """Return whether the worker should save its run next, and so become free."""
        return self._stopping or self._outgrown or trial_id in self._pausing | self._saving

    def best_epoch_to_save(self, trial_id: str) -> int | None:
        """Return the epoch whose weights a pause should save, or None for a checkpoint."""
        return self._running[trial_id].best_epoch if trial_id in self._saving else None

    def pause_all(self) -> float:
        """Start nothing more, and return how long it is worth waiting for runs to save.

        A run whose epochs are longer than the interval has saved each one, and is not waited for.
        """
        self._stopping = True
        longest = max(self.resources.checkpoint_seconds, _SHORT_EPOCH_SECONDS)
        paces = [e.seconds for each in self._heard_from for e in self._running[each].epochs[-1:]]
        paces += [0] * len(self._saving)
        return max((2 * pace + _SECONDS_TO_SAVE for pace in paces if pace < longest), default=0)

    def crashed(self, trial_id: str, reason: str) -> None:
        self.report(trial_id, EpochResult(failure=reason))

    def run_of(self, trial_id: str) -> SomeRun | None:
        return self._running.get(trial_id)

    def give_up(self, trial_id: str, reason: str) -> None:
        """Let a run fail without a word from its worker."""
        if self.report(trial_id, EpochResult(failure=reason)):
            self._saved(trial_id, EpochResult())  # as a finalist, it will be trained again

    def lost(self, trial_id: str, with_its_node: bool) -> None:
        """Requeue the run of a worker that is gone. It will continue from its checkpoint."""
        if (run := self._running.get(trial_id)) is None:
            return
        if trial_id in self._saving:  # if it is a finalist, it will be trained again
            self._saved(trial_id, EpochResult())
            return
        if self._stopping:  # whatever stops the study may have ended the worker too
            self._requeue(self._release(trial_id))
            return
        self._deaths[run.key] += not with_its_node
        if self._deaths[run.key] >= _MOST_DEATHS:
            self.crashed(trial_id, _DIED)
            return
        if self._deaths[run.key] >= _DEATHS_BEFORE_SAVING_MEMORY:
            self._short_of_memory.add(run.key)
        self._requeue(self._release(trial_id))
        what = "node" if with_its_node else "worker"
        way = f"goes on after epoch {len(run.epochs)}" if run.epochs else "starts again"
        user_log.warning(f"{run.key} lost its {what}, and {way}.")

    def requeue_all(self) -> None:
        """Take back every run from an executor that has stopped. None of them is at fault."""
        for trial_id in list(self._running):
            if trial_id in self._saving:
                self._saved(trial_id, EpochResult())
            else:
                self._requeue(self._release(trial_id))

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

    def _wants_weights(self, run: SomeRun) -> bool:
        """Return whether the worker should save the best weights of this run, which has ended."""
        return False

    def _record(self, run: SomeRun) -> None:
        self._study.save(run)
        self._callback.changed(run)

    def _makes_room_for(self, run: SomeRun) -> bool:
        """Let fewer runs share each GPU, unless this one had a whole one already.

        All runs get the larger share, since they are alike, and Tune's workers are all of one size.
        """
        if not self._outgrown and 0 < self.resources.gpus_per_trial < 1:
            now = self.resources.model_copy(update={"concurrency": self.slots})
            self.resources, self._outgrown = with_larger_share(now), True
            self.slots = self.resources.concurrency
            user_log.warning(
                f"{run.key} outgrew its share of a GPU's memory. It is tried again, and each run "
                f"now gets {self.resources.gpus_per_trial:g} GPU."
            )
        return self._outgrown

    def _saved(self, trial_id: str, result: EpochResult) -> None:
        _raise_if_fatal(result)
        self._release(trial_id)

    def _take(self, run: SomeRun, result: EpochResult) -> None:
        _raise_if_fatal(result)
        for warning in result.warnings:
            user_log.warning(f"{run.key} {warning}.")
        if result.node and result.node not in run.nodes:
            run.nodes.append(result.node)
        if result.paused:
            run.add_seconds(result.pause_seconds)
            return
        repeated = result.epoch is not None and result.epoch.number <= len(run.epochs)
        if result.early_score:
            run.early_scores.append(result.early_score)
        if result.epoch:
            run.take_epoch(result.epoch, is_last=result.finished)
        if repeated and not result.finished:  # it was decided on when it first came
            return
        if result.failure:
            run.fail(result.failure, result.failure_cause)
        else:
            carry_out(self._decide(run, result), run)
        self._observe(run, result)
        self._deaths.pop(run.key, None)

    def _release(self, trial_id: str) -> SomeRun:
        self._pausing.discard(trial_id)
        self._saving.discard(trial_id)
        self._heard_from.discard(trial_id)
        return self._running.pop(trial_id)

    def _changed(self, trial_id: str) -> None:
        run = self._running[trial_id]
        if run.ended and trial_id not in self._saving:
            self._release(trial_id)
        self._record(run)


def _raise_if_fatal(result: EpochResult) -> None:
    if result.fatal_error:
        raise StudyFailedError(f"{result.fatal_error}.")
