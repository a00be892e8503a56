"""Periodic checks while runs train: the number of slots, and long waits."""

from collections.abc import Sequence
from typing import Any, Protocol

from infotune.cluster.resources import Machine, count_slots, in_words, nodes_to_await
from infotune.messages import counted, user_log
from infotune.search.engine.dispatcher import Dispatcher
from infotune.search.schedule.budget import TimeBudget
from infotune.study.folder import Study

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_COUNTS = 10
_LONGEST_GAP = 30
_PATIENCE_WITHOUT_WORKER = 60
_PATIENCE_WITHOUT_EPOCH = 1800
_LONGEST_SILENCE = 3600
_PATIENCE_FOR_NODES = (20, 600)  # the least and the most


class Nodes(Protocol):
    def nodes(self) -> list[Machine]: ...

    def ask_for(self, promised: Sequence[Machine]) -> None: ...


class Monitor:
    def __init__(
        self,
        study: Study,
        dispatcher: Dispatcher[Any],
        cluster: Nodes,
        bytes_per_trial: float,
        budget: TimeBudget,
    ) -> None:
        self._study, self._dispatcher, self._cluster = study, dispatcher, cluster
        self._bytes_per_trial, self._budget, self._clock = bytes_per_trial, budget, budget.clock
        self._for_nodes = budget.part(budget.patience(*_PATIENCE_FOR_NODES))
        self._missing = 0  # the most nodes that a warning has named
        self._next_look = self._next_count = 0.0
        self._counted_for = dispatcher.resources
        self._state: object = None
        self._since, self._warnings = self._clock.now(), 0

    def tick(self, on_workers: int) -> None:
        if self._dispatcher.resources is not self._counted_for:
            self._next_look = self._next_count = 0.0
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
        """Count the slots of the nodes that are up, and ask for those that more runs could use."""
        dispatcher, nodes, size = self._dispatcher, self._cluster.nodes(), self._bytes_per_trial
        resources, up = dispatcher.resources, [node for node in nodes if node.is_up]
        self._counted_for = resources
        # At least one, so that a run waits for the next node.
        dispatcher.slots = slots = max(1, count_slots(up, resources, size))
        awaited = nodes_to_await(nodes, resources, dispatcher.wanted_slots, size)
        self._cluster.ask_for(awaited)
        # Nodes take minutes to start, so no trial is given up for them at first.
        coming = [] if self._for_nodes.is_spent() else awaited
        dispatcher.coming_slots = max(0, count_slots(up + coming, resources, size) - slots)
        self._missing = min(self._missing, len(nodes) - len(up))
        if not (awaited or self._missing):
            self._for_nodes = self._budget.part(self._budget.patience(*_PATIENCE_FOR_NODES))
        elif not coming and len(awaited) > self._missing:
            self._missing = len(awaited)
            user_log.warning(
                f"{len(awaited)} of the promised nodes did not come: {in_words(awaited)}. "
                f"The study goes on with {counted(slots, 'run')} at once. `ray status` says why."
            )
        now = resources.model_copy(update={"concurrency": slots})
        if self._study.manifest.status == "running" and now != self._study.plan.resources:
            self._study.update_plan(resources=now)  # for the ETA; an analysis leaves the plan alone

    def _tell_of_waits(self, now: float, on_workers: int) -> None:
        if (state := (bool(on_workers), self._study.saves)) != self._state:
            self._state, self._since, self._warnings = state, now, 0
        patience = _PATIENCE_WITHOUT_EPOCH if on_workers else _PATIENCE_WITHOUT_WORKER
        due = sum(min(patience * 2**told, _LONGEST_SILENCE) for told in range(self._warnings + 1))
        if now - self._since < due:
            return
        self._warnings += 1
        resources, minutes = self._dispatcher.resources, f"{(now - self._since) / 60:.0f} min"
        if on_workers:
            user_log.warning(f"no run has ended an epoch for {minutes}. See {self._study.log_file}")
        else:
            user_log.warning(
                f"waiting {minutes} for a free node with {resources.cpus_per_trial:g} CPU and "
                f"{resources.gpus_per_trial:g} GPU. `ray status` says why; Ctrl-C loses nothing."
            )
