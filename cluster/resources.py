"""What this machine has, and how many trials fit on it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import psutil
import torch

from infotune.errors import UsageError
from infotune.study.plan import Resources

_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
# The driver and Ray's own processes.
_RESERVED_BYTES = 1.5e9


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpus: int
    memory: int  # bytes

    @classmethod
    def detect(cls) -> Self:
        memory = psutil.virtual_memory().total
        if _CONTAINER_MEMORY.is_file() and _CONTAINER_MEMORY.read_text().strip().isdigit():
            memory = min(memory, int(_CONTAINER_MEMORY.read_text()))
        # Unlike os.cpu_count, joblib's count respects a container's quota and the affinity mask.
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return cls(joblib.cpu_count(), gpus, memory)


def share_out(
    machine: Machine,
    *,
    concurrency: int | None,
    cpus_per_trial: float | None,
    gpus_per_trial: float | None,
    bytes_per_trial: float,
) -> Resources:
    """Fill in what the user left open. Ray would wait forever for a trial that fits nowhere."""
    # One thread unless asked: their number changes the order of sums, and so the score.
    cpus = 1.0 if cpus_per_trial is None else cpus_per_trial
    gpus = float(machine.gpus > 0) if gpus_per_trial is None else gpus_per_trial
    for unit, asked, present in (("cpu", cpus, machine.cpus), ("gpu", gpus, machine.gpus)):
        if asked > present:
            raise UsageError(
                f"--{unit}s-per-trial {asked:g} is more than this machine's {present} "
                f"{unit.upper()}s. Ask for at most {present}."
            )
    if gpus > 1:
        raise UsageError(f"--gpus-per-trial {gpus:g}: a trial uses one GPU. Ask for at most 1.")

    fitting = _whole(machine.cpus / cpus)
    if gpus:
        fitting = min(fitting, machine.gpus * _whole(1 / gpus))
    if concurrency is None:
        in_memory = max(1, int((machine.memory - _RESERVED_BYTES) // bytes_per_trial))
        concurrency = fitting if gpus else in_memory
    return Resources(
        concurrency=min(concurrency, fitting),
        cpus_per_trial=cpus,
        gpus_per_trial=gpus,
        device="GPU" if gpus else "CPU",
    )


def _whole(ratio: float) -> int:
    return math.floor(ratio + 1e-9)
