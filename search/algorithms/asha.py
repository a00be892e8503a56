"""ASHA (asynchronous successive halving), decided from the study's own record."""

import math
import statistics
from collections.abc import Iterable, Sequence

from infotune.study.runs import Run, merit_after

# One earlier trial, which is often the published one, says too little about the grid.
_FEWEST_PEERS = 2


def rungs_for(epochs: int, warmup: float, grace: int | None) -> list[int]:
    """List the epochs at which trials are compared.

    The first comes `grace` epochs after warm-up, or without it after a quarter of the epochs. Each
    next one is twice as late.
    """
    warm = math.ceil(round(warmup * epochs, 6))
    rungs, rung = [], max(1, warm, epochs // 4) if grace is None else warm + grace
    while rung < epochs:
        rungs.append(rung)
        rung *= 2
    return rungs


def margin_for(validation_rows: int, errors: float) -> float:
    """Convert standard errors of an accuracy into points, at 50%, where they are largest."""
    return errors * 50 / math.sqrt(validation_rows)


def should_prune(
    trial: Run, trials: Iterable[Run], rungs: Sequence[int], margin: float, counts_gain: bool = True
) -> bool:
    """Return whether `trial` is at a rung, and too far below the median of the trials there.

    A slow starter may still be improving, so `counts_gain` counts its latest gain once more.
    `margin` spares a trial whose score has stalled for a while.
    """
    rung = len(trial.epochs)
    if rung not in rungs:
        return False
    peers = [merit_after(peer.epochs, rung) for peer in trials if _is_peer(peer, trial, rung)]
    if len(peers) < _FEWEST_PEERS:
        return False
    score = merit_after(trial.epochs, rung)
    gain = max(0.0, score - merit_after(trial.epochs, max(1, rung - 1)))
    return score + counts_gain * gain + margin < statistics.median(peers)


def _is_peer(other: Run, trial: Run, rung: int) -> bool:
    if other is trial or other.status == "failed":
        return False
    # A trial that ended on patience keeps its score, or later rungs would lose their best.
    return len(other.epochs) >= rung or other.status == "completed"
