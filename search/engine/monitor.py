"""Periodic checks while runs train: the number of slots, and long waits."""

from collections.abc import Callable
from typing import Any

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.cluster.resources import Machine
from infotune.messages import user_log
from infotune.search.engine.dispatcher import Dispatcher
from infotune.study.folder import Study
from infotune.study.plan import Resources

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_COUNTS = 10
_LONGEST_GAP = 30
_PATIENCE_WITHOUT_WORKER = 60
_PATIENCE_WITHOUT_EPOCH = 1800
_LONGEST_SILENCE = 3600


class Monitor:
    def __init__(
        self,
        study: Study,
        dispatcher: Dispatcher[Any],
        nodes: Callable[[], list[Machine]],
        bytes_per_trial: float,
        resources: Resources | None = None,  # if not the study's own
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        self._study, self._dispatcher = study, dispatcher
        self._resources = resources or study.plan.resources
        self._nodes, self._bytes_per_trial = nodes, bytes_per_trial
        self._next_look = self._next_count = 0.0
        self._state: object = None
        self._since, self._warnings = self._clock.now(), 0

    def tick(self, on_workers: int) -> None:
        if (now := self._clock.now()) < self._next_look:
            return
        if self._next_look and now - self._next_look > _LONGEST_GAP:  # it was suspended
            self._since += now - self._next_look
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self._study.write_trials()
        if now >= self._next_count:
            self._next_count = now + _SECONDS_BETWEEN_COUNTS
            self._count_slots()
        self._tell_of_waits(now, on_workers)

    def _count_slots(self) -> None:
        """Recount the slots, since nodes come and go.

        At least one is kept, so that a waiting run asks the autoscaler for a node.
        """
        resources = self._resources
        asked, share = (
            resources.concurrency_asked,
            (resources.cpus_per_trial, resources.gpus_per_trial),
        )
        slots = sum(n.slots(*share, 0 if asked else self._bytes_per_trial) for n in self._nodes())
        self._dispatcher.slots = max(1, min(asked or slots, slots))

    def _tell_of_waits(self, now: float, on_workers: int) -> None:
        if (state := (bool(on_workers), self._study.saves)) != self._state:
            self._state, self._since, self._warnings = state, now, 0
        patience = _PATIENCE_WITHOUT_EPOCH if on_workers else _PATIENCE_WITHOUT_WORKER
        due = sum(min(patience * 2**told, _LONGEST_SILENCE) for told in range(self._warnings + 1))
        if now - self._since < due:
            return
        self._warnings += 1
        resources, minutes = self._resources, f"{(now - self._since) / 60:.0f} min"
        if on_workers:
            user_log.warning(f"no run has ended an epoch for {minutes}. See {self._study.log_file}")
        else:
            user_log.warning(
                f"waiting {minutes} for a free node with {resources.cpus_per_trial:g} CPU and "
                f"{resources.gpus_per_trial:g} GPU. `ray status` says why; Ctrl-C loses nothing."
            )
