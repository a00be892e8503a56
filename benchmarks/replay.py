"""Replay the recorded grids through infotune's search and through its peers.

Each rival gets the fewest trials that take, on average, at least as many epochs as ours.
"""

import argparse
import itertools
import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from record import EPOCHS, GRIDS
from recorded import Curve, Infotune, Peer, RecordedGrid, Search, replay

from infotune.search.algorithms.arm_search import ArmSearch
from infotune.search.plan.trials import trials_for
from infotune.spaces.presets import load_preset

# Whether it has Optuna's TPE, and its ASHA's settings. Ray's default is to keep a quarter.
PEERS: dict[str, tuple[bool, dict[str, Any] | None]] = {
    "random": (False, None),
    "random, ASHA": (False, {}),
    "random, ASHA 2/2": (False, {"grace_period": 2, "reduction_factor": 2}),
    "OptunaSearch, ASHA": (True, {}),
    "OptunaSearch, ASHA 2/2": (True, {"grace_period": 2, "reduction_factor": 2}),
}
HEADER = f"{'':24}trials epochs   time saving  rank  in top  regret  ± error   test  good pruned"
_PILOT_SEEDS = 20


Method = Callable[[int, int], Search]  # of the trials and the sampler's seed


def ours(grid: RecordedGrid, workers: int, trials: int, seed: int) -> Search:
    arm = grid.arm.model_copy(update={"trials": trials})
    return replay(grid, Infotune(ArmSearch(arm, seed, [])), workers, trials)


def peer(grid: RecordedGrid, workers: int, name: str, trials: int, seed: int) -> Search:
    return replay(grid, Peer(grid.arm, seed, *PEERS[name]), workers, trials)


def mean_epochs(outcomes: list[Search]) -> float:
    return statistics.fmean(outcome.epochs for outcome in outcomes)


def at_equal_cost(method: Method, epochs: float, seeds: int) -> list[Search]:
    trials = math.ceil(epochs / EPOCHS)
    for count in (min(seeds, _PILOT_SEEDS), seeds):
        # Within 1%, or a rival that equals ours would get a trial more by chance.
        while (spent := mean_epochs(found := [method(trials, s) for s in range(count)])) < (
            0.99 * epochs
        ):
            trials += max(1, int((epochs - spent) / spent * trials))
    return found


def rank_of(grid: RecordedGrid, choice: Curve) -> int:
    return 1 + sum(curve.score > choice.score for curve in grid.ranking)


def row(name: str, grid: RecordedGrid, outcomes: list[Search]) -> str:
    top = len(grid.ranking) // 20
    ranks = [rank_of(grid, outcome.choice) for outcome in outcomes]
    regrets = [grid.ranking[0].score - outcome.choice.score for outcome in outcomes]
    good = [t for o in outcomes for t in o.trials if t.curve in grid.ranking[:top]]
    exhaustive, epochs = sum(len(curve.epochs) for curve in grid.ranking), mean_epochs(outcomes)
    return (
        f"{name:24}{len(outcomes[0].trials):6} {epochs:6.0f} "
        f"{statistics.fmean(outcome.rounds for outcome in outcomes):6.0f} "
        f"{exhaustive / epochs:6.1f} "
        f"{statistics.median(ranks):5g} {statistics.fmean(r <= top for r in ranks):7.0%} "
        f"{statistics.fmean(regrets):7.2f} {statistics.stdev(regrets) / len(ranks) ** 0.5:8.2f} "
        f"{statistics.fmean(outcome.choice.test_score for outcome in outcomes):6.2f} "
        f"{sum(not trial.complete for trial in good) / max(1, len(good)):12.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grids", nargs="+", choices=GRIDS, default=["cifm", "spc"])
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 8, 64])
    parser.add_argument("--seeds", type=int, default=100, help="of the sampler")
    parser.add_argument("--trials", type=int, help="default: as a study would have")
    parser.add_argument("--epochs", type=int, help="cut the curves short")
    parser.add_argument("--alone", action="store_true", help="with no rivals")
    options = parser.parse_args()

    for objective, workers in itertools.product(options.grids, options.workers):
        grid = RecordedGrid(objective, options.epochs)
        if len(grid.ranking) != grid.arm.points:
            sys.exit(f"the grid is not whole. Run: python benchmarks/record.py {objective}")
        winner, exhaustive = grid.ranking[0], sum(len(curve.epochs) for curve in grid.ranking)
        print(
            f"\n{grid.arm.key}, {workers} at once, rungs {grid.arm.rungs}. The exhaustive grid: "
            f"{len(grid.ranking)} points, {exhaustive} epochs, validation {winner.score:.2f}, "
            f"test {winner.test_score:.2f}\n{HEADER}"
        )
        trials = options.trials or trials_for(workers, load_preset("practical", False))
        outcomes = [ours(grid, workers, trials, s) for s in range(options.seeds)]
        print(row("infotune", grid, outcomes), flush=True)
        rivals = {name: partial(peer, grid, workers, name) for name in PEERS}
        for name, method in () if options.alone else rivals.items():
            found = at_equal_cost(method, mean_epochs(outcomes), options.seeds)
            print(row(name, grid, found), flush=True)


if __name__ == "__main__":
    main()
