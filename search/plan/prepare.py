"""Check a request and load all that it needs, so that a mistake shows before Ray starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from infotune.cluster.resources import Machine
from infotune.config import redefined_settings
from infotune.data.builtin import papers_tasks
from infotune.data.checks import warnings_about
from infotune.data.dataset import Dataset
from infotune.data.selection import load_tasks
from infotune.errors import UsageError
from infotune.messages import collected_messages, recorded_messages, user_log
from infotune.scoring.metrics import outputs_for
from infotune.search.plan.allocation import allocate, trials_have_gpu
from infotune.search.plan.backbone_check import check_backbone
from infotune.search.plan.budget import with_margin
from infotune.search.plan.memory import (
    weight_bytes,
)
from infotune.search.plan.recipe import Recipe
from infotune.search.plan.search_space import plan_arms
from infotune.search.request import Request, RunOptions
from infotune.spaces.ladder import entry_for
from infotune.spaces.presets import PRACTICAL, Preset, load_preset
from infotune.study.plan import Arm, Endpoint, Plan, Resources, TaskRecord
from infotune.trainables.backbone import Backbone, has_dropout, load_backbone
from infotune.trainables.data import Examples, Tokens, TrainingData, count_cut, tokenize
from infotune.trainables.objectives.cifm import Ifm
from infotune.trainables.objectives.custom import find_objective, type_of
from infotune.trainables.training.objective_check import unless_hung, validate_objective

_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is ARM's
_STORAGE_BYTES_PER_SECOND = 200e6
_DROPOUT_FOR_VIEWS = 0.1


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    backbone: Backbone
    backbones: dict[str, Backbone]  # by task; the same object unless a task has markers
    datasets: dict[str, Dataset]
    tokens: dict[tuple[str, int], dict[str, Tokens]]  # by task and max_tokens, then by split
    bytes_per_trial: float
    # What an analysis reads, by task, variant and max_tokens.
    inspected: dict[tuple[str, str, int], dict[str, Tokens]] = field(default_factory=dict)

    def training_data(self, task: str, max_tokens: int) -> TrainingData:
        dataset, tokens = self.datasets[task], self.tokens[task, max_tokens]
        train, validation = (
            Examples(tokens[name], outputs_for(dataset.splits[name].labels, dataset.target))
            for name in ("train", "validation")
        )
        return TrainingData(dataset.target, train, validation)

    def longest_tokens(self, task: str) -> dict[str, Tokens]:
        """Return a task's splits, cut at the highest `max_tokens` that any arm has."""
        return self.tokens[max(key for key in self.tokens if key[0] == task)]

    def disk_bytes(self) -> tuple[int, int]:
        """Estimate the disk space that weights take at the end, and at the peak."""
        plan, slots = self.plan, self.plan.resources.concurrency
        arms, seeds = len(plan.reported_arms), len(plan.seeds)
        runs = sum(max(arm.all_trials, seeds) for arm in plan.arms)
        # A checkpoint has the weights, Adamax's two moments and the best weights, and for a
        # moment it lies beside the one that it replaces. A paused seed keeps its own.
        most = 2 * 4 * min(slots, runs) + 3 * min(slots - 1, max(0, arms * seeds - slots))
        # Each seed's weights, the exported model and its draft, and a copy of the backbone.
        most += arms * (seeds + 1) + 2
        # The best trials' weights so far, until they are scored. One is dropped as another lands.
        if finalists := sum(arm.scored_finalists for arm in plan.arms):
            most += finalists + 1
        at_the_end = arms * (1 + (seeds if plan.keep == "all" else 1))
        weights = weight_bytes(self.backbone.model)
        return weights * at_the_end, weights * most

    def pause_seconds(self) -> float:
        """Estimate the time to write a seed's checkpoint and to read it again."""
        return 2 * 4 * weight_bytes(self.backbone.model) / _STORAGE_BYTES_PER_SECOND

    def shared_bytes(self) -> int:
        """Estimate the size of the models and tokens that are sent to the workers."""
        every = [*self.tokens.values(), *self.inspected.values()]
        tokens = sum(len(part.ids) for splits in every for part in splits.values())
        rows = sum(len(part) for splits in every for part in splits.values())
        models = {backbone.model for backbone in self.backbones.values()}
        return sum(map(weight_bytes, models)) + 8 * tokens + 64 * rows


def prepare(request: Request, nodes: Sequence[Machine]) -> Prepared:
    """Prepare a study without timing anything, so `practical` keeps its usual backbone and size."""
    preset, datasets = load_inputs(request, nodes)
    backbone = load_backbone(request.model or preset.model)
    if preset.name == PRACTICAL:
        entry = entry_for(backbone.name, backbone.layer_parameters())
        preset = Recipe(request, preset, datasets, entry, "auto").usual()
    return prepare_with(request, preset, datasets, backbone, nodes)


def load_inputs(request: Request, nodes: Sequence[Machine]) -> tuple[Preset, dict[str, Dataset]]:
    """Load the preset and the tasks, and check the settings before any model is downloaded."""
    _endpoint(request)
    datasets = load_tasks(request.tasks, request.metric)
    benchmarks_only = all(name in papers_tasks() for name in datasets)
    preset = load_preset(request.preset, trials_have_gpu(request, nodes), benchmarks_only)
    if request.preset == "auto" and preset.name != PRACTICAL:
        user_log.info(f"--preset auto chose '{preset.name}', since this is a benchmark on a GPU.")
    if request.steps and preset.name != PRACTICAL:
        raise UsageError(f"--steps needs --preset practical. Under {preset.name}, --set epochs.")
    for name, dataset in datasets.items():
        warnings = warnings_about(dataset)
        datasets[name] = replace(dataset, notes=(*dataset.notes, *warnings))
        for warning in warnings:
            user_log.warning(warning)
    if preset.rows:
        datasets = {name: dataset.sample(preset.rows) for name, dataset in datasets.items()}
    with collected_messages():
        arms_for(request, preset.model_copy(update={"shared_grid": {}}), datasets)
    return preset, datasets


def cpu_has_bfloat16() -> bool:
    return any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))


def arms_for(request: Request, preset: Preset, datasets: Mapping[str, Dataset]) -> list[Arm]:
    kinds = {name: dataset.target.kind for name, dataset in datasets.items()}
    return [
        with_margin(arm, preset, len(datasets[arm.task].splits["validation"]))
        for arm in plan_arms(request, preset, request.model or preset.model, kinds)
    ]


def prepare_with(
    request: Request,
    preset: Preset,
    datasets: dict[str, Dataset],
    backbone: Backbone,
    nodes: Sequence[Machine],
) -> Prepared:
    arms = arms_for(_with_dropout_for_views(request, backbone), preset, datasets)

    def plan_with(resources: Resources) -> Plan:
        return Plan(
            preset=preset.name,
            model=backbone.name,
            model_fingerprint=backbone.fingerprint(),
            model_revision=backbone.revision,
            tasks={},  # until the tokens are counted
            arms=arms,
            search_seed=request.search_seed,
            seeds=list(range(request.seeds)),
            keep=request.keep,
            resources=resources,
            baselines=preset.baselines if request.baselines is None else request.baselines,
            llm=_endpoint(request),
            steps=preset.steps,
            packs_all_families=True,
        )

    prepared = assemble(backbone, datasets, arms, request, nodes, plan_with, request.seeds)
    records = {name: _record(dataset) for name, dataset in prepared.datasets.items()}
    prepared = replace(prepared, plan=prepared.plan.model_copy(update={"tasks": records}))
    for task, each in prepared.backbones.items():
        own = [arm for arm in arms if arm.task == task]
        check_backbone(each, prepared.longest_tokens(task), own, trials_have_gpu(request, nodes))
    _advise(request, prepared.plan, backbone)
    _warn_of_emulated_bfloat16(prepared.plan)
    for arm in arms:
        if arm.code:
            values = (
                {name: arm.values(name)[0] for name in arm.grid} | (arm.first or {}) | arm.fixed
            )
            data = prepared.training_data(arm.task, int(values["max_tokens"]))
            model, for_gpu = prepared.backbones[arm.task].model, trials_have_gpu(request, nodes)
            validate = partial(validate_objective, arm.code, values, model, data, for_gpu)
            unless_hung(arm.code, validate, request.time_limit)
    return prepared


def assemble(
    backbone: Backbone,
    datasets: dict[str, Dataset],
    arms: list[Arm],
    options: RunOptions,
    nodes: Sequence[Machine],
    plan_with: Callable[[Resources], Plan],
    seeds: int,
) -> Prepared:
    backbones = {name: backbone.with_markers(dataset.markers) for name, dataset in datasets.items()}
    needed = {(arm.task, int(limit)) for arm in arms for limit in arm.values("max_tokens")}
    tokens, notes = {}, {name: list(dataset.notes) for name, dataset in datasets.items()}
    for task, limit in sorted(needed):
        with recorded_messages() as said:
            tokens[task, limit] = tokenize_splits(
                backbones[task], datasets[task], limit, keeps_tail(arms)
            )
        notes[task] += said
    datasets = {name: replace(each, notes=tuple(notes[name])) for name, each in datasets.items()}
    resources, host_bytes = allocate(options, nodes, backbone, tokens, arms, seeds)
    return Prepared(plan_with(resources), backbone, backbones, datasets, tokens, host_bytes)


def _endpoint(request: Request) -> Endpoint | None:
    if "llm" not in (request.baselines or []):
        if request.llm_url or request.llm_model:
            raise UsageError("--llm-url and --llm-model are for a baseline. Add --baselines llm.")
        return None
    if not (request.llm_url and request.llm_model):
        raise UsageError(
            "the baseline llm needs --llm-url, the server to which it sends the test texts, "
            "and --llm-model."
        )
    return Endpoint(url=request.llm_url, model=request.llm_model)


def _record(dataset: Dataset) -> TaskRecord:
    return TaskRecord(
        target=dataset.target,
        rows={name: len(split) for name, split in dataset.splits.items()},
        fingerprint=dataset.fingerprint(),
        credit=dataset.credit,
        columns=dataset.columns,
        source=dataset.source,
        label_columns=dataset.label_columns,
        grouped=dataset.splits["test"].groups is not None,
        notes=dataset.notes,
    )


def tokenize_splits(
    backbone: Backbone, dataset: Dataset, limit: int, keep_tail: bool = False
) -> dict[str, Tokens]:
    backbone.check_can_read(limit)
    splits, tokenizer = dataset.splits, backbone.tokenizer
    tokens = {name: tokenize(tokenizer, split, limit, keep_tail) for name, split in splits.items()}
    cut = {name: count_cut(tokenizer, splits[name], tokens[name], limit) for name in splits}
    if counts := ", ".join(f"{each.rows:,} in {name}" for name, each in cut.items() if each.rows):
        lost = sum(each.tokens for each in cut.values())
        share = lost / (lost + sum(len(each.ids) for each in tokens.values()))
        shown = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        cure = "--set max_tokens moves the limit"
        cure += "" if keep_tail else ", and --set keep_tail=true keeps a text's start and its end"
        user_log.warning(
            f"{dataset.name}: rows cut at {limit} tokens: {counts}. They lose {lost:,} tokens, "
            f"which is {shown} of the data. {cure}."
        )
    return tokens


def keeps_tail(arms: Sequence[Arm]) -> bool:
    """Return the setting `keep_tail`, which all runs share, since they share their tokens."""
    values = {
        value
        for arm in arms
        for schema in [type_of(arm.objective, arm.code, "classification").settings_type]
        if "keep_tail" not in redefined_settings(schema)
        for value in arm.values("keep_tail")
    }
    if len(values) > 1:
        raise UsageError("keep_tail cannot be searched. Give it one value for all objectives.")
    return True in values


def _with_dropout_for_views(request: Request, backbone: Backbone) -> Request:
    """Give a backbone that has no dropout some, if an objective compares two dropout views."""
    if "backbone_dropout" in request.overrides or has_dropout(backbone.model):
        return request
    objectives = (find_objective(name) for name in request.objectives)
    if not any(issubclass(type_of(*each, "classification"), Ifm) for each in objectives):
        return request
    user_log.info(
        f"{backbone.name} has no dropout, so the two views of InfoNCE would be equal. To keep the "
        f"comparison fair, every objective gets backbone_dropout={_DROPOUT_FOR_VIEWS}."
    )
    return replace(
        request, overrides=request.overrides | {"backbone_dropout": [_DROPOUT_FOR_VIEWS]}
    )


def _advise(request: Request, plan: Plan, backbone: Backbone) -> None:
    if request.concurrency and request.concurrency > plan.resources.concurrency:
        user_log.info(f"only {plan.resources.concurrency} trials fit at once.")
    lowest_rate = min(float(rate) for arm in plan.arms for rate in arm.values("learning_rate"))
    entry = entry_for(backbone.name, backbone.layer_parameters())
    sound = entry.rates_with(str(plan.arms[0].values("optimizer")[0]))
    if lowest_rate > sound[-1]:
        user_log.info(
            f"learning_rate={lowest_rate:g} may wreck a model as large as {plan.model}. "
            f"Rates from {sound[0]:g} to {sound[-1]:g} suit its size."
        )
    for arm in plan.arms:
        if arm.trials and not arm.grid:
            user_log.info(
                f"{arm.key} has nothing to search. `infotune train` would save its one trial."
            )


def _warn_of_emulated_bfloat16(plan: Plan) -> None:
    """Warn if bfloat16 would be slow here. It is no error, since workers may have other CPUs."""
    asked = plan.trains_in_bfloat16 or any(True in arm.values("cpu_bf16") for arm in plan.arms)
    if asked and not cpu_has_bfloat16() and not plan.resources.gpus_per_trial:
        user_log.warning(
            "this machine's CPU has no bfloat16 instructions. On such a CPU, cpu_bf16=true or "
            "precision=bfloat16 makes a run several times slower."
        )
