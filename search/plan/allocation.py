"""Decide what each run gets of the machines, and how many runs go at once."""

from collections.abc import Sequence

import numpy as np

from infotune.cluster.resources import Machine, allocate_resources, gpu_share
from infotune.request.training import Placement
from infotune.request.values import seconds_in
from infotune.search.plan.memory import RunMemory, likely_activation_bytes, run_memory, weights_of
from infotune.search.plan.prepared import View
from infotune.study.plan import Arm, Resources, most_at_once
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens

# More would hardly get more done, and each takes memory and seconds to start.
_RUNS_THAT_FILL_A_GPU = 4
_LIKELY_GPU_BYTES = 5e9


def trials_have_gpu(request: Placement, nodes: Sequence[Machine]) -> bool:
    return any(node.gpus for node in nodes) and request.gpus_per_trial != 0


def one_run_a_device(request: Placement, nodes: Sequence[Machine]) -> Resources:
    """Allocate before the memory of a run is known."""
    asked = request.model_dump(include={"concurrency", "cpus_per_trial", "gpus_per_trial"})
    return allocate_resources(nodes, **asked, bytes_per_trial=0)


def likely_resources(request: Placement, nodes: Sequence[Machine]) -> Resources:
    """The same, with as many runs on a GPU as are likely."""
    if trials_have_gpu(request, nodes) and request.gpus_per_trial is None:
        runs = request.concurrency or _RUNS_THAT_FILL_A_GPU * sum(int(n.gpus) for n in nodes)
        share = gpu_share(nodes, request.cpus_per_trial or 1, 0, _LIKELY_GPU_BYTES, runs)
        request = request.model_copy(update={"gpus_per_trial": share})
    return one_run_a_device(request, nodes)


def allocate(
    options: Placement,
    nodes: Sequence[Machine],
    backbone: Backbone,
    tokens: dict[View, dict[str, Tokens]],
    arms: list[Arm],
    seeds: int,
    gpu_bytes: float | None = None,
) -> tuple[Resources, float]:
    """Return the resources, and the bytes that a run needs on its host.

    `gpu_bytes` is what a worker has measured. Without it, the share follows an estimate.
    """
    on_gpu = trials_have_gpu(options, nodes)
    memory = _likely_memory(backbone, tokens, arms, on_gpu)
    share, gpu_bytes = options.gpus_per_trial, gpu_bytes or memory.gpu_bytes
    if share_follows_memory := on_gpu and share is None:
        most, gpus = most_at_once(arms, seeds), sum(int(node.gpus) for node in nodes)
        runs = min(options.concurrency or _RUNS_THAT_FILL_A_GPU * gpus, most)
        cpus = options.cpus_per_trial or 1
        share = gpu_share(nodes, cpus, memory.host_bytes, gpu_bytes, runs)
    resources = allocate_resources(
        nodes,
        concurrency=options.concurrency,
        cpus_per_trial=options.cpus_per_trial,
        gpus_per_trial=share,
        bytes_per_trial=memory.host_bytes,
    )
    changes: dict[str, object] = {"share_follows_memory": share_follows_memory}
    changes["gpu_bytes"] = gpu_bytes if on_gpu else None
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
