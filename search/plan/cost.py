"""Estimate a study's time and memory from a few real steps on this machine."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from infotune.baselines.frozen import rows_used
from infotune.cluster.resources import DRIVER_BYTES
from infotune.config import Point
from infotune.data.dataset import SPLITS
from infotune.errors import UsageError
from infotune.heartbeat import AbandonedError
from infotune.messages import user_log
from infotune.search.plan.makespan import seconds_in_order, seconds_shared
from infotune.search.plan.memory import run_memory, weight_bytes
from infotune.search.plan.prepare import Prepared
from infotune.study.plan import Arm, Plan
from infotune.trainables.objectives.custom import fault_in, type_of
from infotune.trainables.training.head_start import HEAD_START_ROWS
from infotune.trainables.training.objective_check import unless_hung
from infotune.trainables.training.timing import EpochCost, time_epoch
from infotune.trainables.training.trainer import Trainer

_SECONDS_WITHOUT_TRAINING = 35  # imports, Ray's start and end, and the report
_SHARE_PAST_A_RUNG = 0.8  # about what `benchmarks/replay.py` finds
_SHARE_PAST_AN_EARLY_RUNG = 0.6
_TIME_IN_BFLOAT16 = 0.6  # of a forward pass on a CPU, as a share of that in float32


@dataclass(frozen=True)
class Cost:
    seconds: float
    least_seconds: float  # if every run has the cheapest settings
    most_seconds: float  # with the most costly settings, and no pruning
    memory_bytes: float  # of the driver and all workers together
    gpu_bytes: float  # of one trial


ArmCosts = list[list[EpochCost]]  # for each arm, at each point that was timed


def estimate_cost(prepared: Prepared, time_limit: float | None = None) -> Cost | None:
    """Time each arm. Returns None if the trials have a GPU and this machine has none."""
    return cost_of(prepared, time_arms(prepared, time_limit)) if can_time(prepared.plan) else None


def can_time(plan: Plan) -> bool:
    return not plan.resources.gpus_per_trial or torch.cuda.is_available()


def time_arms(prepared: Prepared, time_limit: float | None, highest_only: bool = False) -> ArmCosts:
    """Time an epoch of each arm, with its settings at their lowest and at their highest."""
    plan, resources = prepared.plan, prepared.plan.resources
    device = torch.device("cuda" if resources.gpus_per_trial else "cpu")
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(resources.cpus_per_trial)))
    costs = []
    try:
        for number, arm in enumerate(plan.arms, 1):
            user_log.info(f"timing a few steps of {arm.key} ({number} of {len(plan.arms)})")
            points = _ends(arm)[-1:] if highest_only else _ends(arm)
            costs.append([_time_safely(prepared, arm, p, device, time_limit) for p in points])
    finally:
        torch.set_num_threads(threads)
        torch.cuda.empty_cache()
    return costs


def cost_of(prepared: Prepared, costs: ArmCosts) -> Cost:
    plan = prepared.plan
    costs = [[cost.slower_by(runs_per_gpu(plan)) for cost in ends] for ends in costs]
    paces = [[cost.seconds for cost in ends] for ends in costs]
    model = prepared.backbone.model
    activation_bytes = max(cost.activation_bytes for ends in costs for cost in ends)
    memory = run_memory(model, activation_bytes, on_gpu=bool(plan.resources.gpus_per_trial))
    early = not any(arm.counts_gain for arm in plan.arms)
    share = _SHARE_PAST_AN_EARLY_RUNG if early else _SHARE_PAST_A_RUNG
    more = _seconds_besides_epochs(prepared, costs)
    return Cost(
        seconds=more + study_seconds(plan, [statistics.fmean(ends) for ends in paces], share),
        least_seconds=more + study_seconds(plan, [min(ends) for ends in paces], share),
        most_seconds=more + study_seconds(plan, [max(ends) for ends in paces], 1.0),
        memory_bytes=DRIVER_BYTES + 2 * weight_bytes(model) + _workers(plan) * memory.host_bytes,
        gpu_bytes=memory.gpu_bytes,
    )


def study_seconds(plan: Plan, paces: Sequence[float], share_past_a_rung: float) -> float:
    """Estimate the study's duration from each arm's seconds per epoch, with no early stopping."""
    trials, seeds = [], []
    for arm, pace in zip(plan.arms, paces, strict=True):
        most = statistics.fmean(map(int, arm.values("epochs")))
        stops = [0, *(rung for rung in arm.rungs if rung < most), most]
        epochs = sum(
            (stops[n + 1] - stops[n]) * share_past_a_rung**n for n in range(len(stops) - 1)
        )
        # The first trials have no peers to fall behind.
        spared = min(arm.trials, max(2, plan.resources.concurrency // len(plan.arms)))
        trials += ([pace * most] * spared + [pace * epochs] * (arm.trials - spared)) * arm.searches
        seeds += [pace * most] * len(plan.seeds_of(arm))
    slots = plan.resources.concurrency
    training = seconds_in_order(trials, slots) + seconds_shared(seeds, slots)
    return _SECONDS_WITHOUT_TRAINING + training


def _seconds_besides_epochs(prepared: Prepared, costs: ArmCosts) -> float:
    """Estimate the time of the frozen baseline, the head start, the test split and idle workers."""
    plan, total = prepared.plan, 0.0
    slots = plan.resources.concurrency
    for task in plan.tasks:
        own = [
            (arm, ends[0]) for arm, ends in zip(plan.arms, costs, strict=True) if arm.task == task
        ]
        splits = prepared.longest_tokens(task)
        train, validation, test = (splits[name].lengths for name in SPLITS)
        frozen = 0.0
        if any("linear" in arm.values("head_start") for arm, _ in own):
            frozen += min(len(train), HEAD_START_ROWS) * train.mean()
        if "frozen" in plan.baselines:
            used = train[rows_used(splits["train"])].sum() + validation.sum() + test.sum()
            frozen += used / (1 if plan.resources.gpus_per_trial else torch.get_num_threads())
        tested = sum(len(plan.seeds_of(arm)) + arm.scored_finalists for arm, _ in own)
        tokens = tested * test.sum() / slots
        tokens += frozen * (_TIME_IN_BFLOAT16 if plan.trains_in_bfloat16 else 1)
        total += tokens * min(cost.seconds_per_scored_token for _, cost in own)
    # The last epoch of the search and of the seeds each leave a worker idle for half of it.
    return float(total + (slots > 1) * max(cost.seconds for ends in costs for cost in ends))


def runs_per_gpu(plan: Plan) -> int:
    """Count the runs that take turns on one GPU. Estimates assume that sharing gains nothing."""
    share = plan.resources.gpus_per_trial
    return min(int(1 / share + 1e-9), plan.resources.concurrency) if share else 1


def _workers(plan: Plan) -> int:
    runs = sum(max(arm.all_trials, len(plan.seeds)) for arm in plan.arms)
    return min(plan.resources.concurrency, runs)


def _ends(arm: Arm) -> list[Point]:
    """Return two points: one with every setting at its lowest, and one at its highest."""
    places = (0, -1) if arm.grid else (0,)
    return [{name: arm.values(name)[at] for name in arm.grid} | arm.fixed for at in places]


def _time_safely(
    prepared: Prepared, arm: Arm, values: Point, device: torch.device, time_limit: float | None
) -> EpochCost:
    """Time a point. If a user's objective hangs there, time its lowest, and let the trials tell."""
    if arm.code is None:
        return _time(prepared, arm, values, device)
    seconds = time_limit and time_limit / 10
    try:
        return unless_hung(arm.code, partial(_time, prepared, arm, values, device), seconds)
    except UsageError as error:
        if not isinstance(error.__cause__, AbandonedError):
            raise
    lowest = partial(_time, prepared, arm, _ends(arm)[0], device)
    return unless_hung(arm.code, lowest, time_limit)


def _time(prepared: Prepared, arm: Arm, values: Point, device: torch.device) -> EpochCost:
    data = prepared.training_data(arm.task, int(values["max_tokens"]))
    objective = type_of(arm.objective, arm.code, data.target.kind)
    settings = objective.settings_type.parse(values, arm.objective)
    try:
        model = prepared.backbones[arm.task].model
        return time_epoch(Trainer(model, data, objective, settings, 0, device))
    except Exception as error:
        if arm.code is None or isinstance(error, UsageError):
            raise
        raise fault_in(arm.code.file, error) from error
