"""The machines that a study is planned for, and how the cost of a step on them is found."""

import re
from collections.abc import Sequence

from infotune.cards import CARDS, USUAL_CARD, cards_in
from infotune.cluster.connection import Cluster
from infotune.cluster.resources import Machine, count_slots
from infotune.errors import UsageError
from infotune.request.training import StudyRequest
from infotune.search.plan.allocation import likely_resources, one_run_a_device
from infotune.search.plan.meter import DataSheet, Meter, TimedSteps
from infotune.search.schedule.budget import TimeBudget
from infotune.search.workers import ThisProcess, Workers
from infotune.study.plan import Resources

_CPUS_BESIDE_A_CARD = 8
_SHARE_OF_THE_STORE = 0.7  # the rest is for the backbone, the tokens and gaps


class Hardware:
    """One that `starts_nothing` prices any GPU by its data sheet."""

    def __init__(
        self,
        request: StudyRequest,
        cluster: Cluster,
        workers: Workers,
        starts_nothing: bool = False,
    ) -> None:
        self._request, self._cluster, self._workers = request, cluster, workers
        self._has_no_workers = starts_nothing

    def nodes(self) -> list[Machine]:
        """List the cluster's nodes, or those that `--gpu` asks about."""
        if not self._request.gpu:
            return self._cluster.nodes()
        count, card = cards_in(self._request.gpu)
        return [Machine(_CPUS_BESIDE_A_CARD, 1, gpu_memory=card.memory, gpu_name=card.name)] * count

    def likely_resources(self) -> Resources:
        """Allocate before a run's size is known. Nodes that are only promised may never come."""
        nodes, request = self.nodes(), self._request
        resources = one_run_a_device(request, nodes)
        up = [node for node in nodes if node.is_up and count_slots([node], resources)]
        return likely_resources(request, nodes if request.dry_run or not up else up)

    def room_for_states(self) -> float:
        return _SHARE_OF_THE_STORE * min(node.store for node in self.nodes())

    @property
    def is_local(self) -> bool:
        return self._cluster.is_local

    def await_a_worker(self, runs: int, budget: TimeBudget) -> float:
        """Ask for the nodes of so many runs at once. Return the seconds until the first was up."""

        def tick() -> None:
            if budget.is_spent():
                raise UsageError("no worker came within the time limit. `ray status` says why.")

        before = budget.spent()
        if not self._request.dry_run:
            self._cluster.await_a_worker(one_run_a_device(self._request, self.nodes()), runs, tick)
        return budget.spent() - before

    def meter(self, budget: TimeBudget) -> Meter:
        """Time real steps wherever a worker is up. A dry run starts no node for that."""
        resources = one_run_a_device(self._request, self.nodes())
        up = [n for n in self._cluster.nodes() if n.is_up and count_slots([n], resources)]
        if not resources.gpus_per_trial:
            if self._cluster.is_local or not up:  # this process is as good as a worker
                return TimedSteps(ThisProcess(), resources, budget, "this machine's CPU")
            return TimedSteps(self._workers, resources, budget, "a worker's CPU")
        card = cards_in(self._request.gpu)[1] if self._request.gpu else CARDS[USUAL_CARD]
        is_wanted = not self._request.gpu or _all_have(up, card.name)
        if self._has_no_workers or (self._request.dry_run and not (up and is_wanted)):
            return DataSheet(card)
        name = next(filter(None, (node.gpu_name for node in up)), "GPU")
        if self._request.gpu:  # one card is enough to time
            resources = resources.model_copy(update={"concurrency": 1})
        return TimedSteps(self._workers, resources, budget, f"a worker's {name}")


def _all_have(nodes: Sequence[Machine], card: str) -> bool:
    return all(re.search(rf"\b{card}\b", node.gpu_name) for node in nodes)
