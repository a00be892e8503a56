"""Check a machine's GPUs, and set PyTorch up for them. PyTorch is imported on first use."""

import json
import math
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from infotune.errors import first_line

# A process's CUDA context and libraries take about this much of a GPU, outside any cap.
CONTEXT_BYTES = 0.8e9
# PyTorch would compile a Triton kernel for a batch of one row, which needs a C compiler.
# It reads this when it is imported.
ENVIRONMENT = {"TORCH_DISABLE_NATIVE_JIT": "1"}
NEEDS = (
    "The pinned PyTorch needs NVIDIA's driver 580 or later, and a Turing GPU (T4) or later. For a "
    "V100 or an older driver, install the same version of PyTorch from its CUDA 12.6 wheels"
)
FULL = "has a GPU whose memory is full. End the other programs that use it"

_DRIVER_FILE = Path("/dev/nvidiactl")
# cuBLAS, cuDNN, a new context and the CPU's allocator raise a plain RuntimeError.
_SIGNS_OF_NO_MEMORY = ("out of memory", "_ALLOC_FAILED", "can't allocate memory")


class Examined(NamedTuple):
    """A machine's GPUs."""

    fault: str = ""
    name: str = ""
    memory: float = 0  # that runs can share on the fullest one; 0 if it takes only one process
    taken: Sequence[str] = ()  # the ids of those that are left to other programs


def count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def examine(gpus: int) -> Examined:
    """Call it in a process that ends afterwards, since it takes a context on each GPU."""
    import torch

    faults = [*map(fault, range(gpus))]
    sizes = {i: torch.cuda.mem_get_info(i) for i, found in enumerate(faults) if not found}
    if (broken := [found for found in faults if found not in ("", FULL)]) or not sizes:
        return Examined([*broken, FULL][0])
    # Each run gets the same memory, so one crowded GPU would make the others as small.
    emptiest = max(free / total for free, total in sizes.values())
    used = {i: free for i, (free, total) in sizes.items() if free / total >= emptiest / 2}
    memory = 0 if _is_exclusive() else min(used.values()) + CONTEXT_BYTES
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",") if visible else [*map(str, range(gpus))]
    taken = [ids[index] for index in range(gpus) if index not in used]
    return Examined("", torch.cuda.get_device_name(min(used)), memory, taken)


def examine_from_outside(gpus: int) -> Examined:
    script = (
        f"import json, sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
        f"from infotune import gpu; print(json.dumps(gpu.examine({gpus})))"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        return Examined(f"has a GPU that PyTorch fails on ({said}). {NEEDS}")
    return Examined(*json.loads(done.stdout.splitlines()[-1]))


def _is_exclusive() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    return "Exclusive" in subprocess.run(query, capture_output=True, text=True).stdout


def is_present_but_unusable() -> bool:
    import torch

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return _DRIVER_FILE.exists() and not hidden and not torch.cuda.is_available()


def fault(index: int = 0) -> str:
    """Run real kernels on a GPU, and say what is wrong with it, if anything."""
    import torch

    if not torch.cuda.is_available():
        return f"has no GPU that PyTorch can use. {NEEDS}"
    try:
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        total = (ones @ ones).sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return FULL
        return f"has a GPU that cannot run PyTorch's kernels ({first_line(error)}). {NEEDS}"
    return "" if total == 8**3 else "has a GPU that computes wrongly. Replace it"


def has_bfloat16() -> bool:
    import torch

    return torch.cuda.is_bf16_supported(including_emulation=False)


def cap_memory(share: float) -> None:
    """Keep this process within its share of the GPU, so that it cannot starve the others."""
    import torch

    if share < 1:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(max(0.0, _whole(share) - CONTEXT_BYTES / total))


def spare_bytes(share: float, needed: float) -> float:
    """Count what one of the runs that share the GPU can take, beyond what it has `needed`."""
    import torch

    return _whole(share) * torch.cuda.mem_get_info(0)[0] - needed


def _whole(share: float) -> float:
    return 1 / math.floor(1 / share + 1e-9)  # at 0.4, two runs have the GPU


def busy_seconds(work: Callable[[], object]) -> float:
    """Add up the time of the kernels that `work` launches. It is 0 where profiling is barred."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    with warnings.catch_warnings(action="ignore"):
        with profile(activities=[ProfilerActivity.CUDA]) as profiled:
            work()
            torch.cuda.synchronize()
        return float(sum(each.self_device_time_total for each in profiled.key_averages())) / 1e6


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    by_type = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return by_type or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """From the H100 on, a mask sends attention to cuDNN, which plans anew for each shape."""
    import torch

    if not torch.backends.cuda.cudnn_sdp_enabled():  # another thread may be about to restore it
        yield
        return
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)
