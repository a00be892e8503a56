"""Compare the staged search of `practical` with others, on the recorded grids of `ce` and `spc`.

    python benchmarks/stages.py [--trials 4 10]

A search sees one seed's curves, and its choice is judged on the other's. Each rival gets the
fewest trials that take, on average, as many epochs as the staged search of both objectives.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from recorded import Infotune, Peer, RecordedGrid, Search, replay

from infotune.search.algorithms.arm_search import ArmSearch

Grids = tuple[RecordedGrid, RecordedGrid]  # of `ce`, and of its rival
Method = Callable[[Grids, int, int], list[Search]]  # of the grids, the trials and the seed
_WORKERS = 2


@cache
def grids_on(seed: int) -> Grids:
    return RecordedGrid("isear-ce", first_seed=seed), RecordedGrid("isear-spc", first_seed=seed)


def ours(sampler: str, staged: bool, grids: Grids, trials: int, seed: int) -> list[Search]:
    found, lender = [], None
    for grid in grids:
        changes: dict[str, Any] = {"trials": grid.arm.trials_within(trials), "sampler": sampler}
        changes |= {} if staged else {"opening": [], "borrowed": []}
        search = ArmSearch(grid.arm.model_copy(update=changes), seed, [], lender=lender)
        found.append(replay(grid, Infotune(search), _WORKERS, trials))
        lender = search if staged else None
    return found


def peer(
    tpe: bool, asha: dict[str, Any] | None, grids: Grids, trials: int, seed: int
) -> list[Search]:
    return [replay(grid, Peer(grid.arm, seed, tpe, asha), _WORKERS, trials) for grid in grids]


METHODS: dict[str, Method] = {
    "staged, TPE": partial(ours, "tpe", True),
    "staged, GP": partial(ours, "gp", True),
    "wide, TPE": partial(ours, "tpe", False),
    "wide, GP": partial(ours, "gp", False),
    "random": partial(peer, False, None),
    "OptunaSearch, ASHA": partial(peer, True, {}),
}


def outcomes(method: Method, trials: int, seeds: int) -> NDArray:
    """For each seed: the epochs, then each choice's validation and test score on the other seed."""
    rows = []
    for seed in range(seeds):
        searches = method(grids_on(seed % 2), trials, seed)
        judged = [
            grid.curve(search.choice.point)
            for grid, search in zip(grids_on(1 - seed % 2), searches, strict=True)
        ]
        scores = [curve.score for curve in judged] + [curve.test_score for curve in judged]
        rows.append([sum(search.epochs for search in searches), *scores])
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", nargs="+", type=int, default=[4, 10])
    parser.add_argument("--seeds", type=int, default=60, help="of the sampler")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    whole = sum(grid.arm.most_epochs for grid in grids_on(0))
    for budget in options.trials:
        epochs = outcomes(METHODS["staged, TPE"], budget, options.seeds)[:, 0].mean()
        print(f"\n{'':20}trials epochs  validation of ce and spc; their mean; test of both")
        for name in options.methods:
            # Without a pruner, a trial of each objective takes all of its epochs.
            trials = math.ceil(0.98 * epochs / whole) if name == "random" else budget
            # Within 2%, or a rival that equals ours would get a trial more by chance.
            while (found := outcomes(METHODS[name], trials, options.seeds))[
                :, 0
            ].mean() < 0.98 * epochs:
                trials = max(trials + 1, int(trials * epochs / found[:, 0].mean()))
            spent, ce, spc, *tests = found.mean(axis=0)
            error = statistics.stdev(found[:, 1:3].mean(axis=1)) / options.seeds**0.5
            print(
                f"{name:20}{trials:6} {spent:6.1f}  {ce:.2f} {spc:.2f}  "
                f"{(ce + spc) / 2:.2f} ± {error:.2f}  {tests[0]:.2f} {tests[1]:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
