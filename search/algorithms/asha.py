"""ASHA (asynchronous successive halving), decided from the study's own record."""

import math
import statistics
from collections.abc import Iterable, Sequence

from infotune.study.runs import Run, merit_after

# One earlier trial, which is often the published one, says too little about the grid.
_FEWEST_PEERS = 2
_EARLY_SHARES = (1 / 8, 1 / 4)  # of a run's steps
_LATEST_EARLY_RUNG = 2 / 3  # of the first epoch. A later one would save too little.


def rungs_for(epochs: int, warmup: float, grace: int | None) -> list[int | float]:
    """List after how many epochs trials are compared.

    The first whole one comes `grace` epochs after warm-up, or without it after a quarter of the
    epochs, and each next is twice as late. With no grace, some lie within the first epoch too.
    """
    early = (share * epochs for share in _EARLY_SHARES if grace is None and share >= warmup)
    rungs = [rung for rung in early if rung <= _LATEST_EARLY_RUNG]
    warm = math.ceil(round(warmup * epochs, 6))
    rung = max(1, warm, epochs // 4) if grace is None else warm + grace
    while rung < epochs:
        rungs.append(rung)
        rung *= 2
    return rungs


def margin_for(validation_rows: int, errors: float) -> float:
    """Convert standard errors of an accuracy into points, at 50%, where they are largest."""
    return errors * 50 / math.sqrt(validation_rows)


def should_prune(
    trial: Run,
    trials: Iterable[Run],
    rungs: Sequence[float],
    margin: float,
    counts_gain: bool = True,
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


def is_hopeless(trial: Run, trials: Iterable[Run], margin: float) -> bool:
    """Return whether `trial`'s latest early score is far below the median of those at its rung."""
    latest = trial.early_scores[-1]
    others = (peer for peer in trials if peer is not trial and peer.status != "failed")
    peers = [e.merit for peer in others for e in peer.early_scores if e.rung == latest.rung]
    return len(peers) >= _FEWEST_PEERS and latest.merit + margin < statistics.median(peers)


def _is_peer(other: Run, trial: Run, rung: int) -> bool:
    if other is trial or other.status == "failed":
        return False
    # A trial that ended on patience keeps its score, or later rungs would lose their best.
    return len(other.epochs) >= rung or other.status == "completed"
