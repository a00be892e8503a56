"""Estimate a study's time and memory from a few real steps on this machine."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from infotune.baselines.frozen import rows_used
from infotune.cluster.resources import DRIVER_BYTES
from infotune.config import Point
from infotune.errors import UsageError
from infotune.heartbeat import AbandonedError
from infotune.messages import user_log
from infotune.search.budget import TimeBudget
from infotune.search.forecast import Forecast
from infotune.search.plan.memory import run_memory
from infotune.search.plan.prepared import Prepared, View
from infotune.study.plan import Arm, Plan
from infotune.trainables.objectives.custom import fault_in, type_of
from infotune.trainables.training import timing
from infotune.trainables.training.objective_check import unless_hung
from infotune.trainables.training.states import cached_depth
from infotune.trainables.training.trainer import Trainer

_SECONDS_TO_START = 15  # MLflow, Ray and its workers
_SECONDS_TO_START_FOR_STATES = 10  # whose processes Ray does not use again for the runs


@dataclass(frozen=True)
class Cost:
    seconds: float
    least_seconds: float  # if every run has the cheapest settings
    most_seconds: float  # with the most costly settings, and no pruning
    memory_bytes: float  # of the driver and all workers together
    gpu_bytes: float  # of one trial


@dataclass(frozen=True)
class Timings:
    epochs: dict[str, list[timing.EpochCost]]  # by arm, at each point that was timed
    layer_seconds: float  # of one token in one frozen layer

    def paced(self, plan: Plan, pick: Callable[[list[float]], float] = max) -> Plan:
        """Give each arm the time of its epoch."""
        paces = {key: pick([each.seconds for each in ends]) for key, ends in self.epochs.items()}
        slower = _runs_per_gpu(plan)
        arms = [a.model_copy(update={"epoch_seconds": slower * paces[a.key]}) for a in plan.arms]
        return plan.model_copy(update={"arms": arms})

    def before_runs(self, prepared: Prepared) -> float:
        """Estimate the time of the start and of the states, which no study can do without."""
        plan, tokens = prepared.plan, prepared.tokens
        states = prepared.states_of_arms()
        work = sum(depth * len(t.ids) for view, depth in states for t in tokens[view].values())
        workers = plan.resources.concurrency / _runs_per_gpu(plan)
        start = _SECONDS_TO_START + _SECONDS_TO_START_FOR_STATES * bool(states)
        return start + work * self.layer_seconds / workers

    def baselines(self, prepared: Prepared) -> float:
        plan, cached, work = prepared.plan, dict(prepared.states_of_arms()), 0
        for view in map(prepared.longest_view, plan.tasks if "frozen" in plan.baselines else []):
            train, *others = prepared.tokens[view].values()
            tokens = train.lengths[rows_used(train)].sum() + sum(len(each.ids) for each in others)
            work += tokens * (prepared.backbone.depth - cached.get(view, 0))
        cores = torch.get_num_threads() / plan.resources.threads
        return float(work * self.layer_seconds / (1 if plan.resources.gpus_per_trial else cores))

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
        runs = sum(max(arm.all_trials, len(plan.seeds)) for arm in plan.arms)
        shared = DRIVER_BYTES + 2 * weights.whole + prepared.state_bytes(prepared.states_of_arms())
        in_all = shared + min(plan.resources.concurrency, runs) * memory.host_bytes
        return Cost(seconds[0], seconds[1], seconds[2], in_all, memory.gpu_bytes)


def time_arms(prepared: Prepared, budget: TimeBudget, both_ends: bool = False) -> Timings | None:
    """Time an epoch of each arm with its settings at their highest, and perhaps at their lowest.

    Returns None if the trials have a GPU and this machine has none.
    """
    plan, resources = prepared.plan, prepared.plan.resources
    if resources.gpus_per_trial and not torch.cuda.is_available():
        return None
    device, epochs = torch.device(resources.device_type), {}
    with timing.torch_threads(resources.threads):
        for number, arm in enumerate(plan.arms, 1):
            user_log.info(f"timing a few steps of {arm.key} ({number} of {len(plan.arms)})")
            points = _ends(arm) if both_ends else _ends(arm)[-1:]
            epochs[arm.key] = [_time_safely(prepared, arm, p, device, budget) for p in points]
    view = prepared.longest_view(plan.arms[0].task)
    model, tokens = prepared.backbones[view.task].model, prepared.tokens[view]["train"]
    layer_seconds = timing.time_a_layer(model, tokens, device, resources.threads)
    torch.cuda.empty_cache()
    return Timings(epochs, layer_seconds)


def _runs_per_gpu(plan: Plan) -> int:
    """Count the runs that take turns on one GPU. Estimates assume that sharing gains nothing."""
    share = plan.resources.gpus_per_trial
    return min(int(1 / share + 1e-9), plan.resources.concurrency) if share else 1


def _ends(arm: Arm) -> list[Point]:
    """Return two points: one with every setting at its lowest, and one at its highest."""
    places = (0, -1) if arm.grid else (0,)
    return [{name: arm.values(name)[at] for name in arm.grid} | arm.fixed for at in places]


def _time_safely(
    prepared: Prepared, arm: Arm, values: Point, device: torch.device, budget: TimeBudget
) -> timing.EpochCost:
    """Time a point. If a user's objective hangs there, time its lowest, and let the trials tell."""
    if arm.code is None:
        return _time(prepared, arm, values, device)
    try:
        highest = partial(_time, prepared, arm, values, device)
        return unless_hung(arm.code, highest, budget.patience(0, budget.limit))
    except UsageError as error:
        if not isinstance(error.__cause__, AbandonedError):
            raise
    return unless_hung(arm.code, partial(_time, prepared, arm, _ends(arm)[0], device), budget.limit)


def _time(prepared: Prepared, arm: Arm, values: Point, device: torch.device) -> timing.EpochCost:
    model, data = (
        prepared.backbones[arm.task].model,
        prepared.training_data(View.of(arm.task, values)),
    )
    data = timing.with_any_states(data, cached_depth(model, values), model.config.hidden_size)
    objective = type_of(arm.objective, arm.code, data.target.kind)
    settings = objective.settings_type.parse(values, arm.objective)
    try:
        return timing.time_epoch(Trainer(model, data, objective, settings, 0, device))
    except Exception as error:
        if arm.code is None or isinstance(error, UsageError):
            raise
        raise fault_in(arm.code.file, error) from error
