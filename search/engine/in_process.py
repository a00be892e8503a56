"""An executor that needs no Ray, so that a whole study is cheap to test."""

import itertools
import logging
import pickle
from typing import Any

from infotune.clock import Clock
from infotune.errors import first_line
from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.engine.executor import Tick
from infotune.search.workers import ThisProcess
from infotune.trainables.worker.worker import Worker

logger = logging.getLogger(__name__)


class InProcessExecutor(ThisProcess):
    """The running jobs take turns, one epoch each, so a study repeats at any concurrency."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def heartbeats(self) -> dict[str, object]:
        """No worker runs between two ticks, so none can be watched."""
        return {}

    def kill(self, trial_id: str) -> None:
        raise KeyError(trial_id)

    def close(self) -> None:
        """It holds nothing."""

    def run(self, dispatcher: Dispatcher[Any], tick: Tick) -> None:
        trial_ids, share = map(str, itertools.count()), None
        workers: dict[str, Worker] = {}
        try:
            while not dispatcher.finished:
                tick(len(workers))
                if dispatcher.needs_new_workers or share is None:
                    share = dispatcher.for_new_workers().gpus_per_trial
                while job := dispatcher.start(trial_id := next(trial_ids)):
                    workers[trial_id] = Worker("127.0.0.1", self._clock, share)
                    # A copy, as Ray would send, so that what it cannot send fails here too.
                    workers[trial_id].start(pickle.loads(pickle.dumps(job)))
                if workers:
                    trial_id = next(iter(workers))
                    workers[trial_id] = worker = workers.pop(trial_id)
                    if not _take_turn(dispatcher, trial_id, worker):
                        workers.pop(trial_id).close()
        finally:
            for worker in workers.values():
                worker.close()


def _take_turn(dispatcher: Dispatcher[Any], trial_id: str, worker: Worker) -> bool:
    if not dispatcher.should_pause(trial_id) and not _step(dispatcher, trial_id, worker):
        return False
    if not dispatcher.should_pause(trial_id):
        return True
    worker.pause(dispatcher.best_epoch_to_save(trial_id))
    return _step(dispatcher, trial_id, worker)


def _step(dispatcher: Dispatcher[Any], trial_id: str, worker: Worker) -> bool:
    """Run one epoch, and return whether the run goes on."""
    try:
        result = worker.step()
    except Exception as error:  # a user's objective may raise anything
        logger.exception("A run crashed")
        dispatcher.crashed(trial_id, f"{type(error).__name__}: {first_line(error)}")
        return False
    return dispatcher.report(trial_id, result)
