import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infotune.reports.content.answers import p_text
from infotune.reports.data.results import Scores
from infotune.scoring.significance import (
    FinalistScores,
    Sample,
    Term,
    differences,
    differences_over_tasks,
    holm,
    rows_variance,
    search_term,
    seeds_needed,
)

SAMPLES = st.lists(
    st.integers(0, 10_000).map(lambda n: n / 100), min_size=2, max_size=9, unique=True
)


def compare(*pairs):
    return differences([(Sample(ours), Sample(baseline)) for ours, baseline in pairs])


def five(mean, std):
    return (mean + std * stats.zscore(range(5), ddof=1)).tolist()


def finalists(*scores):
    return [FinalistScores(trial=n, validation=v, test=t) for n, (v, t) in enumerate(scores)]


def test_the_worked_case():
    def sample(scores, rows, variance):
        luck = np.sqrt(rows) * stats.zscore(range(1000), ddof=1)
        return Sample(scores, np.array(scores)[:, None] + luck, Term(variance / 2, 3), True)

    [found] = differences([(sample(five(-1.72, 1.01), 0.16, 0.5), sample(five(0, 1.11), 0, 1))])
    assert found.variance.model_dump() == pytest.approx(
        {"seeds": 1.3604 - 0.16 - 0.75, "rows": 0.16, "search": 0.75}, abs=1e-4
    )
    assert found.freedom == pytest.approx(14.26, abs=0.005)
    assert found.interval == pytest.approx((-1.72 - 2.497, -1.72 + 2.497), abs=0.001)
    assert found.p_value == pytest.approx(0.162, abs=0.0005)
    assert found.p_welch == pytest.approx(
        stats.ttest_ind_from_stats(-1.72, 1.01, 5, 0, 1.11, 5, False).pvalue
    )
    assert (found.verdict, found.verdict_for_settings) == ("inconclusive", "worse")
    assert found.interval[0] < found.interval_for_settings[0] < found.interval_for_settings[1] < 0
    assert (found.covers, found.seeds_needed) == (["seeds", "rows", "search"], None)


@pytest.mark.parametrize("shared", [0, 0.5])
def test_the_rows_count_only_for_what_a_methods_seeds_share(shared):
    random = np.random.default_rng(0)
    common = random.normal(0, 3, 20_000)  # to both methods, so it is in no difference
    first, second = (
        common + random.normal(0, shared**0.5, 20_000) + random.normal(0, 1, (seeds, 20_000))
        for seeds in (5, 3)
    )
    assert rows_variance(first, second) == pytest.approx(2 * shared, abs=0.04)


def test_a_finalist_counts_as_often_as_it_would_win():
    two = finalists((70, 60), (69, 70))
    noisy, missed = stats.norm.cdf(-1 / 2**0.5), 0.3
    for chance, found in ((noisy, search_term(two, True, 1)), (missed, search_term(two, False, 0))):
        assert found == (pytest.approx(0.8 * 100 * chance * (1 - chance), rel=0.05), 1)


def test_a_finalist_far_behind_hardly_counts():
    close = (44, 44), (43.5, 45), (43, 43)
    without, with_it = (finalists(*close, last) for last in ((43, 44), (36, 36)))
    assert search_term(with_it, True, 0.7).variance < 1.2 * search_term(without, True, 0.7).variance
    # It wins only where another search misses all three of the others.
    winner = stats.rv_discrete(values=([44, 45, 43, 36], [0.7, 0.3 * 0.7, 0.3**2 * 0.7, 0.3**3]))
    assert search_term(with_it, False, 0).variance == pytest.approx(0.8 * winner.var(), rel=0.15)


def test_searches_of_the_same_points_seldom_get_a_verdict():
    rng = np.random.default_rng(0)

    def searched(true):
        validation, test = true + rng.normal(0, 0.7, (2, len(true)))
        best = np.argsort(-validation)[:4]
        seeds = true[best[0]] + rng.normal(0, 0.7, (2, 5))
        some = finalists(*zip(validation[best], test[best], strict=True))
        return Sample(seeds[0].tolist(), None, search_term(some, True, seeds[1].std(ddof=1)), True)

    grids = rng.normal(50, 1.5, (400, 5))
    verdicts = [differences([(searched(true), searched(true))])[0].verdict for true in grids]
    assert 0.93 * len(grids) <= verdicts.count("inconclusive") < len(grids)


def test_an_interval_stays_within_what_two_scores_can_differ_by():
    [found] = compare(([60, 85], [79, 79.5]))
    assert found.interval == found.interval_for_settings == (-100, 100)
    errors = [Sample(each, lower_is_better=True) for each in ([60, 85], [79, 79.5])]
    assert differences([tuple(errors)])[0].interval[0] < -100


def test_the_mean_over_tasks_has_scipys_t_test():
    gaps = [[1.2, 0.4, 2.1, 1.0, 0.9], [-1, 2, 0.5]]
    expected = [stats.ttest_1samp(each, 0) for each in gaps]
    found = differences_over_tasks(gaps)
    assert [each.verdict for each in found] == ["better", "inconclusive"]
    assert [each.p_adjusted for each in found] == pytest.approx(holm([e.pvalue for e in expected]))
    assert found[0].interval == pytest.approx(tuple(expected[0].confidence_interval(0.95)))


def test_where_one_searchs_luck_is_unknown_the_verdict_is_on_the_settings():
    known, old = Sample(five(3, 1), None, Term(9, 3), True), Sample(five(0, 1), None, None, True)
    [found] = differences([(known, old)])
    assert (found.covers, found.verdict, found.p_value) == (["seeds"], "better", found.p_welch)


@given(SAMPLES, SAMPLES)
def test_with_no_search_or_rows_the_test_is_scipys_welch(ours, baseline):
    [found] = compare((ours, baseline))
    expected = stats.ttest_ind(ours, baseline, equal_var=False)
    assert found.difference == pytest.approx(np.mean(ours) - np.mean(baseline), abs=1e-9)
    assert found.p_value == found.p_adjusted == found.p_welch == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(np.clip(expected.confidence_interval(0.95), -100, 100))
    assert (found.freedom, found.covers) == (pytest.approx(expected.df), ["seeds"])
    assert Scores.of(ours).std == pytest.approx(stats.tstd(ours))
    assert (found.verdict == "inconclusive") == (found.interval[0] <= 0 <= found.interval[1])


def test_holm_on_a_worked_example():
    # In rising order: 0.005 × 4, 0.01 × 3, 0.03 × 2, and 0.04 × 1 raised to the one before.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_the_closed_test_of_bonferronis(p_values):
    places = range(len(p_values))
    subsets = [
        [p for i, p in enumerate(p_values) if bits >> i & 1] for bits in range(2 ** len(p_values))
    ]
    closed = [
        max(min(1, len(s) * min(s)) for bits, s in enumerate(subsets) if bits >> i & 1)
        for i in places
    ]
    assert holm(p_values) == pytest.approx(closed)


def test_the_verdict_follows_the_corrected_p_and_the_sign():
    baseline, near = [50, 51, 52, 53, 54], [52.4, 53.4, 54.4, 55.4, 56.4]
    assert compare((near, baseline))[0].verdict == "better"
    assert compare((baseline, near))[0].verdict == "worse"
    found, _ = compare((near, baseline), (baseline, baseline))
    assert (found.p_value < 0.05 < found.p_adjusted, found.verdict) == (True, "inconclusive")


@pytest.mark.parametrize(("seeds", "spreads"), [(5, [1]), (5, [1, 3, 0.3]), (2, [1]), (3, [1, 1])])
def test_equal_methods_get_a_verdict_at_most_one_time_in_twenty(seeds, spreads):
    random, reports = np.random.default_rng(0), 1000
    wrong = 0
    for _ in range(reports):
        baseline = random.normal(70, 1, seeds).tolist()
        found = compare(*((random.normal(70, s, seeds).tolist(), baseline) for s in spreads))
        wrong += any(each.verdict != "inconclusive" for each in found)
    assert 0 < wrong <= stats.binom.ppf(0.975, reports, 0.05)


@pytest.mark.parametrize(("gap", "other_spread"), [(1, 1), (0.5, 1), (1, 2)])
def test_the_advised_seeds_find_the_difference_four_times_in_five(gap, other_spread):
    seeds = seeds_needed(Sample(five(gap, other_spread)), Sample(five(0, 1)), [], level=0.05)
    random = np.random.default_rng(0)
    samples = random.normal(gap, other_spread, (seeds, 4000)), random.normal(0, 1, (seeds, 4000))
    assert 0.78 < np.mean(stats.ttest_ind(*samples, equal_var=False).pvalue < 0.05) < 0.84


@pytest.mark.parametrize(("ours", "baseline"), [([90], [10]), ([90], [1, 2]), ([9, 9], [1, 1])])
def test_without_a_spread_nothing_is_claimed(ours, baseline):
    [found] = compare((ours, baseline))
    assert (found.verdict, found.interval, found.p_value) == ("inconclusive", None, None)


def test_no_number_of_seeds_settles_a_difference_of_nothing():
    assert compare(([1, 2, 3], [3, 2, 1]))[0].seeds_needed is None


def test_a_shown_p_stays_on_its_side_of_the_level():
    assert [p_text(p) for p in (0.0499, 0.05, 0.0002)] == ["0.049", "0.050", "<0.001"]


@given(st.floats(0, 4), st.floats(0.01, 3), st.floats(0, 20))
def test_an_objectives_interval_is_never_narrower_than_that_of_its_settings(search, spread, gap):
    first = Sample([gap, gap + spread], None, Term(search, 3), searched=True)
    [found] = differences([(first, Sample([0, 0.1], None, Term(search, 3), searched=True))])
    assert found.interval[1] >= found.interval_for_settings[1]
    assert found.verdict == "inconclusive" or found.verdict == found.verdict_for_settings
