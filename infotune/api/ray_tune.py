"""infotune's training and grids, for a Ray Tune `Tuner` of your own."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import ray
from ray import tune

from infotune.api.tuning import request_from
from infotune.cluster.resources import Machine
from infotune.config import Kind, Range, Value
from infotune.data.names import resolve_tasks
from infotune.errors import UsageError, unknown
from infotune.messages import messages_on_stderr
from infotune.search.algorithms.arm_search import TRIAL_SEED_OFFSET
from infotune.search.plan.planner import plan_without_time
from infotune.search.plan.search_space import searched_grid
from infotune.spaces.presets import load_preset
from infotune.trainables.backbone import quiet_transformers
from infotune.trainables.worker.config_trainable import FineTuning, TrialInputs


def trainable(
    *,
    objective: str,
    task: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    label: str | Sequence[str] | None = None,
    split_column: str | None = None,
    kind: Kind | None = None,
    skip_unlabelled: bool = False,
    metric: str | Sequence[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    preset: str = "auto",
    settings: Mapping[str, Value] | None = None,
    cpus_per_trial: float = 1,
    gpus_per_trial: float | None = None,
    seed: int = TRIAL_SEED_OFFSET,
) -> type[tune.Trainable]:
    """Load a task and a backbone, and return a Tune trainable that fine-tunes on them.

    A trial's config is a flat dict of settings, such as `beta` or `learning_rate`. One training
    iteration is one epoch. It reports `score` and `best_score` on the validation split,
    `best_epoch`, `validation_loss`, `loss_NAME` for each loss term, `diverged` and `done`. A trial
    that diverges ends with a score of -100. With `rmse` or `mae` it ends with 1e30, and Tune's
    `mode` must be `"min"`. No trial sees the test split.

    Args:
        objective: One objective, such as `"cifm"` or `"FILE.py:Name"`.
        task: One benchmark or task file. Give either this or `data`.
        data: Your own file, folder of splits, or `"hf:NAME"`.
        text: As in `infotune.tune`. So are `text_pair`, `label`, `split_column`, `kind`,
            `skip_unlabelled`, `metric`, `model` and `preset`.
        settings: Values for the settings that a config leaves out, in place of the preset's.
        cpus_per_trial: The cores that each trial asks Tune for.
        gpus_per_trial: From 0 to 1. The default is 1 if Ray or this machine has a GPU.
        seed: The seed of every trial. The default is that of infotune's own trials.

    Raises:
        UsageError: A keyword or the data is wrong.

    Example:
        >>> tuner = ray.tune.Tuner(
        ...     infotune.trainable(task="meld", objective="cifm", preset="cpu"),
        ...     param_space=infotune.search_space("cifm"),
        ...     tune_config=ray.tune.TuneConfig(metric="best_score", mode="max", num_samples=16),
        ... )
        >>> tuner.fit().get_best_result().config
    """
    keywords = dict(locals())
    del keywords["seed"]
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise UsageError(f"seed={seed!r} is not allowed. Give a whole number of at least 0.")
    request = request_from(keywords | {"search": False, "baselines": "none", "folds": 1})
    if len(resolve_tasks(request.task)) > 1 or len(request.objective) > 1:
        raise UsageError("a trainable has one task and one objective. Make one for each.")
    if several := [name for name, values in request.settings.items() if len(values) > 1]:
        raise UsageError(f"settings gives {several[0]} several values. Put them in param_space.")
    gpus = float(_has_gpu()) if request.gpus_per_trial is None else request.gpus_per_trial
    # Tune places the trials, so the plan only needs a machine that fits one.
    machine = Machine(request.cpus_per_trial or 1, math.ceil(gpus))
    with messages_on_stderr(), quiet_transformers():
        prepared = plan_without_time(request.changed(gpus_per_trial=gpus), [machine])
    [arm], [view] = prepared.plan.arms, prepared.tokens
    dataset = prepared.datasets[arm.task]
    inputs = TrialInputs(
        backbone=prepared.backbones[arm.task],
        dataset=replace(dataset, splits={n: dataset.splits[n] for n in ("train", "validation")}),
        objective=arm.objective,
        code=arm.code,
        defaults=arm.fixed,
        seed=seed,
        tokenized={view.reading: prepared.training_data(view)},
    )
    bound = tune.with_parameters(FineTuning, inputs=inputs)
    sized: type[tune.Trainable] = tune.with_resources(bound, {"cpu": machine.cpus, "gpu": gpus})
    return sized


def search_space(
    objective: str,
    *,
    space: str | os.PathLike[str] = "paper",
    kind: Kind = "classification",
    preset: str = "auto",
) -> dict[str, Any]:
    """Return an objective's grid as a Tune `param_space`, which you may change or add to.

    Args:
        objective: One objective, such as `"cifm"` or `"FILE.py:Name"`.
        space: `"paper"`, `"wide"`, or a YAML file of grids.
        kind: `"classification"`, `"multilabel"` or `"regression"`, whose grids differ.
        preset: Give the trainable's own, since `"wide"` searches around its learning rate.

    Example:
        >>> space = infotune.search_space("spc")
        >>> space["learning_rate"] = ray.tune.loguniform(1e-5, 1e-4)
    """
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))
    grid = searched_grid(objective, kind, os.fspath(space), load_preset(preset, _has_gpu()))
    return {name: _domain(values) for name, values in grid.items()}


def _has_gpu() -> bool:
    if ray.is_initialized():
        return bool(ray.cluster_resources().get("GPU"))
    return bool(Machine.detect().gpus)


def _domain(values: list[Value] | Range) -> Any:
    if not isinstance(values, Range):
        return tune.choice(values) if len(values) > 1 else values[0]
    if values.whole:  # Tune leaves out the upper end
        whole = tune.lograndint if values.log else tune.randint
        return whole(int(values.low), int(values.high) + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
