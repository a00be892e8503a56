"""How often the report gives a verdict when one objective is searched twice, on a recorded grid.

    python benchmarks/verdicts.py [--trials 16] [--seeds 5]

The searches are the product's own, on curves whose seed noise is drawn anew for each search.
"""

import argparse
import itertools
import statistics
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from recorded import Curve, Infotune, RecordedGrid, replay

from infotune.config import Point
from infotune.scoring.resampling import RESAMPLES
from infotune.scoring.significance import (
    LEVEL,
    FinalistScores,
    Sample,
    differences,
    search_term,
)
from infotune.search.algorithms.arm_search import ArmSearch
from infotune.study.plan import FINALISTS

GRIDS = ("cifm", "spc", "isear-spc", "irony-spc")
TRUE_GAP = 4


class Landscape:
    """Each point's true validation and test score, and the noise that a seed adds to them."""

    def __init__(self, grid: RecordedGrid) -> None:
        self.grid = grid
        pairs = [(c, again) for c in grid.ranking if (again := grid.repeated(c, 1))]
        changes = np.array([_scores(again) - _scores(first) for first, again in pairs])
        # A search's trials share one seed, so what it does to all of them orders none.
        self.among_trials = np.cov(changes.T) / 2
        self.among_seeds = float(np.sqrt(np.mean(changes[:, 1] ** 2) / 2))
        self.on_validation = float(np.mean(changes[:, 0] ** 2) / 2)  # a variance among seeds
        recorded = np.array([_scores(curve) for curve in grid.ranking])
        true = _without_noise(grid, recorded, np.diag(self.among_trials))
        self.true = dict(zip(grid.ranking, true, strict=True))

    def with_a_new_seed(self, rng: np.random.Generator) -> "_Reseeded":
        return _Reseeded(self, rng)


@dataclass
class _Reseeded:
    landscape: Landscape
    rng: np.random.Generator

    def curve(self, point: Point) -> Curve:
        recorded = self.landscape.grid.curve(point)
        noisy = self.rng.multivariate_normal(
            self.landscape.true[recorded], self.landscape.among_trials
        )
        shift = noisy - _scores(recorded)
        return replace(
            recorded,
            validation=list(shift[0] + recorded.validation),
            test=list(shift[1] + recorded.test),
        )


def _scores(curve: Curve) -> NDArray:
    return np.array([curve.score, curve.test_score])


def _without_noise(grid: RecordedGrid, scores: NDArray, noise: NDArray) -> NDArray:
    """Fit the effects of each pair of settings, and shrink the rest by the noise's share of it."""
    columns = [
        [(curve.point[first], curve.point[second]) == values for curve in grid.ranking]
        for first, second in itertools.combinations(grid.arm.grid, 2)
        for values in itertools.product(grid.arm.values(first), grid.arm.values(second))
    ]
    design = np.array(columns, float).T
    effects, _, rank, _ = np.linalg.lstsq(design, scores)
    rest = scores - design @ effects
    variance = (rest**2).sum(axis=0) / (len(scores) - rank)
    true: NDArray = design @ effects + rest * np.sqrt(np.maximum(0, 1 - noise / variance))
    return true


def search(landscape: Landscape, trials: int, seeds: int, seed: int) -> tuple[float, Sample]:
    """Return the true test score of a search's winner, and a sample that has its finalists."""
    grid, rng = landscape.grid, np.random.default_rng(seed)
    tuner = Infotune(ArmSearch(grid.arm.model_copy(update={"trials": trials}), seed, []))
    found = replay(landscape.with_a_new_seed(rng), tuner, 2, trials)
    best = sorted(found.trials, key=lambda trial: -trial.score)[:FINALISTS]
    finalists = [FinalistScores(trial=0, validation=t.score, test=t.test_score) for t in best]
    spread = np.sqrt(landscape.on_validation * rng.chisquare(seeds - 1) / (seeds - 1))
    term = search_term(finalists, same_points=False, validation_std=spread)
    return landscape.true[grid.curve(found.choice.point)][1], Sample([], None, term, True)


def verdict_rates(
    name: str, trials: int, seeds: int, rows: float, searches: int, studies: int
) -> dict[str, float]:
    """Pair searches at random into studies. `rows` is the variance that the test rows add."""
    landscape, rng = Landscape(RecordedGrid(name)), np.random.default_rng(0)
    searched = [search(landscape, trials, seeds, seed) for seed in range(searches)]

    def tested(place: int) -> Sample:
        true, sample = searched[place]
        luck = rng.normal(0, np.sqrt(rows / 2), 1 + RESAMPLES)
        scores = true + luck[0] + rng.normal(0, landscape.among_seeds, seeds)
        return replace(sample, scores=scores.tolist(), resampled=scores[:, None] + luck[1:])

    outcomes = []
    for _ in range(studies):
        first, second = map(tested, rng.choice(searches, 2, replace=False))
        better = replace(first, scores=[score + TRUE_GAP for score in first.scores])
        [equal], [apart] = differences([(first, second)]), differences([(better, second)])
        outcomes.append(
            {
                "false": equal.verdict != "inconclusive",
                "found": apart.verdict == "better",
                "false by Welch": (equal.p_welch or 0) < LEVEL,
                "found by Welch": (apart.p_welch or 0) < LEVEL and apart.difference > 0,
            }
        )
    return {name: statistics.fmean(each[name] for each in outcomes) for name in outcomes[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grids", nargs="+", choices=GRIDS, default=GRIDS)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rows", type=float, default=0.16, help="their variance in a difference")
    parser.add_argument("--searches", type=int, default=300)
    parser.add_argument("--studies", type=int, default=2000)
    options = vars(parser.parse_args())
    for name in options.pop("grids"):
        rates = verdict_rates(name, **options)
        print(f"{name:<10}", ", ".join(f"{k} {rate:.1%}" for k, rate in rates.items()), flush=True)


if __name__ == "__main__":
    main()
