"""Keep runs off the GPUs that other programs have filled. Ray knows only of its own work."""

from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from infotune.messages import user_log

_SECONDS_TO_START = 30


@ray.remote(num_cpus=0, num_gpus=1)
class _Holder:
    def gpu(self) -> str:
        return ray.get_runtime_context().get_accelerator_ids()["GPU"][0]


def hold(node_id: str, gpus: int, taken: Sequence[str]) -> list[Any]:
    """Book the `taken` GPUs for as long as the returned actors are kept.

    Ray cannot be asked for a certain one, so all are booked, and the others are given back.
    """
    if not taken:
        return []
    user_log.info(f"GPU {', '.join(taken)} is left out, since other programs use its memory.")
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    holder: Any = _Holder
    actors = [holder.options(scheduling_strategy=there).remote() for _ in range(gpus)]
    asked = {actor.gpu.remote(): actor for actor in actors}
    # One that does not start waits for a GPU that another job has booked.
    ready, _ = ray.wait([*asked], num_returns=gpus, timeout=_SECONDS_TO_START)
    kept = [answer for answer in ready if ray.get(answer) in taken]
    for answer in asked.keys() - kept:
        ray.kill(asked[answer])
    return [asked[answer] for answer in kept]
