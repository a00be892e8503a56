"""Decide what each run gets of the machines, and how many runs go at once."""

from collections.abc import Sequence

import numpy as np

from infotune.cluster.resources import Machine, allocate_resources, gpu_share
from infotune.request.training import Placement
from infotune.request.values import seconds_in
from infotune.search.plan.memory import RunMemory, likely_activation_bytes, run_memory, weights_of
from infotune.search.plan.prepared import View
from infotune.study.plan import Arm, Resources
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens


def trials_have_gpu(request: Placement, nodes: Sequence[Machine]) -> bool:
    return any(node.gpus for node in nodes) and request.gpus_per_trial != 0


def allocate(
    options: Placement,
    nodes: Sequence[Machine],
    backbone: Backbone,
    tokens: dict[View, dict[str, Tokens]],
    arms: list[Arm],
    seeds: int,
) -> tuple[Resources, float]:
    """Return the resources, and the bytes that a run needs on its host."""
    on_gpu = trials_have_gpu(options, nodes)
    memory = _likely_memory(backbone, tokens, arms, on_gpu)
    share = options.gpus_per_trial
    if share_follows_memory := on_gpu and share is None:
        most = sum(max(arm.all_trials, seeds) for arm in arms)
        runs = min(options.concurrency or most, most)
        cpus = options.cpus_per_trial or 1
        share = gpu_share(nodes, cpus, memory.host_bytes, memory.gpu_bytes, runs)
    resources = allocate_resources(
        nodes,
        concurrency=options.concurrency,
        cpus_per_trial=options.cpus_per_trial,
        gpus_per_trial=share,
        bytes_per_trial=memory.host_bytes,
    )
    changes: dict[str, object] = {"share_follows_memory": share_follows_memory}
    if options.checkpoint_every is not None:
        changes["checkpoint_seconds"] = seconds_in(options.checkpoint_every)
    return resources.model_copy(update=changes), memory.host_bytes


def _likely_memory(
    backbone: Backbone,
    tokens: dict[View, dict[str, Tokens]],
    arms: list[Arm],
    on_gpu: bool,
) -> RunMemory:
    """Estimate the memory of a run, which decides how many fit at once."""
    rows = max(int(size) for arm in arms for size in arm.values("batch_size"))
    lengths = [splits["train"].lengths for splits in tokens.values()]
    mean, longest = (max(float(measure(each)) for each in lengths) for measure in (np.mean, np.max))
    weights, width = weights_of(backbone.model, arms), backbone.model.config.hidden_size
    sizes = (weights.trained_layers, width, rows * mean, on_gpu * rows * longest)
    return run_memory(weights, likely_activation_bytes(*sizes), on_gpu)
