"""What the nodes have, and how many trials fit on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import psutil

from infotune import gpu
from infotune.errors import UsageError
from infotune.study.plan import Resources

_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
DRIVER_BYTES = 1.3e9  # with Ray's own processes and MLflow
_RAYS_SMALLEST_SHARE = 1e-4


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float
    memory: float = math.inf  # bytes
    gpu_memory: float = 0  # bytes of its smallest GPU, or 0 if unknown

    @classmethod
    def detect(cls) -> Self:
        import torch

        memory = psutil.virtual_memory().total
        if _CONTAINER_MEMORY.is_file() and _CONTAINER_MEMORY.read_text().strip().isdigit():
            memory = min(memory, int(_CONTAINER_MEMORY.read_text()))
        # Unlike os.cpu_count, joblib's count respects a container's quota and the affinity mask.
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return cls(joblib.cpu_count(), gpus, memory, gpu.smallest_memory())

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
        # The driver may hold a context there too.
        on_one = min(on_one, on_host, _whole((node.gpu_memory - gpu.CONTEXT_BYTES) / gpu_bytes))
    return round(_whole(1 / max(1, on_one) / _RAYS_SMALLEST_SHARE) * _RAYS_SMALLEST_SHARE, 4)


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
        device="shared GPU" if 0 < gpus <= 0.5 else "GPU" if gpus else "CPU",
    )


def _whole(ratio: float) -> int:
    return math.floor(ratio + 1e-9)
