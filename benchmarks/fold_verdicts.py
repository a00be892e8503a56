"""How often the report gives a verdict under folds, between two learners that are equally good.

    python benchmarks/fold_verdicts.py [--rows 50,100,300] [--studies 1000]

Each study draws new rows of four classes, with two equally telling views of each. A learner is
ridge on a random half of a view's features. It searches its penalty on the first fold, and each
seed leaves one fold out. `same` gives both learners one view, `mirrored` each its own, and `better`
gives the first of them both. The folds, the test and its constants are the product's own.
"""

import argparse
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.custom.held_out import USUAL_FOLDS as FOLDS
from infotune.data.folds import cut_folds
from infotune.request.values import split
from infotune.scoring.metrics import quick_score, resampled_scores
from infotune.scoring.significance import (
    Difference,
    FinalistScores,
    OutOfFold,
    Sample,
    differences,
    search_term,
)
from infotune.study.plan import FINALISTS

TARGET = Target(kind="classification", names=(*"abcd",), metrics=("macro_f1",))
SHARES, WIDTH, TRIALS = (0.4, 0.3, 0.2, 0.1), 40, 8
VIEWS = {"same": ([0], [0]), "mirrored": ([0], [1]), "better": ([0, 1], [0])}
FEWEST_ROWS_FOR_A_TEST = 500
CENTRES = np.random.default_rng(0).normal(0, 0.4, (len(SHARES), WIDTH))


def searched(
    features: NDArray, labels: NDArray, folds: NDArray, rng: np.random.Generator
) -> tuple[Sample, list[NDArray]]:
    """Rows whose fold is FOLDS are the test split. Also gives the predictions to resample."""
    is_test = folds == FOLDS

    def run(penalty: float, fold: int) -> NDArray:
        own = features[:, rng.permutation(features.shape[1])[: features.shape[1] // 2]]
        own, learns = np.column_stack([own, np.full(len(own), 10)]), ~is_test & (folds != fold)
        gram = own[learns].T @ own[learns] + penalty * np.eye(own.shape[1])
        return np.asarray(own @ np.linalg.solve(gram, own[learns].T @ np.eye(4)[labels[learns]]))

    def score(outputs: NDArray, rows: NDArray) -> float:
        return quick_score(TARGET, labels[rows], outputs[rows])

    trials = [(each, run(each, 0)) for each in 10 ** rng.uniform(-1, 2.5, TRIALS)]
    trials.sort(key=lambda trial: -score(trial[1], folds == 0))
    seeds = [run(trials[0][0], fold) for fold in range(FOLDS)]
    if is_test.any():
        finalists = [
            FinalistScores(trial=0, validation=score(each, folds == 0), test=score(each, is_test))
            for _, each in trials[:FINALISTS]
        ]
        spread = np.std([score(each, folds == fold) for fold, each in enumerate(seeds)], ddof=1)
        term = search_term(finalists, same_points=False, validation_std=float(spread))
        sample = Sample([score(each, is_test) for each in seeds], None, term, searched=True)
        return sample, [each[is_test].argmax(axis=1) for each in seeds]
    pooled = np.array(seeds)[folds, np.arange(len(folds))]
    whole = OutOfFold(FOLDS, range(FOLDS), score(pooled, ~is_test))
    scores = [score(each, folds == fold) for fold, each in enumerate(seeds)]
    return Sample(scores, None, None, searched=True, out_of_fold=whole), [pooled.argmax(axis=1)]


def study(rows: int, case: str, rng: np.random.Generator) -> Difference:
    labels = rng.permutation(np.repeat(range(4), np.round(rows * np.array(SHARES)).astype(int)))
    views = CENTRES[labels] + rng.normal(size=(2, len(labels), WIDTH))
    folds, pool = np.full(len(labels), FOLDS), rows - rows // 5 * (rows >= FEWEST_ROWS_FOR_A_TEST)
    folds[:pool] = cut_folds(labels[:pool], np.arange(pool), FOLDS, TARGET)
    (first, ours), (second, theirs) = (
        searched(np.hstack([*views[own]]), labels, folds, rng) for own in VIEWS[case]
    )
    scored = labels[pool:] if pool < rows else labels
    both = np.split(resampled_scores(TARGET, scored, ours + theirs), 2)
    return differences([(replace(first, resampled=both[0]), replace(second, resampled=both[1]))])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=split, default="50,100,300,1000")
    parser.add_argument("--studies", type=int, default=1000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for rows in map(int, options.rows):
        for case in VIEWS:
            found = [study(rows, case, rng) for _ in range(options.studies)]
            rate = np.mean([each.verdict != "inconclusive" for each in found])
            gap = np.mean([each.difference for each in found])
            print(
                f"{rows:>5} rows, {case:<8} {rate:6.1%} verdicts, mean gap {gap:+.1f}", flush=True
            )


if __name__ == "__main__":
    main()
