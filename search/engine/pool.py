"""Make calls on Ray actors that last from one to the next, and repeat those of lost workers."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from infotune.errors import StudyFailedError, UsageError
from infotune.messages import user_log
from infotune.search.workers import Call, failure_of
from infotune.study.plan import Resources
from infotune.study.versions import worker_versions
from infotune.trainables.worker.helper import Helper

_SECONDS_BETWEEN_TICKS = 0.05
_MOST_LOSSES = 4  # of the workers of one call, or of workers as they start
_STARTING = -1  # in place of a call's number


class Pool:
    """It has at most one actor for each device. A call goes only to an actor that is up."""

    def __init__(self) -> None:
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, int]] = {}  # the actor, and its call's number

    def map(self, calls: Iterable[Call], resources: Resources, tick: Call) -> Iterator[Any]:
        numbered, wanted = enumerate(calls), count()
        unanswered: dict[int, Call] = {}
        waiting, results, losses = deque[int](), dict[int, Any](), Counter[int]()
        try:
            for number in wanted:
                while number not in results:
                    new = dict(islice(numbered, resources.devices - len(unanswered)))
                    unanswered |= new
                    waiting += new
                    if not unanswered:
                        return
                    while len(self._idle) + len(self._busy) < len(unanswered):
                        self._start_one(resources)
                    while waiting and self._idle:
                        actor, first = self._idle.pop(), waiting.popleft()
                        self._busy[actor.call.remote(unanswered[first])] = actor, first
                    tick()
                    for ended in ray.wait([*self._busy], timeout=_SECONDS_BETWEEN_TICKS)[0]:
                        own = self._busy[ended][1]
                        try:
                            results[own] = self._result_of(ended)
                            unanswered.pop(own, None)
                        except RayError as error:
                            losses[own] += 1
                            if losses[own] >= _MOST_LOSSES + (own < 0) * resources.devices:
                                raise failure_of(error) from error
                            waiting.extendleft([own] * (own != _STARTING))
                yield results.pop(number)
        finally:
            for task, (actor, own) in list(self._busy.items()):
                if own != _STARTING:  # nobody wants its result now
                    ray.kill(actor)
                    del self._busy[task]

    def close(self) -> None:
        """Free the devices for the runs."""
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)
        self._idle, self._busy = [], {}

    def _start_one(self, resources: Resources) -> None:
        gpus = resources.gpus_per_trial if not resources.share_follows_memory else 1
        actor: Any = (
            ray.remote(Helper).options(num_cpus=resources.cpus_per_trial, num_gpus=gpus).remote()
        )
        ready = actor.prepare.remote(worker_versions(), gpus, resources.threads)
        self._busy[ready] = actor, _STARTING

    def _result_of(self, task: ray.ObjectRef) -> Any:
        """Raises a `RayError` only if the worker was lost."""
        actor, number = self._busy.pop(task)
        try:
            answer = ray.get(task)
        except RayTaskError as error:
            if isinstance(error.cause, UsageError | StudyFailedError):
                raise error.cause from None
            raise failure_of(error.cause) from error
        self._idle.append(actor)
        if number == _STARTING:
            return None
        for level, text in answer[1]:
            user_log.log(level, text)
        return answer[0]
