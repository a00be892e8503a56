"""Estimate a study's time and memory from what a few steps cost."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from infotune.cluster.resources import DRIVER_BYTES
from infotune.gpu import CONTEXT_BYTES
from infotune.messages import now_doing, user_log
from infotune.search.plan.memory import run_memory
from infotune.search.plan.meter import Meter, TimedSteps, ends_of
from infotune.search.plan.prepared import Prepared
from infotune.search.schedule import cost, policy
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.forecast import Forecast
from infotune.study.plan import Plan, most_at_once
from infotune.trainables.training import timing

_SECONDS_TO_START = 6  # MLflow and Ray
_FOR_GAPS = 1.2  # in a GPU's allocator, and for a batch that is larger than the one measured


@dataclass(frozen=True)
class Cost:
    seconds: float
    least_seconds: float  # if every run has the cheapest settings
    most_seconds: float  # with the most costly settings, and no pruning
    memory_bytes: float  # of the driver and all workers together
    state_bytes: float  # which are part of that
    gpu_hours: float  # in which a GPU has work
    method: str


@dataclass(frozen=True)
class Timings:
    epochs: dict[str, list[timing.EpochCost]]  # by arm, at each point that was timed
    speed: cost.Speed
    method: str

    @property
    def gpu_bytes(self) -> float | None:
        """What the largest run needs of a GPU, if that was measured."""
        peak = max(each.gpu_bytes or 0 for ends in self.epochs.values() for each in ends)
        return CONTEXT_BYTES + _FOR_GAPS * peak if peak else None

    def paced(self, plan: Plan, pick: Callable[[list[float]], float] = max) -> Plan:
        """Give each arm the time of its epoch."""

        def seconds(epoch: timing.EpochCost) -> float:
            return cost.when_shared(epoch.seconds, epoch.busy_share, plan.resources.runs_per_gpu)

        paces = {key: pick([*map(seconds, ends)]) for key, ends in self.epochs.items()}
        arms = [a.model_copy(update={"epoch_seconds": paces[a.key]}) for a in plan.arms]
        return plan.model_copy(update={"arms": arms})

    def before_runs(self, prepared: Prepared, limit: float) -> float:
        """Estimate the time of the start, the states and the baselines."""
        plan, cached = prepared.plan, dict(prepared.states_of_arms())
        seconds, most = self._states(prepared), policy.most_for_tfidf(limit, len(plan.tasks))
        for view in map(prepared.longest_view, plan.tasks):
            above = prepared.layers(view, prepared.backbone.depth - cached.get(view, 0))
            seconds += cost.baseline_seconds(plan, view.task, self.speed, above, most)
        return seconds

    def for_a_model(self, prepared: Prepared) -> float:
        """Estimate the least time in which the study ends with a model for each task."""
        plan, forecast = prepared.plan, Forecast(prepared.plan)
        if plan.ensemble and "tfidf" in plan.baselines:
            return _SECONDS_TO_START + forecast.ending()
        trials, seeds = policy.fewest_trials(plan), policy.fewest_seeds(plan, forecast, 1)
        return self._states(prepared) + policy.needed(forecast, trials, seeds)

    def _states(self, prepared: Prepared) -> float:
        states = (prepared.layers(*each) for each in prepared.states_of_arms())
        seconds = sum(cost.layers_seconds(self.speed, *each) for each in states)
        return _SECONDS_TO_START + seconds / prepared.plan.resources.devices

    def cost(self, prepared: Prepared, budget: TimeBudget) -> Cost:
        plan, weights = prepared.plan, prepared.weights()
        besides = budget.spent() + self.before_runs(prepared, budget.limit)
        unpruned = [arm.model_copy(update={"rungs": []}) for arm in plan.arms]
        ways = [
            self.paced(plan, statistics.fmean),
            self.paced(plan, min),
            self.paced(plan.model_copy(update={"arms": unpruned})),
        ]
        seconds = [
            min(besides + each.runs() + each.ending(), budget.limit) for each in map(Forecast, ways)
        ]
        activations = max(each.activation_bytes for ends in self.epochs.values() for each in ends)
        memory = run_memory(weights, activations, on_gpu=bool(plan.resources.gpus_per_trial))
        runs = most_at_once(plan.arms, len(plan.seeds))
        states = prepared.state_bytes(prepared.states_of_arms())
        shared = DRIVER_BYTES + 2 * weights.whole + states
        in_all = shared + min(plan.resources.concurrency, runs) * memory.host_bytes
        alone, resources = Forecast(ways[0], slots=1), plan.resources
        work = (alone.search() + alone.seeds()) / resources.runs_per_gpu
        hours = min(work, seconds[0] * resources.devices) / 3600 * bool(resources.gpus_per_trial)
        return Cost(seconds[0], seconds[1], seconds[2], in_all, states, hours, self.method)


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
    speed = meter.speed(model, tokens)
    if not (speed.on_gpu or prepared.plan.lowers_states):
        speed = speed._replace(lowered=speed.exact)
    return Timings(epochs, speed, meter.method)
