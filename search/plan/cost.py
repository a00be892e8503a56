"""Estimate a study's time and memory from what a few steps cost."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from infotune.baselines.frozen import rows_used
from infotune.cluster.resources import DRIVER_BYTES
from infotune.gpu import CONTEXT_BYTES
from infotune.messages import now_doing, user_log
from infotune.search.budget import TimeBudget
from infotune.search.forecast import Forecast
from infotune.search.plan.memory import run_memory
from infotune.search.plan.meter import Meter, TimedSteps, ends_of
from infotune.search.plan.prepared import Prepared
from infotune.study.plan import Plan, most_at_once
from infotune.trainables.training import timing

_SECONDS_TO_START = 15  # MLflow, Ray and its workers
_SECONDS_TO_START_FOR_STATES = 10  # whose processes Ray does not use again for the runs
_FOR_TAKING_TURNS = 1.3  # on a GPU, over the time of the kernels alone
_FOR_GAPS = 1.2  # in a GPU's allocator, and for a batch that is larger than the one measured


@dataclass(frozen=True)
class Cost:
    seconds: float
    least_seconds: float  # if every run has the cheapest settings
    most_seconds: float  # with the most costly settings, and no pruning
    memory_bytes: float  # of the driver and all workers together
    gpu_hours: float  # in which a GPU has work
    method: str


@dataclass(frozen=True)
class Timings:
    epochs: dict[str, list[timing.EpochCost]]  # by arm, at each point that was timed
    layer_seconds: float  # of one token in one frozen layer
    method: str

    @property
    def gpu_bytes(self) -> float | None:
        """What the largest run needs of a GPU, if that was measured."""
        peak = max(each.gpu_bytes or 0 for ends in self.epochs.values() for each in ends)
        return CONTEXT_BYTES + _FOR_GAPS * peak if peak else None

    def paced(self, plan: Plan, pick: Callable[[list[float]], float] = max) -> Plan:
        """Give each arm the time of its epoch."""
        sharing = plan.resources.runs_per_gpu

        def seconds(epoch: timing.EpochCost) -> float:
            """Runs that share a GPU fill each other's waits for the host, and beyond that queue."""
            queued = _FOR_TAKING_TURNS * sharing * epoch.busy_share
            return epoch.seconds * (max(1, queued) if sharing > 1 else 1)

        paces = {key: pick([*map(seconds, ends)]) for key, ends in self.epochs.items()}
        arms = [a.model_copy(update={"epoch_seconds": paces[a.key]}) for a in plan.arms]
        return plan.model_copy(update={"arms": arms})

    def before_runs(self, prepared: Prepared) -> float:
        """Estimate the time of the start and of the states, which no study can do without."""
        plan, tokens = prepared.plan, prepared.tokens
        states = prepared.states_of_arms()
        work = sum(depth * len(t.ids) for view, depth in states for t in tokens[view].values())
        start = _SECONDS_TO_START + _SECONDS_TO_START_FOR_STATES * bool(states)
        return start + work * self.layer_seconds / plan.resources.devices

    def baselines(self, prepared: Prepared) -> float:
        plan, cached, work = prepared.plan, dict(prepared.states_of_arms()), 0
        for view in map(prepared.longest_view, plan.tasks if "frozen" in plan.baselines else []):
            train, *others = prepared.tokens[view].values()
            tokens = train.lengths[rows_used(train)].sum() + sum(len(each.ids) for each in others)
            work += tokens * (prepared.backbone.depth - cached.get(view, 0))
        return float(work * self.layer_seconds / plan.resources.devices)

    def cost(self, prepared: Prepared, budget: TimeBudget) -> Cost:
        plan, weights = prepared.plan, prepared.weights()
        besides = budget.spent() + self.before_runs(prepared) + self.baselines(prepared)
        unpruned = [arm.model_copy(update={"rungs": []}) for arm in plan.arms]
        ways = [
            self.paced(plan, statistics.fmean),
            self.paced(plan, min),
            self.paced(plan.model_copy(update={"arms": unpruned})),
        ]
        seconds = [min(besides + Forecast(each).total(), budget.limit) for each in ways]
        activations = max(each.activation_bytes for ends in self.epochs.values() for each in ends)
        memory = run_memory(weights, activations, on_gpu=bool(plan.resources.gpus_per_trial))
        runs = most_at_once(plan.arms, len(plan.seeds))
        shared = DRIVER_BYTES + 2 * weights.whole + prepared.state_bytes(prepared.states_of_arms())
        in_all = shared + min(plan.resources.concurrency, runs) * memory.host_bytes
        alone, resources = Forecast(ways[0], slots=1), plan.resources
        work = (alone.search() + alone.seeds()) / resources.runs_per_gpu
        hours = min(work, seconds[0] * resources.devices) / 3600 * bool(resources.gpus_per_trial)
        return Cost(seconds[0], seconds[1], seconds[2], in_all, hours, self.method)


def time_arms(prepared: Prepared, meter: Meter, both_ends: bool = False) -> Timings:
    """Time an epoch of each arm with its settings at their highest, and perhaps at their lowest."""
    now_doing("timing a few steps")
    arms = prepared.plan.arms
    points = {arm.key: ends_of(arm) if both_ends else ends_of(arm)[-1:] for arm in arms}
    costs = meter.epochs(prepared, [(arm, each) for arm in arms for each in points[arm.key]])
    epochs = {}
    for number, arm in enumerate(arms, 1):
        if isinstance(meter, TimedSteps):
            user_log.info(f"timing a few steps of {arm.key} ({number} of {len(arms)})")
        epochs[arm.key] = list(islice(costs, len(points[arm.key])))
    view = prepared.longest_view(arms[0].task)
    model, tokens = prepared.backbones[view.task].model, prepared.tokens[view]["train"]
    return Timings(epochs, meter.layer_seconds(model, tokens), meter.method)
