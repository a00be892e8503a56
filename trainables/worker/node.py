"""Check a node before its first work, since it may have joined the cluster late."""

from infotune import gpu
from infotune.clock import Clock
from infotune.study.versions import differing, worker_versions

_SECONDS_FOR_A_GPU_TO_EMPTY = 20  # of a worker that has just ended


class NodeError(Exception):
    """This node cannot run any trial."""


def prepare_node(versions: dict[str, str], gpu_share: float, clock: Clock) -> None:
    """`versions` are the driver's. This process then keeps to its share of a GPU."""
    if difference := differing(versions, worker_versions()):
        raise NodeError(f"it has {difference}. Install requirements.txt there")
    if gpu_share:
        if gpu.fault() == gpu.FULL:
            clock.sleep(_SECONDS_FOR_A_GPU_TO_EMPTY)
        if fault := gpu.fault():
            raise NodeError(f"it {fault}")
        gpu.cap_memory(gpu_share)
