"""Plan a new study under any preset, and estimate its cost where that is wanted."""

from collections.abc import Sequence
from dataclasses import replace
from logging import LogRecord
from typing import NamedTuple

from infotune.cluster.resources import Machine
from infotune.messages import collected_messages
from infotune.search.plan.cost import Cost, cost_of, estimate_cost
from infotune.search.plan.practical import PracticalPlanner
from infotune.search.plan.prepare import Prepared, load_inputs, prepare_with
from infotune.search.request import Request
from infotune.spaces.presets import PRACTICAL
from infotune.trainables.backbone import load_backbone


class PlannedStudy(NamedTuple):
    prepared: Prepared
    cost: Cost | None  # under `practical` and in a dry run, if the trials' device can be timed
    messages: list[LogRecord]  # to show after the plan


def plan_study(request: Request, nodes: Sequence[Machine], on_this_machine: bool) -> PlannedStudy:
    with collected_messages() as messages:
        preset, datasets = load_inputs(request, nodes)
    if preset.name != PRACTICAL:
        backbone = load_backbone(request.model or preset.model)
        with collected_messages() as more:
            prepared = prepare_with(request, preset, datasets, backbone, nodes)
        cost = estimate_cost(prepared, request.time_limit) if request.dry_run else None
        return PlannedStudy(prepared, cost, messages + more)
    choice = PracticalPlanner(request, preset, datasets, nodes, on_this_machine).choose()
    with collected_messages() as more:
        prepared = prepare_with(choice.request, choice.preset, datasets, choice.backbone, nodes)
    prepared = replace(prepared, plan=choice.recorded_in(prepared.plan))
    cost = cost_of(prepared, choice.costs) if choice.costs else None
    return PlannedStudy(prepared, cost, messages + more)
