"""Estimate a study's time and memory from a few real steps on this machine."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from infotune.cluster.resources import DRIVER_BYTES
from infotune.config import Point
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.search.planning.memory import run_memory, weight_bytes
from infotune.search.planning.prepare import Prepared
from infotune.study.plan import Arm, Plan
from infotune.trainables.objectives.custom import fault_in, type_of
from infotune.trainables.timing import EpochCost, time_epoch
from infotune.trainables.trainer import Trainer

_SECONDS_WITHOUT_TRAINING = 35  # imports, Ray's start and end, and the report
_SHARE_PAST_A_RUNG = 0.8  # about what `benchmarks/replay.py` finds


@dataclass(frozen=True)
class Cost:
    seconds: float
    least_seconds: float  # if every run has the cheapest settings
    most_seconds: float  # with the most costly settings, and no pruning
    memory_bytes: float  # of the driver and all workers together
    gpu_bytes: float  # of one trial


def estimate_cost(prepared: Prepared) -> Cost | None:
    """Time each arm. Returns None if the trials have a GPU and this machine has none."""
    plan, resources = prepared.plan, prepared.plan.resources
    if resources.gpus_per_trial and not torch.cuda.is_available():
        return None
    device = torch.device("cuda" if resources.gpus_per_trial else "cpu")
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(resources.cpus_per_trial)))
    costs = []
    try:
        for number, arm in enumerate(plan.arms, 1):
            user_log.info(f"timing a few steps of {arm.key} ({number} of {len(plan.arms)})")
            costs.append([_time(prepared, arm, end, device) for end in _ends(arm)])
    finally:
        torch.set_num_threads(threads)
    paces = [[cost.seconds for cost in ends] for ends in costs]
    model = prepared.backbone.model
    activation_bytes = max(cost.activation_bytes for ends in costs for cost in ends)
    memory = run_memory(model, activation_bytes, on_gpu=device.type == "cuda")
    return Cost(
        seconds=study_seconds(plan, [statistics.fmean(ends) for ends in paces], _SHARE_PAST_A_RUNG),
        least_seconds=study_seconds(plan, [min(ends) for ends in paces], _SHARE_PAST_A_RUNG),
        most_seconds=study_seconds(plan, [max(ends) for ends in paces], 1.0),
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
        trials += [pace * most] * spared + [pace * epochs] * (arm.trials - spared)
        seeds += [pace * most] * len(plan.seeds)
    slots = plan.resources.concurrency
    stages = (max(sum(runs) / slots, *runs) for runs in (trials, seeds) if runs)
    return _SECONDS_WITHOUT_TRAINING + sum(stages)


def _workers(plan: Plan) -> int:
    runs = sum(max(arm.trials, len(plan.seeds)) for arm in plan.arms)
    return min(plan.resources.concurrency, runs)


def _ends(arm: Arm) -> list[Point]:
    """Return two points: one with every setting at its lowest, and one at its highest."""
    places = (0, -1) if arm.grid else (0,)
    return [{name: arm.values(name)[at] for name in arm.grid} | arm.fixed for at in places]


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
