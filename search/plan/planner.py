"""Plan a new study in one pass: the data, the backbone, the arms, and what the time allows."""

from collections.abc import Sequence
from dataclasses import replace
from logging import LogRecord
from typing import Any, NamedTuple

import numpy as np

from infotune.cards import CARDS, USUAL_CARD
from infotune.cluster.connection import Cluster
from infotune.cluster.resources import Machine
from infotune.data.dataset import Dataset
from infotune.messages import collected_messages, messages_to, user_log
from infotune.request.training import StudyRequest
from infotune.search.budget import TimeBudget
from infotune.search.forecast import Forecast
from infotune.search.plan.allocation import allocate, one_run_a_device, trials_have_gpu
from infotune.search.plan.arithmetic import Arithmetic
from infotune.search.plan.cost import Cost, Timings, time_arms
from infotune.search.plan.meter import TimedSteps
from infotune.search.plan.practical import FULL_SEARCH, BackboneChooser
from infotune.search.plan.prepare import (
    arms_for,
    load_inputs,
    prepare_with,
    with_dropout_for_views,
)
from infotune.search.plan.prepared import Prepared
from infotune.search.plan.previous import PreviousStudy
from infotune.search.plan.recipe import Recipe
from infotune.search.plan.site import Site
from infotune.search.workers import ThisProcess, Workers
from infotune.spaces.presets import PRACTICAL, Preset
from infotune.study.plan import most_at_once
from infotune.trainables.backbone import load_backbone
from infotune.trainables.encoders.base import cpu_has_bfloat16

SECONDS_PER_TASK = 900
_LEAST_TRIALS = 2
# The default time is no limit for a user who has fixed any of these.
_COSTLY_FLAGS = {"model", "trials", "seeds", "searches", "steps"}
_COSTLY_SETTINGS = {"epochs", "layers", "trained_layers"}
_BFLOAT16_FROM_WIDTH = 256  # a smaller model loses more in the casts than it gains


class PlannedStudy(NamedTuple):
    prepared: Prepared
    budget: TimeBudget  # with any default limit
    cost: Cost | None  # if the steps were timed
    messages: list[LogRecord]  # to show after the plan


def plan_study(
    request: StudyRequest, cluster: Cluster, workers: Workers, budget: TimeBudget
) -> PlannedStudy:
    site = Site(request, cluster, workers)
    previous, is_fixed = (
        PreviousStudy(request.previous, request.trust_code) if request.previous else None,
        _fixes_its_cost(request),
    )
    request = previous.completed(request) if previous else request
    with collected_messages() as messages:
        preset, datasets = load_inputs(request, site.nodes(), previous)
    backbone = None if preset.name == PRACTICAL else load_backbone(preset.model)
    # A GPU's memory is always measured.
    is_measured = not backbone or budget.is_limited or trials_have_gpu(request, site.nodes())
    if is_measured:
        with collected_messages():
            runs = most_at_once(arms_for(request, preset, datasets), 1)
        waited = site.await_a_worker(runs, budget)
        budget = budget if request.time_limit else budget.without(waited)
    nodes = site.nodes()
    recipe, horizon, about = None, budget, dict[str, Any]()
    if backbone is None:
        if not budget.is_limited:
            horizon = budget.limited_to(SECONDS_PER_TASK * len(datasets))
            budget = budget if is_fixed else horizon
        datasets = {name: _standardised(dataset) for name, dataset in datasets.items()}
        how = one_run_a_device(request, nodes), site.meter(budget), horizon, budget.is_limited
        chooser = BackboneChooser(request, preset, datasets, *how)
        choice = chooser.choose(probes=not request.dry_run)
        backbone, datasets, option = choice.backbone, choice.datasets, choice.option
        about = {"prefix": option.entry.prefix, "candidates": choice.candidates}
        about["reasons"] = choice.reasons
        gains = option.trained > 1 and option.entry.width >= _BFLOAT16_FROM_WIDTH
        lowered = gains and site.trains_on_these_cpus and cpu_has_bfloat16()
        recipe = Recipe(
            request, preset, datasets, option, choice.reading, "bfloat16" if lowered else "auto"
        )
        preset = recipe.usual()
    with collected_messages() as more:
        request = with_dropout_for_views(request, backbone)
        prepared = prepare_with(request, preset, datasets, backbone, nodes, budget)
        if previous:
            about["previous"] = previous.tested_on(*datasets.values())
    prepared = prepared.with_plan(**about)
    if not (is_measured or request.dry_run):
        return PlannedStudy(prepared, budget, None, messages + more)
    timings = time_arms(prepared, site.meter(budget), request.dry_run)
    if timings.gpu_bytes:
        sizes = backbone, prepared.tokens, prepared.plan.arms, len(prepared.plan.seeds)
        resources, _ = allocate(request, site.nodes(), *sizes, timings.gpu_bytes)
        prepared = prepared.with_plan(resources=resources)
    prepared = replace(prepared, plan=timings.paced(prepared.plan))
    least = timings.before_runs(prepared) + Forecast(prepared.plan).least()
    if request.time_limit:
        budget.require(least)
    elif least > budget.left():  # a default is no reason to refuse
        budget = budget.limited_to(np.inf)
    if recipe:
        recipe = replace(recipe, request=request)
        with messages_to(more.append):
            prepared = _fitted(prepared, recipe, timings, horizon, budget.is_limited)
    return PlannedStudy(prepared, budget, timings.cost(prepared, budget), messages + more)


def plan_without_time(request: StudyRequest, nodes: Sequence[Machine]) -> Prepared:
    """Plan for a caller that runs the trials itself. `practical` takes its likeliest backbone."""
    (preset, datasets), budget = load_inputs(request, nodes), TimeBudget.of(None)
    if preset.name == PRACTICAL:
        datasets = {name: _standardised(dataset) for name, dataset in datasets.items()}
        resources = one_run_a_device(request, nodes)
        here = TimedSteps(ThisProcess(), resources, budget, "")
        meter = Arithmetic(CARDS[USUAL_CARD]) if resources.gpus_per_trial else here
        chooser = BackboneChooser(request, preset, datasets, resources, meter, budget, False)
        choice = chooser.choose(probes=False)
        backbone = choice.backbone
        preset = Recipe(request, preset, datasets, choice.option, choice.reading).usual()
    else:
        backbone = load_backbone(preset.model)
    request = with_dropout_for_views(request, backbone)
    return prepare_with(request, preset, datasets, backbone, nodes, budget)


def _fixes_its_cost(request: StudyRequest) -> bool:
    fixed = _COSTLY_FLAGS & request.model_fields_set or _COSTLY_SETTINGS & request.settings.keys()
    return bool(fixed) or request.sampler == "grid"


def _standardised(dataset: Dataset) -> Dataset:
    """Let the head learn numbers of unit variance, as it does for a user's own data."""
    if dataset.target.kind != "regression" or dataset.target.center:
        return dataset
    return replace(dataset, target=dataset.target.scaled_to(dataset.splits["train"].labels))


def _fitted(
    prepared: Prepared, recipe: Recipe, timings: Timings, horizon: TimeBudget, is_firm: bool
) -> Prepared:
    """Take the longest runs that leave time for a whole search."""
    request, reasons = recipe.request, list(prepared.plan.reasons)
    besides = timings.before_runs(prepared) + timings.baselines(prepared)
    left = horizon.left() - besides

    def with_preset(preset: Preset) -> Prepared:
        with collected_messages():  # they have been given once
            arms = arms_for(request, preset, prepared.datasets)
        changed = prepared.with_plan(arms=arms, steps=preset.steps, reasons=reasons)
        return replace(changed, plan=timings.paced(changed.plan))

    *shorter, usual = recipe.step_choices()
    for steps in [usual, *reversed(shorter if is_firm else [])]:
        preset = recipe.sized(steps)
        if (forecast := Forecast(with_preset(preset).plan)).total(FULL_SEARCH) <= left:
            break
    most = max(arm.trials for arm in prepared.plan.arms)
    trials = next((count for count in range(most, 0, -1) if forecast.total(count) <= left), 1)
    if not is_firm and not request.trials and request.sampler != "grid":
        preset = preset.model_copy(update={"trials": (trials := max(trials, _LEAST_TRIALS))})
    limit = horizon.enough_for(besides + Forecast(prepared.plan).total(FULL_SEARCH))
    if steps < usual:
        reasons.append(
            f"The time allows runs of {steps:,} steps, and {limit} would allow {usual:,}."
        )
    if trials < min(most, FULL_SEARCH) and (is_firm or not request.trials):
        user_log.info(f"about {trials} of the {most} trials fit. --time-limit {limit} allows more.")
    return with_preset(preset)
