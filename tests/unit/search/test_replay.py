"""The search's defaults, on the recorded grids. benchmarks/replay.py has the whole comparison."""

import statistics

import numpy as np
import pytest
from support import ROOT

from infotune.search.plan.trials import trials_for
from infotune.spaces.presets import load_preset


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
    from replay import mean_epochs, ours, rank_of

    outcomes = [ours(grid, 1, grid.arm.trials, seed) for seed in range(30)]
    assert 15 * mean_epochs(outcomes) <= sum(len(curve.epochs) for curve in grid.ranking)
    assert statistics.median(rank_of(grid, o.choice) for o in outcomes) <= grid.arm.points // 20


def test_a_large_cluster_chooses_at_least_as_well_in_less_time(grid):
    from replay import ours

    def score_and_time(slots):
        trials = trials_for(slots, load_preset("practical", False))
        outcomes = [ours(grid, slots, trials, seed) for seed in range(4)]
        return np.mean([(each.choice.score, each.rounds) for each in outcomes], axis=0)

    (small, slow), (large, fast) = score_and_time(1), score_and_time(64)
    assert large >= small
    assert fast < slow / 2
