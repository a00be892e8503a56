"""Whether a difference between two objectives' seeds is more than chance."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

from scipy import stats

from infotune.config import Frozen
from infotune.reports.data.results import Scores

LEVEL = 0.05
POWER = 0.8
MOST_SEEDS = 1000
# Scores are in percent. A smaller spread than this is rounding.
_NO_SPREAD = 1e-9


class Difference(Frozen):
    """A difference of two means. Without any spread over seeds, the test's fields are None."""

    difference: float
    interval: tuple[float, float] | None  # 95%, for this comparison alone
    p_value: float | None
    p_adjusted: float | None
    verdict: Literal["better", "worse", "inconclusive"]
    # If inconclusive: the seeds of each that would settle it. None if MOST_SEEDS would not.
    seeds_needed: int | None


def differences(pairs: Sequence[tuple[Scores, Scores]]) -> list[Difference]:
    """Test each pair by Welch's t-test, with Holm's correction over all the pairs."""
    tests = {place: _welch(*pair) for place, pair in enumerate(pairs) if _testable(*pair)}
    adjusted = dict(zip(tests, holm([p for p, _ in tests.values()]), strict=True))
    found = []
    for place, (scores, reference) in enumerate(pairs):
        gap = scores.mean - reference.mean
        p_value, interval = tests.get(place, (None, None))
        settled = adjusted.get(place, 1.0) < LEVEL
        open_question = place in tests and not settled
        # The strictest of Holm's levels, since the other comparisons may stay open.
        needed = seeds_needed(scores, reference, LEVEL / len(tests)) if open_question else None
        found.append(
            Difference(
                difference=gap,
                interval=interval,
                p_value=p_value,
                p_adjusted=adjusted.get(place),
                verdict=("better" if gap > 0 else "worse") if settled else "inconclusive",
                seeds_needed=needed,
            )
        )
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[place])
        adjusted[place] = min(1.0, highest)
    return adjusted


def seeds_needed(scores: Scores, reference: Scores, level: float) -> int | None:
    """Find how many seeds a test at `level` needs to detect the difference with chance POWER."""
    first, second = (scores.std or 0) ** 2, (reference.std or 0) ** 2

    def suffices(seeds: int) -> bool:
        freedom = (seeds - 1) * (first + second) ** 2 / (first**2 + second**2)
        shift = abs(scores.mean - reference.mean) / math.sqrt((first + second) / seeds)
        # SciPy gives NaN far out in the tail, where the power is 1.
        return not stats.nct.sf(stats.t.isf(level / 2, freedom), freedom, shift) < POWER

    counts = range(min(len(scores.values), len(reference.values)) + 1, MOST_SEEDS + 1)
    place = bisect_left(counts, True, key=suffices)
    return counts[place] if place < len(counts) else None


def _testable(scores: Scores, reference: Scores) -> bool:
    if scores.std is None or reference.std is None:
        return False
    return max(scores.std, reference.std) > _NO_SPREAD


def _welch(scores: Scores, reference: Scores) -> tuple[float, tuple[float, float]]:
    first, second = ((s.std or 0) ** 2 / len(s.values) for s in (scores, reference))
    freedom = (first + second) ** 2 / (
        first**2 / (len(scores.values) - 1) + second**2 / (len(reference.values) - 1)
    )
    gap, error = scores.mean - reference.mean, math.sqrt(first + second)
    reach = float(stats.t.isf(LEVEL / 2, freedom)) * error
    return float(2 * stats.t.sf(abs(gap) / error, freedom)), (gap - reach, gap + reach)
