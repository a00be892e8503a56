"""Compute when the last of several runs ends, on a given number of workers."""

import heapq
from collections.abc import Sequence


def seconds_in_order(runs: Sequence[float], slots: int) -> float:
    """Each run starts on the first worker that is free, and keeps it to its end."""
    free_at = [0.0] * slots
    for seconds in runs:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def seconds_shared(runs: Sequence[float], slots: int) -> float:
    """Runs are paused so that they finish together, but none can use two workers."""
    return max([sum(runs) / slots, *runs])
