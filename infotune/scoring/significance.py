"""Whether a difference between two objectives is more than the luck of seeds, rows and search."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import special

from infotune.config import Frozen

LEVEL = 0.05
POWER = 0.8
MOST_SEEDS = 1000
_NO_VARIANCE = 1e-18  # a smaller one is rounding
_REPEATED_CHOICES = 4000
# These two are set by `benchmarks/verdicts.py`: the chance that another search finds a finalist's
# equal, and the share of the finalists' variance that is not their one seed's own noise.
_CHANCE_TO_FIND_AGAIN, _SHARE_OF_THE_SEARCH = 0.7, 0.8
WIDEST = 100  # that a difference of two scores in percent can be

Verdict = Literal["better", "worse", "inconclusive"]
Source = Literal["seeds", "rows", "search"]


class Term(NamedTuple):
    """A part of a difference's variance, with its degrees of freedom."""

    variance: float
    freedom: float = math.inf


NO_LUCK = Term(0)


class FinalistScores(Frozen):
    trial: int
    validation: float
    test: float


class OutOfFold(NamedTuple):
    """Without a test split, each seed is scored on the fold that it has left out."""

    folds: int
    left_out: Sequence[int]  # by seed
    score: float  # of all seeds' rows together, which the one row of `Sample.resampled` is of


@dataclass(frozen=True)
class Sample:
    """What is known of one objective's test score."""

    scores: Sequence[float]  # by seed
    resampled: NDArray | None = None  # the same on resamples of the rows, (seeds, resamples)
    search: Term | None = NO_LUCK  # None if there was a search, and its luck is not known
    searched: bool = False
    lower_is_better: bool = False
    out_of_fold: OutOfFold | None = None

    @property
    def mean(self) -> float:
        return self.out_of_fold.score if self.out_of_fold else statistics.fmean(self.scores)

    def by_fold(self) -> dict[int, float]:
        folds = np.array(self.out_of_fold.left_out if self.out_of_fold else [])
        return {fold: np.array(self.scores)[folds == fold].mean() for fold in folds.tolist()}

    def seeds_term(self, seeds: int | None = None) -> Term:
        seeds = seeds or len(self.scores)
        return Term(statistics.variance(self.scores) / seeds, seeds - 1)


class Variance(Frozen):
    seeds: float
    rows: float
    search: float


class Difference(Frozen):
    """A difference of two means. Where it cannot be tested, the tests' fields are None."""

    difference: float
    interval: tuple[float, float] | None = None  # 95%, for this comparison alone
    p_value: float | None = None
    p_adjusted: float | None = None
    verdict: Verdict = "inconclusive"
    # If inconclusive: the seeds of each that would settle it. None if MOST_SEEDS would not.
    seeds_needed: int | None = None
    variance: Variance | None = None
    freedom: float | None = None  # None also where it is infinite
    # The luck that was measured. Without the search's, the verdict is about the settings alone.
    covers: list[Source] = []
    interval_for_settings: tuple[float, float] | None = None  # without the search's part
    verdict_for_settings: Verdict = "inconclusive"
    p_welch: float | None = None  # the papers' test, on the seeds alone


class _Terms(NamedTuple):
    seeds: list[Term]
    rows: list[Term]  # empty if unknown, as is the next
    search: list[Term]


class _Test(NamedTuple):
    p_value: float
    interval: tuple[float, float]
    freedom: float


def search_term(
    finalists: Sequence[FinalistScores], same_points: bool, validation_std: float | None
) -> Term:
    """Estimate how much another search's winner would differ. `finalists` begin with the winner.

    The choice is repeated, with a seed's noise on each validation score. Unless every search tries
    the `same_points`, a finalist may also be missed. Each counts as often as it then wins.
    """
    rng, shape = np.random.default_rng(0), (_REPEATED_CHOICES, len(finalists))
    validation, test = np.array([(each.validation, each.test) for each in finalists]).T
    behind = np.abs(validation - validation[0]) + rng.normal(0, validation_std or 0, shape)
    is_tried = (rng.random(shape) < _CHANCE_TO_FIND_AGAIN) | same_points
    is_tried[~is_tried.any(axis=1), -1] = True
    winners = np.where(is_tried, behind, np.inf).argmin(axis=1)
    return Term(_SHARE_OF_THE_SEARCH * float(test[winners].var()), len(finalists) - 1)


def rows_variance(first: NDArray, second: NDArray) -> float:
    """Estimate the variance from the choice of rows, less what the seeds' own variance holds."""
    shared = np.var(first.mean(axis=0) - second.mean(axis=0), ddof=1)
    for scores in (first, second):
        seeds = len(scores)
        shared -= np.var(scores - scores.mean(axis=0), axis=1, ddof=1).sum() / (seeds * (seeds - 1))
    return max(0.0, float(shared))


def differences(pairs: Sequence[tuple[Sample, Sample]]) -> list[Difference]:
    """Test each pair by a t-test, with Holm's correction over all the pairs."""
    gaps = [first.mean - second.mean for first, second in pairs]
    terms = [_terms(*pair) for pair in pairs]
    tests = [_t_test(g, t.seeds + t.rows + t.search) for g, t in zip(gaps, terms, strict=True)]
    of_settings = [_t_test(g, t.seeds + t.rows) for g, t in zip(gaps, terms, strict=True)]
    tests = list(map(_no_surer_than, tests, of_settings))
    adjusted, adjusted_for_settings = _adjusted(tests), _adjusted(of_settings)
    found = []
    for place, (gap, parts, test) in enumerate(zip(gaps, terms, tests, strict=True)):
        if test is None:
            found.append(Difference(difference=gap))
            continue
        gain = -gap if pairs[place][0].lower_is_better else gap
        verdict, needed = _verdict(gain, adjusted[place]), None
        of_seeds = not pairs[place][0].out_of_fold
        if verdict == "inconclusive" and of_seeds:
            # The strictest of Holm's levels, since the other comparisons may stay open.
            fixed, level = parts.rows + parts.search, LEVEL / len(adjusted)
            needed = seeds_needed(*pairs[place], fixed, level)
        settings, welch = of_settings[place], _t_test(gap, parts.seeds)
        variances = {name: _sum(each).variance for name, each in parts._asdict().items()}
        widest = math.inf if pairs[place][0].lower_is_better else WIDEST
        found.append(
            Difference(
                difference=gap,
                interval=_within(widest, gap, test.interval),
                p_value=test.p_value,
                p_adjusted=adjusted[place],
                verdict=verdict,
                seeds_needed=needed,
                variance=Variance(**variances),
                freedom=test.freedom if math.isfinite(test.freedom) else None,
                covers=[name for name in get_args(Source) if getattr(parts, name)],
                interval_for_settings=settings and _within(widest, gap, settings.interval),
                verdict_for_settings=_verdict(gain, adjusted_for_settings.get(place, 1)),
                p_welch=welch.p_value if welch and of_seeds else None,
            )
        )
    return found


def differences_over_tasks(gaps: Sequence[Sequence[float]]) -> list[Difference]:
    """Test each list of differences, in percent, by a t-test with the tasks as the sample."""
    means = [statistics.fmean(each) for each in gaps]
    terms = (Term(statistics.variance(each) / len(each), len(each) - 1) for each in gaps)
    tests = [_t_test(mean, [term]) for mean, term in zip(means, terms, strict=True)]
    adjusted = _adjusted(tests)
    return [
        Difference(
            difference=mean,
            interval=test and _within(WIDEST, mean, test.interval),
            p_value=test and test.p_value,
            p_adjusted=adjusted.get(place),
            verdict=_verdict(mean, adjusted.get(place, 1)),
        )
        for place, (mean, test) in enumerate(zip(means, tests, strict=True))
    ]


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[place])
        adjusted[place] = min(1.0, highest)
    return adjusted


def seeds_needed(first: Sample, second: Sample, fixed: list[Term], level: float) -> int | None:
    """Find how many seeds a test at `level` needs to detect the difference with chance POWER.

    `fixed` holds the terms that no seed reduces.
    """
    gap = abs(first.mean - second.mean)

    def suffices(seeds: int) -> bool:
        variance, freedom = _sum([first.seeds_term(seeds), second.seeds_term(seeds), *fixed])
        freedom = min(freedom, 1e6)
        critical = special.stdtrit(freedom, 1 - level / 2)
        power = 1 - special.nctdtr(freedom, gap / math.sqrt(variance), critical)
        return not power < POWER  # SciPy gives NaN far out in the tail, where the power is 1

    counts = range(min(len(first.scores), len(second.scores)) + 1, MOST_SEEDS + 1)
    place = bisect_left(counts, True, key=suffices)
    return counts[place] if place < len(counts) else None


def _terms(first: Sample, second: Sample) -> _Terms:
    if min(len(first.scores), len(second.scores)) < 2:
        return _Terms([], [], [])
    rows, search = [], []
    if first.search and second.search and (first.searched or second.searched):
        search = [first.search, second.search]
    if first.out_of_fold:
        return _terms_out_of_fold(first, second, search)
    if first.resampled is not None and second.resampled is not None:
        rows = [Term(rows_variance(first.resampled, second.resampled))]
    return _Terms([first.seeds_term(), second.seeds_term()], rows, search)


def _terms_out_of_fold(first: Sample, second: Sample, search: list[Term]) -> _Terms:
    """Folds share training rows, which Nadeau and Bengio's (2003) variance allows for.

    A few folds may agree by chance, so it is at least what resampling the rows gives.
    """
    ours, theirs = first.by_fold(), second.by_fold()
    if not first.out_of_fold or ours.keys() != theirs.keys() or len(ours) < 2:
        return _Terms([], [], [])
    spread = statistics.variance(ours[fold] - theirs[fold] for fold in ours)
    whole = spread * (1 / len(ours) + 1 / (first.out_of_fold.folds - 1))
    rows = float(np.var(np.asarray(first.resampled) - second.resampled, ddof=1))
    return _Terms([Term(max(0.0, whole - rows), len(ours) - 1)], [Term(rows)], search)


def _sum(terms: Sequence[Term]) -> Term:
    """Add independent terms, with Satterthwaite's degrees of freedom."""
    variance = sum(term.variance for term in terms)
    spread = sum(term.variance**2 / term.freedom for term in terms)
    return Term(variance, variance**2 / spread if spread else math.inf)


def _t_test(gap: float, terms: Sequence[Term]) -> _Test | None:
    variance, freedom = _sum(terms)
    if variance <= _NO_VARIANCE:
        return None
    error = math.sqrt(variance)
    reach = float(special.stdtrit(freedom, 1 - LEVEL / 2)) * error
    p_value = float(2 * special.stdtr(freedom, -abs(gap) / error))
    return _Test(p_value, (gap - reach, gap + reach), freedom)


def _within(widest: float, gap: float, interval: tuple[float, float]) -> tuple[float, float]:
    return max(interval[0], min(gap, -widest)), min(interval[1], max(gap, widest))


def _no_surer_than(test: _Test | None, other: _Test | None) -> _Test | None:
    """With few seeds, the search's term can add so much freedom that it narrows a test."""
    if not (test and other):
        return test
    wider = max(test, other, key=lambda each: each.interval[1])
    return wider._replace(p_value=max(test.p_value, other.p_value))


def _adjusted(tests: Sequence[_Test | None]) -> dict[int, float]:
    p_values = {place: test.p_value for place, test in enumerate(tests) if test}
    return dict(zip(p_values, holm(list(p_values.values())), strict=True))


def _verdict(gain: float, p_adjusted: float) -> Verdict:
    return ("better" if gain > 0 else "worse") if p_adjusted < LEVEL else "inconclusive"
