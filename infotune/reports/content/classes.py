"""Where a model is right and wrong, from its seeds' stored test predictions."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support

from infotune.data.stored_predictions import stored_answers
from infotune.reports.content.tables import Table
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.mistakes import LISTED_MISTAKES, TestedRows
from infotune.reports.data.results import Scores
from infotune.reports.data.shipped import Shipped

MOST_IN_MATRIX = 20
_MOST_PAIRS = 10
_SHARES_HANDLED = (100, 90, 80, 70, 50, 25)


@dataclass(frozen=True)
class Confusion:
    objective: str
    names: list[str]
    shares: NDArray  # (true, predicted): percent of the true class's rows, over all seeds
    counts: NDArray


class ClassScore(NamedTuple):
    name: str
    f1: float  # in percent, as are the next two; NaN with nothing to score
    precision: float
    recall: float
    rows: int
    predicted: int
    right: int


def class_scores(group: ComparisonGroup) -> Table:
    names = group.record.target.names
    columns = []
    for entry in group.entries:
        by_seed = [
            precision_recall_fscore_support(
                labels, guesses, labels=range(len(names)), average=None, zero_division=0
            )
            for labels, guesses in _predictions(entry)
        ]
        support = by_seed[0][3]
        columns.append([str(Scores.of(f1)) for f1 in (100 * np.array(by_seed)[:, 2].T).tolist()])
    rows = [
        [name, f"{int(n):,}", *cells]
        for name, n, *cells in zip(names, support, *columns, strict=True)
    ]
    return Table(
        ["class", f"{group.record.scored_as} rows", *(entry.name for entry in group.entries)], rows
    )


def weakest_first(tested: TestedRows) -> list[ClassScore]:
    """Score one model's classes, from the lowest F1. Those without a row come last."""
    names, both = tested.target.names, (tested.labels, tested.guesses)
    precision, recall, f1, rows = precision_recall_fscore_support(
        *both, labels=range(len(names)), average=None, zero_division=np.nan
    )
    tables = multilabel_confusion_matrix(*both, labels=range(len(names)))
    counts = (each.astype(int) for each in (rows, tables[:, :, 1].sum(axis=1), tables[:, 1, 1]))
    scores = [*map(ClassScore, names, 100 * f1, 100 * precision, 100 * recall, *counts)]
    return [scores[place] for place in np.lexsort((f1, rows == 0))]


def class_details(tested: TestedRows) -> Table:
    rows = [
        [
            each.name,
            *("" if np.isnan(n) else f"{n:.1f}" for n in (each.f1, each.precision, each.recall)),
            *(f"{n:,}" for n in (each.rows, each.predicted, each.right)),
        ]
        for each in weakest_first(tested)
    ]
    header = ["class", "F1", "precision", "recall", f"{tested.kind} rows", "predicted", "right"]
    return Table(header, rows)


def coverage_table(tested: TestedRows) -> Table:
    confidence, accuracy = tested.coverage()
    places = (math.ceil(share * len(accuracy) / 100) - 1 for share in _SHARES_HANDLED)
    rows = [
        [f"{share}%", f"{accuracy[place]:.1%}", f"{confidence[place]:.1%}"]
        for share, place in zip(_SHARES_HANDLED, places, strict=True)
    ]
    return Table(["handled", "accuracy", "lowest confidence"], rows)


def confused_pairs(tested: TestedRows) -> Table:
    names, wrong = tested.target.names, tested.labels != tested.guesses
    pairs = Counter(zip(tested.labels[wrong], tested.guesses[wrong], strict=True))
    support = np.bincount(tested.labels)
    rows = [
        [names[label], names[guess], f"{count:,}", f"{100 * count / support[label]:.0f}%"]
        for (label, guess), count in pairs.most_common(_MOST_PAIRS)
    ]
    return Table(["class", "predicted as", "rows", "of its rows"], rows)


def worst_mistakes(shipped: Shipped) -> Table:
    columns, words = shipped.tested.mistakes(), shipped.explanations
    if words:
        columns["because"] = [", ".join(words.get(str(row), [])) for row in columns["row"]]
    rows = islice(zip(*columns.values(), strict=True), LISTED_MISTAKES)
    header = ["second text" if name == "text_pair" else name for name in columns]
    return Table(header, [list(map(_cell, columns, row)) for row in rows])


def mistakes_caption(tested: TestedRows) -> str:
    if tested.target.kind == "multilabel":
        rows = (tested.labels != tested.guesses).any(axis=1)
        return (
            f"The model to use adds or misses a label in {rows.sum():,} of {len(rows):,} "
            f"{tested.kind} rows. These have the most wrong labels."
        )
    if tested.target.kind == "regression":
        return f"These are the {tested.kind} rows on which the model to use is furthest off."
    wrong = f"{(tested.labels != tested.guesses).sum():,} of {len(tested.labels):,}"
    which = "first" if tested.confidence is None else "most confident"
    rows_wrong = f"{wrong} {tested.kind} rows wrong"
    return f"The model to use gets {rows_wrong}. These are its {which} mistakes."


def confusion(group: ComparisonGroup, entry: ObjectiveResult) -> Confusion:
    """Count the confusions over all seeds."""
    names = list(group.record.target.names)
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple(np.concatenate(_predictions(entry), axis=1)), 1)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return Confusion(entry.name, names, shares, counts)


def _cell(column: str, value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value)) or "(none)"
    if isinstance(value, float):
        return f"{value:.1%}" if column == "confidence" else f"{value:.5g}"
    return str(value)


def _predictions(entry: ObjectiveResult) -> list[tuple[NDArray, NDArray]]:
    """Give each seed's labels and predictions or, out of fold, those of each round of the folds."""
    record = entry.study.plan.tasks[entry.arm.task]
    rounds = groupby(entry.seeds, lambda run: run.seed // (1 if record.has_test else record.folds))
    stored = (stored_answers(entry.study, [*seeds]) for _, seeds in rounds)
    return [(labels, answers.predictions) for _, labels, answers in stored]
