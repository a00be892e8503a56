"""The search's defaults, on the recorded grids. benchmarks/replay.py has the whole comparison."""

import statistics

import pytest
from support import ROOT


@pytest.fixture(params=["cifm", "spc"])
def grid(request, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from recorded import RecordedGrid

    return RecordedGrid(request.param)


def test_every_point_has_a_curve_and_an_exhaustive_replay_finds_the_best(grid):
    from recorded import Peer, replay

    search = replay(grid, Peer(grid.arm, seed=0, tpe=False, asha=None), workers=8, trials=1000)
    assert len(search.trials) == len(grid.ranking) == grid.arm.points
    assert search.choice.score == grid.ranking[0].score
    assert search.epochs == sum(len(curve.epochs) for curve in grid.ranking)


def test_the_defaults_find_a_top_point_in_a_fifteenth_of_the_epochs(grid):
    from alternatives import Alternative
    from replay import mean_epochs, ours, rank_of

    outcomes = [ours(grid, 1, Alternative(), grid.arm.trials, seed) for seed in range(30)]
    assert 15 * mean_epochs(outcomes) <= sum(len(curve.epochs) for curve in grid.ranking)
    assert statistics.median(rank_of(grid, o.choice) for o in outcomes) <= grid.arm.points // 20
