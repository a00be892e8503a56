"""Keep an out-of-fold score from promising more than new rows will bear out."""

import math
import statistics
from collections.abc import Mapping
from functools import partial

import numpy as np

from infotune.data.dataset import Dataset, Split
from infotune.scoring.answers import Answers
from infotune.scoring.metrics import measure, overall
from infotune.study.plan import TaskRecord
from infotune.study.runs import Run


def corrected(score: float, dataset: Dataset, rows: Split, answers: Answers) -> float:
    """The first fold has chosen the backbone and the settings, so it may not raise a score.

    Classes with a single text are in no fold. About as many new rows will be of a class that the
    model has never seen (Good and Turing), and those will be wrong.
    """
    target, held, is_later = dataset.target, dataset.held_out, np.asarray(rows.folds != 0)
    if is_later.any():
        later = overall(measure(target, rows.labels[is_later], answers.scorable[is_later]))
        score = min(score, later, key=target.merit)
    if target.kind != "classification":
        return score
    lone = len(np.setdiff1d(dataset.pool.labels, held.labels))
    units = len(np.unique(held.rows if held.groups is None else held.groups))
    return min(score, score * (1 - lone / (units + lone)))


def chosen_by_other_folds(seeds: Mapping[str, list[Run]], task: TaskRecord) -> list[Run]:
    """Take for each fold a seed of the objective that does best on the other folds."""
    by_fold, fold_of = dict[int, list[Run]](), partial(task.fold_of, "seed")
    for run in (run for own in seeds.values() for run in own):
        by_fold.setdefault(fold_of(run.seed), []).append(run)

    def on_other_folds(run: Run) -> float:
        others = (each for each in seeds[run.objective] if fold_of(each.seed) != fold_of(run.seed))
        return statistics.fmean([each.kept_epoch.merit for each in others] or [-math.inf])

    return [max(runs, key=on_other_folds) for runs in by_fold.values()]
