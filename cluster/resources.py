"""What the nodes have, and how many trials fit on them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import psutil

from infotune import gpu
from infotune.errors import UsageError
from infotune.study.plan import Resources

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
DRIVER_BYTES = 1.3e9  # with Ray's own processes and MLflow
_RAYS_SMALLEST_SHARE = 1e-4


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    memory: float = math.inf  # bytes
    gpu_memory: float = 0  # bytes that runs can share on each GPU, or 0 for one run on each
    gpu_name: str = ""
    is_up: bool = True  # or else it is only promised, by an autoscaler or a list of hosts
    name: str = ""  # of a promised node's type, or its address
    store: float = math.inf  # the bytes that its workers can share, through Ray's object store

    @classmethod
    def detect(cls) -> Self:
        memory = min([psutil.virtual_memory().total, *_memory_limits()])
        # Unlike os.cpu_count, joblib's count respects a container's quota and the affinity mask.
        return cls(joblib.cpu_count(), gpu.count(), memory)

    def slots(self, cpus: float, gpus: float, bytes_per_trial: float = 0) -> int:
        fitting = _whole(self.cpus / cpus)
        if gpus:  # a trial cannot be split between two GPUs
            fitting = min(fitting, _whole(self.gpus) * _whole(1 / gpus))
        if bytes_per_trial and self.memory < math.inf:
            return min(fitting, max(1, _whole((self.memory - DRIVER_BYTES) / bytes_per_trial)))
        return fitting


def gpu_share(
    nodes: Sequence[Machine], cpus: float, host_bytes: float, gpu_bytes: float, runs: int
) -> float:
    """Choose a run's share of a GPU, so that as many fit as its memory and the host's allow.

    It is no smaller than `runs` at once need, since Ray fills one GPU before it uses the next.
    """
    with_gpus = [node for node in nodes if node.gpus >= 1 and node.cpus >= cpus]
    if not with_gpus:
        return 1.0
    on_one = math.ceil(runs / sum(_whole(node.gpus) for node in with_gpus))
    for node in with_gpus:
        on_host = node.slots(cpus, 0, host_bytes) // _whole(node.gpus)
        on_one = min(on_one, on_host, _whole(node.gpu_memory / gpu_bytes))
    return _share_of(max(1, on_one))


def with_larger_share(resources: Resources) -> Resources:
    """Let half as many runs share a GPU."""
    on_one = max(1, _whole(1 / resources.gpus_per_trial) // 2)
    share, needed = _share_of(on_one), resources.gpu_bytes
    return resources.model_copy(
        update={
            "concurrency": min(resources.concurrency, on_one * resources.devices),
            "gpus_per_trial": share,
            "gpu_bytes": needed and 2 * needed,
            "device": _device_name(share),
        }
    )


def count_slots(nodes: Iterable[Machine], resources: Resources, bytes_per_trial: float = 0) -> int:
    asked, share = resources.concurrency_asked, (resources.cpus_per_trial, resources.gpus_per_trial)
    slots = sum(node.slots(*share, 0 if asked else bytes_per_trial) for node in nodes)
    return min(asked or slots, slots)


def nodes_to_await(
    nodes: Sequence[Machine], resources: Resources, runs: int, bytes_per_trial: float = 0
) -> list[Machine]:
    """Choose the promised nodes that so many runs at once need, besides those that are up."""
    taken, awaited = [node for node in nodes if node.is_up], list[Machine]()
    runs = min(runs, resources.concurrency_asked or runs)
    for node in nodes:
        is_of_use = not node.cpus or count_slots([node], resources)  # a listed host has no size yet
        if not node.is_up and is_of_use:
            if count_slots(taken + awaited, resources, bytes_per_trial) >= runs:
                break
            awaited.append(node)
    return awaited


def in_words(promised: Sequence[Machine]) -> str:
    """Name some nodes that are not up."""
    names = (
        f"{node.name or 'workers'} with {node.cpus:g} CPU and {node.gpus:g} GPU"
        if node.cpus
        else node.name
        for node in promised
    )
    counts = Counter(names).items()
    return ", ".join(name if count == 1 else f"{count} × {name}" for name, count in counts)


def allocate_resources(
    nodes: Sequence[Machine],
    *,
    concurrency: int | None,
    cpus_per_trial: float | None,
    gpus_per_trial: float | None,
    bytes_per_trial: float,
) -> Resources:
    """Choose each trial's resources and how many run at once, where the user did not.

    A trial that fits on no node is refused, since Ray would wait for it forever.
    """
    # One thread unless asked: their number changes the order of sums, and so the score.
    cpus = 1.0 if cpus_per_trial is None else cpus_per_trial
    gpus = float(any(node.gpus for node in nodes)) if gpus_per_trial is None else gpus_per_trial
    if gpus > 1:
        raise UsageError(f"--gpus-per-trial {gpus:g}: a trial uses one GPU. Ask for at most 1.")
    fitting = sum(node.slots(cpus, gpus, 0 if concurrency else bytes_per_trial) for node in nodes)
    if not fitting:
        sizes = dict.fromkeys(f"{node.cpus:g} CPU and {node.gpus:g} GPU" for node in nodes)
        raise UsageError(
            f"a trial of {cpus:g} CPU and {gpus:g} GPU fits on no machine here, which have "
            f"{'; '.join(sizes)}. Lower --cpus-per-trial or --gpus-per-trial, or add a node."
        )
    return Resources(
        concurrency=min(concurrency or fitting, fitting),
        concurrency_asked=concurrency,
        cpus_per_trial=cpus,
        gpus_per_trial=gpus,
        device=_device_name(gpus),
    )


def _whole(ratio: float) -> int:
    return math.floor(ratio + 1e-9)


def _share_of(runs: int) -> float:
    return round(_whole(1 / runs / _RAYS_SMALLEST_SHARE) * _RAYS_SMALLEST_SHARE, 4)


def _device_name(gpus: float) -> str:
    return "shared GPU" if 0 < gpus <= 0.5 else "GPU" if gpus else "CPU"


def _memory_limits() -> list[int]:
    """Read the limits of this process's cgroups and their parents: a container's, or a job's."""
    files = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.is_file() else []:
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        own = Path(path.lstrip("/"))
        files += [_CGROUPS / controller / each / name for each in (own, *own.parents) if name]
    texts = (file.read_text().strip() for file in files if file.is_file())
    return [int(text) for text in texts if text.isdigit()]
