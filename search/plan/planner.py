"""Plan a new study: the data, the backbone, the arms, and what the time allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from logging import LogRecord
from typing import Any, NamedTuple

from infotune.cluster.connection import Cluster
from infotune.cluster.local import ThisMachine
from infotune.cluster.resources import Machine
from infotune.data.dataset import Dataset
from infotune.messages import collected_messages, messages_to, user_log
from infotune.request.training import StudyRequest
from infotune.search.plan.allocation import allocate, trials_have_gpu
from infotune.search.plan.estimate import Cost, Timings, time_arms
from infotune.search.plan.hardware import Hardware
from infotune.search.plan.practical import BackboneChooser, Choice
from infotune.search.plan.prepare import (
    arms_for,
    load_inputs,
    prepare_with,
    with_dropout_for_views,
)
from infotune.search.plan.prepared import Prepared
from infotune.search.plan.previous import PreviousStudy
from infotune.search.plan.recipe import Recipe
from infotune.search.schedule import cost, policy
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.forecast import Forecast
from infotune.search.workers import ThisProcess, Workers
from infotune.spaces.presets import PRACTICAL, Preset
from infotune.study.plan import FROZEN_TOKENS, Plan, most_at_once
from infotune.trainables.backbone import load_backbone

_LEAST_TRIALS = 2
# The default time is no limit for a user who has fixed any of these.
_COSTLY_FLAGS = {"model", "trials", "seeds", "searches", "steps"}
_COSTLY_SETTINGS = {"epochs", "layers", "trained_layers"}


class PlannedStudy(NamedTuple):
    prepared: Prepared
    budget: TimeBudget  # with any default limit
    cost: Cost | None  # if the steps were timed
    messages: list[LogRecord]  # to show after the plan
    longer: Iterator[Plan]  # each with runs twice as long as the one before, for spare time


def plan_study(
    request: StudyRequest, cluster: Cluster, workers: Workers, budget: TimeBudget
) -> PlannedStudy:
    hardware, is_fixed = Hardware(request, cluster, workers), _fixes_its_cost(request)
    previous = PreviousStudy(request.previous, request.trust_code) if request.previous else None
    request = previous.completed(request) if previous else request
    with collected_messages() as messages:
        preset, datasets = load_inputs(request, hardware.nodes(), previous)
    backbone: Any = None if preset.name == PRACTICAL else load_backbone(preset.model)
    # A GPU's memory is always measured.
    is_measured = not backbone or budget.is_limited or trials_have_gpu(request, hardware.nodes())
    if is_measured:
        with collected_messages():
            runs = most_at_once(arms_for(request, preset, datasets), 1)
        waited = hardware.await_a_worker(runs, budget)
        budget = budget if request.time_limit else budget.without(waited)
    choice, horizon = None, budget
    if backbone is None:
        if not budget.is_limited:
            horizon = budget.limited_to(policy.SECONDS_PER_TASK * len(datasets))
            budget = budget if is_fixed else horizon
        chooser = BackboneChooser(
            _recipe(request, preset, datasets), hardware, horizon, budget.is_limited
        )
        choice = chooser.choose(probes=not request.dry_run)
        backbone = choice.backbone
    with collected_messages() as more:
        request = with_dropout_for_views(request, backbone)
        if choice:
            choice = choice._replace(recipe=replace(choice.recipe, request=request))
            prepared = _prepared(choice, hardware.nodes(), horizon)
        else:
            prepared = prepare_with(request, preset, datasets, backbone, hardware.nodes(), budget)
        if previous:
            prepared = prepared.with_plan(previous=previous.tested_on(*prepared.all_rows.values()))
    if not (is_measured or request.dry_run):
        return PlannedStudy(prepared, budget, None, messages + more, iter(()))
    timings = time_arms(prepared, hardware.meter(budget), request.dry_run)
    if timings.gpu_bytes:
        sizes = backbone, prepared.tokens, prepared.plan.arms, len(prepared.plan.seeds)
        resources, _ = allocate(request, hardware.nodes(), *sizes, timings.gpu_bytes)
        prepared = prepared.with_plan(resources=resources)
    prepared, longer = replace(prepared, plan=timings.paced(prepared.plan)), iter(list[Plan]())
    if choice:
        with messages_to(more.append):
            prepared = _fitted(prepared, choice.recipe, timings, horizon, budget.is_limited)
        if budget.is_limited and not (request.steps or "epochs" in request.settings):
            longer = _longer(prepared, choice.recipe, timings)
    if request.time_limit:
        budget.require(timings.for_a_model(prepared))
    elif timings.for_a_model(prepared) > budget.left():  # a default is no reason to refuse
        budget = budget.limited_to(math.inf)
    return PlannedStudy(prepared, budget, timings.cost(prepared, budget), messages + more, longer)


def plan_without_time(request: StudyRequest, nodes: Sequence[Machine]) -> Prepared:
    """Plan for a caller that runs the trials itself. `practical` takes its likeliest backbone."""
    (preset, datasets), budget = load_inputs(request, nodes), TimeBudget.of(None)
    if preset.name != PRACTICAL:
        request = with_dropout_for_views(request, backbone := load_backbone(preset.model))
        return prepare_with(request, preset, datasets, backbone, nodes, budget)
    hardware = Hardware(request, ThisMachine(nodes[0]), ThisProcess(), starts_nothing=True)
    choice = BackboneChooser(_recipe(request, preset, datasets), hardware, budget, False).choose(
        False
    )
    request = with_dropout_for_views(request, choice.backbone)
    recipe = replace(choice.recipe, request=request, precision="auto")
    return _prepared(choice._replace(recipe=recipe, reasons=[]), nodes, budget)


def _fixes_its_cost(request: StudyRequest) -> bool:
    fixed = _COSTLY_FLAGS & request.model_fields_set or _COSTLY_SETTINGS & request.settings.keys()
    return bool(fixed) or request.sampler == "grid"


def _recipe(request: StudyRequest, preset: Preset, datasets: dict[str, Dataset]) -> Recipe:
    """Let the head learn numbers of unit variance, as it does for a user's own data."""
    for name, dataset in datasets.items():
        if dataset.target.kind == "regression" and not dataset.target.center:
            target = dataset.target.scaled_to(dataset.splits["train"].labels)
            datasets = datasets | {name: replace(dataset, target=target)}
    return Recipe(request, preset, datasets)


def _prepared(choice: Choice, nodes: Sequence[Machine], horizon: TimeBudget) -> Prepared:
    recipe, backbone, option = choice.recipe, choice.backbone, choice.recipe.option
    rows = {name: recipe.rows(name) for name in recipe.datasets}
    datasets = {
        n: d.sample({"validation": rows[n]["validation"]}) for n, d in recipe.datasets.items()
    }
    how = backbone, nodes, horizon, option.most_rows
    prepared = prepare_with(recipe.request, recipe.usual(), datasets, *how)
    above = option.entry.width, backbone.depth - option.cached, {"train": len(datasets)}
    per_token = cost.layers_seconds(choice.speed, *above) / prepared.plan.resources.devices
    more = policy.FOR_MORE_FROZEN_ROWS * horizon.limit / per_token if horizon.is_limited else 0
    about: dict[str, Any] = {
        "prefix": option.entry.prefix,
        "frozen_tokens": max(FROZEN_TOKENS, int(more)),
    }
    about["lowers_states"] = choice.speed.precision == "bfloat16"
    return prepared.with_plan(**about, candidates=choice.candidates, reasons=choice.reasons)


def _fitted(
    prepared: Prepared, recipe: Recipe, timings: Timings, horizon: TimeBudget, is_firm: bool
) -> Prepared:
    """Take the longest runs that the time allows, and say what more time would buy."""
    request, reasons = recipe.request, list(prepared.plan.reasons)
    besides = timings.before_runs(prepared, horizon.limit)
    left, lengths = horizon.left() - besides, recipe.step_choices()[::-1]
    forecast_at = cache(
        lambda n: Forecast(_with_preset(prepared, recipe, recipe.sized(n), timings))
    )
    steps = policy.run_length(lengths if is_firm else lengths[:1], forecast_at, left)
    preset, most = recipe.sized(steps), max(arm.trials for arm in prepared.plan.arms)
    trials = next((n for n in range(most, 1, -1) if policy.fits(forecast_at(steps), left, n)), 0)
    if not is_firm and not request.trials and request.sampler != "grid":
        preset = preset.model_copy(update={"trials": (trials := max(trials, _LEAST_TRIALS))})
    limit = horizon.enough_for(besides + policy.needed(forecast_at(lengths[0]), policy.FULL_SEARCH))
    if steps < lengths[0]:
        reasons.append(
            f"The time allows runs of {steps:,} steps, and {limit} would allow {lengths[0]:,}."
        )
    if most > 1 and trials < min(most, policy.FULL_SEARCH) and (is_firm or not request.trials):
        user_log.info(f"about {trials} of the {most} trials fit. --time-limit {limit} allows more.")
    plan = _with_preset(prepared, recipe, preset, timings)
    return replace(prepared, plan=plan).with_plan(reasons=reasons)


def _longer(prepared: Prepared, recipe: Recipe, timings: Timings) -> Iterator[Plan]:
    plan = prepared.plan
    while plan.steps and recipe.can_take(2 * plan.steps):
        yield (plan := _with_preset(prepared, recipe, recipe.sized(2 * plan.steps), timings))


def _with_preset(prepared: Prepared, recipe: Recipe, preset: Preset, timings: Timings) -> Plan:
    with collected_messages():  # they have been given once
        arms = arms_for(recipe.request, preset, prepared.datasets)
    return timings.paced(prepared.with_plan(arms=arms, steps=preset.steps).plan)
