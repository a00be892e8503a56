import itertools
import statistics

from hypothesis import given
from hypothesis import strategies as st

from infotune.config import Range
from infotune.search.algorithms.sampler import Sampler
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


@given(
    sizes=st.lists(st.integers(1, 3), max_size=3), seed=st.integers(0, 99), lag=st.integers(0, 4)
)
def test_each_point_comes_once_and_then_the_grid_ends(sizes, seed, lag):
    grid = {f"setting{axis}": list(range(size)) for axis, size in enumerate(sizes)}
    sampler, points = Sampler(grid, trials=30, seed=seed), []
    while (point := sampler.ask()) is not None:
        points.append(point)
        if len(points) > lag:  # as with several workers, scores arrive late
            sampler.tell(points[-1 - lag], sum(points[-1 - lag].values()))
    assert sorted(tuple(p.values()) for p in points) == list(itertools.product(*grid.values()))


def test_the_given_point_goes_first():
    first = {name: values[-1] for name, values in CIFM.items()}
    points = search(Sampler(CIFM, 40, seed=0, first=first), 40, lambda point: point == first)
    assert points[0] == first
    assert first not in points[1:]


def test_the_seed_decides_the_order():
    first, again, other = (search(Sampler(CIFM, 12, seed), 12, quality) for seed in (0, 0, 1))
    assert first == again != other


def test_later_points_are_better_than_the_grids_average():
    grid = [dict(zip(CIFM, values, strict=True)) for values in itertools.product(*CIFM.values())]
    later = [p for seed in range(10) for p in search(Sampler(CIFM, 12, seed), 12, quality)[6:]]
    assert statistics.fmean(map(quality, later)) > 1.2 * statistics.fmean(map(quality, grid))


def test_ranges_are_drawn_on_their_scale_and_searched():
    grid = {"rate": Range(low=1e-6, high=1.0, log=True), "share": Range(low=0.0, high=1.0)}
    drawn = [Sampler(grid, 9, seed).ask() for seed in range(100)]
    assert 1e-4 < statistics.median(point["rate"] for point in drawn) < 1e-2
    assert 0.35 < statistics.median(point["share"] for point in drawn) < 0.65
    assert all(point[name] in grid[name] for point in drawn for name in grid)
    assert all(len(f"{point['rate']:e}".partition("e")[0].rstrip("0")) <= 5 for point in drawn)
    later = search(Sampler(grid, 40, seed=0), 40, lambda point: -abs(point["share"] - 0.9))[20:]
    assert statistics.median(point["share"] for point in later) > 0.75


def test_a_range_of_whole_numbers_is_used_up_like_a_list():
    grid = {"epochs": Range(low=3, high=7), "normalize": [False, True]}
    points = search(
        Sampler(grid, 99, 0, {"epochs": 7, "normalize": True}), 99, lambda p: p["epochs"]
    )
    assert sorted(tuple(p.values()) for p in points) == [*itertools.product(range(3, 8), (0, 1))]
    assert {type(point["epochs"]) for point in points} == {int}


def test_a_list_of_numbers_is_searched_as_ordered():
    def distance(point):
        return abs(point["beta"] - 70)

    searches = (Sampler({"beta": list(range(100))}, 16, seed) for seed in range(10))
    later = [p for sampler in searches for p in search(sampler, 16, lambda p: -distance(p))[8:]]
    assert statistics.median(map(distance, later)) < 10  # 25 for a blind choice
