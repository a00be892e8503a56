"""Check a request and load all that it needs, so that a mistake shows before Ray starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from infotune.cluster.resources import Machine
from infotune.config import STRONGEST_DECAY, Settings
from infotune.data.checks import warnings_about
from infotune.data.dataset import Dataset
from infotune.data.names import papers_tasks
from infotune.data.resemblance import resembling_rows
from infotune.data.selection import load_tasks
from infotune.data.spec import tasks_of
from infotune.errors import UsageError
from infotune.messages import collected_messages, counted, now_doing, recorded_messages, user_log
from infotune.request.training import Placement, StudyRequest, seeds_for
from infotune.search.plan.allocation import allocate, one_run_a_device, trials_have_gpu
from infotune.search.plan.backbone_check import check_backbone
from infotune.search.plan.prepared import Prepared, View, views_of
from infotune.search.plan.previous import PreviousStudy
from infotune.search.plan.search_space import plan_arms
from infotune.search.plan.trials import suited_to, trials_for
from infotune.search.schedule.budget import TimeBudget
from infotune.spaces.candidates import rates_for
from infotune.spaces.presets import PRACTICAL, Preset, load_preset
from infotune.study.plan import Arm, Endpoint, Plan, Resources, TaskRecord, reference_among
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens, tokens_and_cut
from infotune.trainables.encoders.base import cpu_has_bfloat16
from infotune.trainables.layers import has_dropout
from infotune.trainables.objectives.cifm import Ifm
from infotune.trainables.objectives.custom import find_objective, type_of
from infotune.trainables.training.objective_check import unless_hung, validate_objective
from infotune.trainables.training.states import cached_depth

_DROPOUT_FOR_VIEWS = 0.1


def load_inputs(
    request: StudyRequest, nodes: Sequence[Machine], previous: PreviousStudy | None = None
) -> tuple[Preset, dict[str, Dataset]]:
    """Load the preset and the tasks, and check the settings before any model is downloaded."""
    now_doing("reading the data")
    how = request.metric, False, request.context, request.positive
    old = previous.rows if previous else None
    datasets = load_tasks(tasks_of(request), *how, old, _folds(request))
    benchmarks_only = all(name in papers_tasks() for name in datasets)
    preset = load_preset(request.preset, trials_have_gpu(request, nodes), benchmarks_only)
    if request.preset == "auto" and preset.name != PRACTICAL:
        user_log.info(f"--preset auto chose '{preset.name}', since this is a benchmark on a GPU.")
    if request.steps and preset.name != PRACTICAL:
        raise UsageError(f"--steps needs --preset practical. Under {preset.name}, --set epochs.")
    if len(request.model) > 1 and preset.name != PRACTICAL:
        raise UsageError(f"only --preset practical chooses among models. Give {preset.name} one.")
    if request.baselines is not None:
        named = [name for name in dict.fromkeys(request.baselines) if name != "none"]
        preset = preset.model_copy(update={"baselines": named})
    if request.model:
        preset = preset.model_copy(update={"model": request.model[0]})
    if previous:
        preset = preset.model_copy(update={"previous": previous.best_settings(preset.model)})
    for name, dataset in datasets.items():
        warnings = warnings_about(dataset)
        # On a benchmark, the other presets read the markers as the papers do.
        pools_span = bool(dataset.markers) and (dataset.custom or preset.name == PRACTICAL)
        datasets[name] = replace(dataset, notes=(*dataset.notes, *warnings), pools_span=pools_span)
        for warning in warnings:
            user_log.warning(warning)
    if preset.rows:
        datasets = {name: dataset.sample(preset.rows) for name, dataset in datasets.items()}
    with collected_messages():
        arms = arms_for(request, preset, datasets)
    if request.against:
        reference_among(request.against, arms)
    preset, searches = _for_the_decays(preset, arms), len(arms) * request.searches
    if preset.most_trials:
        trials = trials_for(one_run_a_device(request, nodes).devices / searches, preset)
        preset = preset.model_copy(update={"trials": trials})
    return preset, datasets


def _for_the_decays(preset: Preset, arms: Sequence[Arm]) -> Preset:
    """Take AdamW for a decay that only it can bear. The user's own choice still goes first."""
    with_adam = [arm for arm in arms if arm.values("optimizer") == ["adam"]]
    decay = max((float(e) for arm in with_adam for e in arm.values("weight_decay")), default=0)
    if decay <= STRONGEST_DECAY:
        return preset
    user_log.info(
        f"weight_decay={decay:g} would erase the weights under Adam, which adds it to the "
        "gradient. Unless you name an optimizer, every objective gets optimizer=adamw."
    )
    return preset.model_copy(update={"settings": preset.settings | {"optimizer": "adamw"}})


def _folds(request: StudyRequest) -> int | None:
    """Only `practical` leaves them to the data, and a run with patience needs a single split."""
    is_open = request.preset in ("auto", PRACTICAL) and "patience" not in request.settings
    return request.folds or (None if is_open or request.test_size == 0 else 1)


def arms_for(request: StudyRequest, preset: Preset, datasets: Mapping[str, Dataset]) -> list[Arm]:
    kinds = {name: dataset.target.kind for name, dataset in datasets.items()}
    return [suited_to(datasets[arm.task], arm, preset) for arm in plan_arms(request, preset, kinds)]


def prepare_with(
    request: StudyRequest,
    preset: Preset,
    datasets: dict[str, Dataset],
    backbone: Backbone,
    nodes: Sequence[Machine],
    budget: TimeBudget,
    most_rows: int | None = None,
) -> Prepared:
    arms = arms_for(request, preset, datasets)
    seeds, url = seeds_for(request.searches, request.seeds, request.folds), request.llm_url

    def plan_with(resources: Resources) -> Plan:
        return Plan(
            preset=preset.name,
            model=backbone.name,
            model_fingerprint=backbone.fingerprint(),
            model_revision=backbone.revision,
            tasks={},  # until the tokens are counted
            arms=arms,
            search_seed=request.search_seed,
            seeds=list(range(seeds)),
            keep=request.keep,
            resources=resources,
            baselines=[name for name in preset.baselines if name != "ce"],
            ensemble=not request.no_ensemble and _suits_an_ensemble(preset, arms, backbone),
            against=request.against and reference_among(request.against, arms),
            llm=Endpoint(url=url, model=request.llm_model or "") if url else None,
            steps=preset.steps,
        )

    prepared = assemble(backbone, datasets, arms, request, nodes, plan_with, seeds, most_rows)
    resembling = {name: resembling_rows(each) for name, each in datasets.items() if each.custom}
    records = {name: _record(datasets[name], used) for name, used in prepared.datasets.items()}
    prepared = prepared.with_plan(tasks=records, resembling=resembling)
    for task, each in prepared.backbones.items():
        own = [arm for arm in arms if arm.task == task]
        check_backbone(
            each, prepared.tokens[prepared.longest_view(task)], own, trials_have_gpu(request, nodes)
        )
    _advise(request, prepared.plan, backbone)
    _warn_of_emulated_bfloat16(prepared.plan)
    for arm in arms:
        if arm.code:
            values = arm.first_settings
            data = prepared.training_data(View.of(arm.task, values))
            model, for_gpu = prepared.backbones[arm.task].model, trials_have_gpu(request, nodes)
            validate = partial(validate_objective, arm.code, values, model, data, for_gpu)
            unless_hung(arm.code, validate, budget.limit)
    return prepared


def _suits_an_ensemble(preset: Preset, arms: list[Arm], backbone: Backbone) -> bool:
    """Seeds that share no layers are too slow together, but `practical` may ship a baseline."""
    layers = (each for arm in arms for each in arm.combinations("layers", "trained_layers"))
    shares = any(cached_depth(backbone.model, each) for each in layers)
    return preset.name == PRACTICAL or (shares and preset.name != "paper")


def assemble(
    backbone: Backbone,
    datasets: dict[str, Dataset],
    arms: list[Arm],
    options: Placement,
    nodes: Sequence[Machine],
    plan_with: Callable[[Resources], Plan],
    seeds: int,
    most_rows: int | None,
    gpu_bytes: float | None = None,
) -> Prepared:
    now_doing("tokenising the rows")
    all_rows = datasets
    if most_rows:
        datasets = {name: each.sample({"train": most_rows}) for name, each in datasets.items()}
    backbones = {
        name: backbone.with_markers(d.markers, d.pools_span) for name, d in datasets.items()
    }
    for arm in arms:
        for each in arm.combinations("layers", "trained_layers"):
            backbone.check_layers(each["layers"], each["trained_layers"])
    tokens, notes = {}, {name: list(dataset.notes) for name, dataset in datasets.items()}
    for view in sorted({view for arm in arms for view in views_of(arm)}):
        with recorded_messages() as said:
            tokens[view] = tokenize_splits(backbones[view.task], datasets[view.task], view)
        notes[view.task] += said
    datasets = {name: replace(each, notes=tuple(notes[name])) for name, each in datasets.items()}
    resources, host_bytes = allocate(options, nodes, backbone, tokens, arms, seeds, gpu_bytes)
    return Prepared(
        plan_with(resources), backbone, backbones, all_rows, datasets, tokens, host_bytes
    )


def _record(dataset: Dataset, used: Dataset) -> TaskRecord:
    sampled = len(used.splits["train"])
    return TaskRecord(
        target=dataset.target,
        rows={name: len(split) for name, split in dataset.splits.items()},
        fingerprint=dataset.fingerprint(),
        credit=dataset.credit,
        columns=dataset.columns,
        joining=dataset.joining,
        markers=dataset.markers * dataset.pools_span,
        id_column=dataset.id_column,
        source=dataset.source,
        label_columns=dataset.label_columns,
        grouped=dataset.scored.groups is not None,
        folds=dataset.folds,
        notes=used.notes,
        giveaways=dataset.giveaways,
        sampled_rows=sampled if sampled < len(dataset.splits["train"]) else None,
    )


def tokenize_splits(backbone: Backbone, dataset: Dataset, view: View) -> dict[str, Tokens]:
    reading = view.reading
    backbone.check_can_read(reading.max_tokens)
    splits, tokenizer = dataset.splits, backbone.tokenizer
    tokens, cut = {}, {}
    for name, split in splits.items():
        tokens[name], cut[name] = tokens_and_cut(tokenizer, split, reading)
    if counts := ", ".join(f"{each.rows:,} in {name}" for name, each in cut.items() if each.rows):
        lost = sum(each.tokens for each in cut.values())
        share = lost / (lost + sum(len(each.ids) for each in tokens.values()))
        shown = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        cures = [f" --set windows={2 * reading.windows} reads twice as many."]
        cures += [" --set keep_tail=true keeps a text's start and its end."] * (
            not reading.keep_tail
        )
        user_log.warning(
            f"{dataset.name}: rows cut at {reading}: {counts}. They lose {lost:,} tokens, "
            f"which is {shown} of the data.{''.join(cures)}"
        )
    return tokens


def with_dropout_for_views(request: StudyRequest, backbone: Backbone) -> StudyRequest:
    """Give a backbone that has no dropout some, if an objective compares two dropout views."""
    if "backbone_dropout" in request.settings or has_dropout(backbone.model):
        return request
    objectives = (find_objective(name) for name in request.objective)
    if not any(issubclass(type_of(*each, "classification"), Ifm) for each in objectives):
        return request
    user_log.info(
        f"{backbone.name} has no dropout, so the two views of InfoNCE would be equal. To keep the "
        f"comparison fair, every objective gets backbone_dropout={_DROPOUT_FOR_VIEWS}."
    )
    return request.changed(settings=request.settings | {"backbone_dropout": [_DROPOUT_FOR_VIEWS]})


def _advise(request: StudyRequest, plan: Plan, backbone: Backbone) -> None:
    if request.concurrency and request.concurrency > plan.resources.concurrency:
        trials = counted(plan.resources.concurrency, "trial fits", "trials fit")
        user_log.info(f"only {trials} at once.")
    lowest_rate = min(float(rate) for arm in plan.arms for rate in arm.values("learning_rate"))
    fewest = Settings.model_validate(plan.arms[0].combinations("layers", "trained_layers")[0])
    trained = fewest.kept_layers(backbone.depth) - fewest.frozen_layers(backbone.depth)
    optimizer = str(plan.arms[0].values("optimizer")[0])
    sound = rates_for(backbone.model.config.hidden_size, trained, optimizer)
    if lowest_rate > sound[-1]:
        user_log.info(
            f"learning_rate={lowest_rate:g} may wreck a model as large as {plan.model}. "
            f"Rates from {sound[0]:g} to {sound[-1]:g} suit its size."
        )
    with_adam = [arm for arm in plan.arms if arm.values("optimizer") == ["adam"]]
    if any(float(arm.values("weight_decay")[0]) >= STRONGEST_DECAY for arm in with_adam):
        user_log.warning(
            "Adam adds weight_decay to the gradient, and so much of it may wreck a run. "
            "--set optimizer=adamw gives it AdamW's far weaker meaning."
        )
    for arm in plan.arms:
        if arm.trials and not arm.grid:
            user_log.info(
                f"{arm.key} has nothing to search. `infotune train` would save its one trial."
            )


def _warn_of_emulated_bfloat16(plan: Plan) -> None:
    """Warn if bfloat16 would be slow here. It is no error, since workers may have other CPUs."""
    if plan.trains_in_bfloat16 and not cpu_has_bfloat16() and not plan.resources.gpus_per_trial:
        user_log.warning(
            "this machine's CPU has no bfloat16 instructions. On such a CPU, "
            "precision=bfloat16 makes a run several times slower."
        )
