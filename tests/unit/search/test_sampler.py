import itertools
import statistics
from collections import Counter
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infotune.config import Range
from infotune.request.training import StudyRequest
from infotune.scoring.metrics import WORST_SCORE
from infotune.search.algorithms.sampler import SAMPLERS, GpSampler, RandomSampler, TpeSampler
from infotune.spaces.grids import load_grid

CIFM = load_grid("paper", "cifm", "classification", 5e-5)


def search(sampler, trials, score):
    points = []
    while len(points) < trials and (point := sampler.ask()) is not None:
        points.append(point)
        sampler.tell(point, score(point))
    return points


def quality(point):
    return 10 * (point["beta"] == 0.1) + 5 * (point["radius"] == 1) + 3 * point["rate"]


@pytest.mark.parametrize("kind", [TpeSampler, RandomSampler])
@given(
    sizes=st.lists(st.integers(1, 3), max_size=3), seed=st.integers(0, 99), lag=st.integers(0, 4)
)
def test_each_point_comes_once_and_then_the_grid_ends(kind, sizes, seed, lag):
    grid = {f"setting{axis}": list(range(size)) for axis, size in enumerate(sizes)}
    sampler, points = kind(grid, trials=30, seed=seed), []
    while (point := sampler.ask()) is not None:
        points.append(point)
        if len(points) > lag:  # as with several workers, scores arrive late
            sampler.tell(points[-1 - lag], sum(points[-1 - lag].values()))
    assert sorted(tuple(p.values()) for p in points) == list(itertools.product(*grid.values()))


def test_the_given_point_goes_first():
    first = {name: values[-1] for name, values in CIFM.items()}
    points = search(TpeSampler(CIFM, 40, seed=0, starts=[first]), 40, lambda point: point == first)
    assert points[0] == first
    assert first not in points[1:]


def test_the_seed_decides_the_order():
    first, again, other = (search(TpeSampler(CIFM, 12, seed), 12, quality) for seed in (0, 0, 1))
    assert first == again != other


def test_later_points_are_better_than_the_grids_average():
    grid = [dict(zip(CIFM, values, strict=True)) for values in itertools.product(*CIFM.values())]
    later = [p for seed in range(10) for p in search(TpeSampler(CIFM, 12, seed), 12, quality)[6:]]
    assert statistics.fmean(map(quality, later)) > 1.2 * statistics.fmean(map(quality, grid))


def test_ranges_are_drawn_on_their_scale_and_searched():
    grid = {"rate": Range(low=1e-6, high=1.0, log=True), "share": Range(low=0.0, high=1.0)}
    drawn = [TpeSampler(grid, 9, seed).ask() for seed in range(100)]
    assert 1e-4 < statistics.median(point["rate"] for point in drawn) < 1e-2
    assert 0.35 < statistics.median(point["share"] for point in drawn) < 0.65
    assert all(point[name] in grid[name] for point in drawn for name in grid)
    assert all(len(f"{point['rate']:e}".partition("e")[0].rstrip("0")) <= 5 for point in drawn)
    later = search(TpeSampler(grid, 40, seed=0), 40, lambda point: -abs(point["share"] - 0.9))[20:]
    assert statistics.median(point["share"] for point in later) > 0.75


def test_a_range_of_whole_numbers_is_used_up_like_a_list():
    grid = {"epochs": Range(low=3, high=7), "normalize": [False, True]}
    points = search(
        TpeSampler(grid, 99, 0, [{"epochs": 7, "normalize": True}]), 99, lambda p: p["epochs"]
    )
    assert sorted(tuple(p.values()) for p in points) == [*itertools.product(range(3, 8), (0, 1))]
    assert {type(point["epochs"]) for point in points} == {int}


def test_a_list_of_numbers_is_searched_as_ordered():
    def distance(point):
        return abs(point["beta"] - 70)

    searches = (TpeSampler({"beta": list(range(100))}, 16, seed) for seed in range(10))
    later = [p for sampler in searches for p in search(sampler, 16, lambda p: -distance(p))[8:]]
    assert statistics.median(map(distance, later)) < 10  # 25 for a blind choice


def test_every_sampler_that_the_command_offers_exists():
    assert tuple(SAMPLERS) == get_args(StudyRequest.model_fields["sampler"].annotation)


def test_the_gaussian_process_uses_up_a_grid_with_late_scores_and_failures():
    sampler, points = GpSampler({"a": [1, 2, 3, 4], "b": ["x", "y"]}, 8, seed=0), []
    while (point := sampler.ask()) is not None:
        points.append(point)
        if len(points) > 1:
            sampler.tell(points[-2], WORST_SCORE if points[-2]["a"] == 2 else points[-2]["a"])
    assert sorted(tuple(p.values()) for p in points) == [*itertools.product([1, 2, 3, 4], "xy")]


def test_the_gaussian_process_finds_a_peak_beside_a_region_that_fails():
    def score(point):
        return WORST_SCORE if point["x"] < 0.25 else 60 - 10 * (point["x"] - 0.7) ** 2

    for seed in range(2):
        points = search(GpSampler({"x": Range(low=0.0, high=1.0)}, 10, seed), 10, score)
        assert max(points, key=score)["x"] == pytest.approx(0.7, abs=0.02)


def test_random_points_are_uniform_among_the_untried_ones_and_ignore_the_scores():
    grid, seconds = {"a": list(range(6))}, Counter()
    for seed in range(1000):
        sampler = RandomSampler(grid, 2, seed, starts=[{"a": 0}])
        seconds[search(sampler, 2, lambda point: 0)[1]["a"]] += 1
    assert seconds[0] == 0
    assert stats.chisquare([seconds[value] for value in range(1, 6)]).pvalue > 0.01
    rising, falling = (
        search(RandomSampler(CIFM, 12, 0), 12, score) for score in (quality, lambda p: -quality(p))
    )
    assert rising == falling


def test_random_points_follow_the_scale_of_a_range():
    grid = {"rate": Range(low=1e-6, high=1.0, log=True), "epochs": Range(low=3, high=5)}
    points = search(RandomSampler(grid, 300, 0), 300, lambda point: 0)
    rates = [point["rate"] for point in points]
    assert stats.kstest(rates, stats.loguniform(1e-6, 1).cdf).pvalue > 0.01
    epochs = Counter(point["epochs"] for point in points)
    assert sorted(epochs) == [3, 4, 5]
    assert stats.chisquare(list(epochs.values())).pvalue > 0.01
