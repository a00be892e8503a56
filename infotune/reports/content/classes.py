"""Where a classifier is right and wrong, from its seeds' stored test predictions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support

from infotune.reports.content.tables import Table
from infotune.reports.data.groups import ComparisonGroup, ObjectiveResult
from infotune.reports.data.results import Scores

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Confusion:
    objective: str
    names: list[str]
    shares: NDArray  # (true, predicted): percent of the true class's rows, over all seeds
    counts: NDArray


def class_scores(group: ComparisonGroup) -> Table:
    names = group.record.target.names
    columns = []
    for entry in group.entries:
        by_seed = [
            precision_recall_fscore_support(
                labels, guesses, labels=range(len(names)), zero_division=0
            )
            for labels, guesses in _predictions(entry)
        ]
        support = by_seed[0][3]
        columns.append([str(Scores.of(f1)) for f1 in (100 * np.array(by_seed)[:, 2].T).tolist()])
    rows = [
        [name, f"{int(n):,}", *cells]
        for name, n, *cells in zip(names, support, *columns, strict=True)
    ]
    return Table(["class", "test rows", *(entry.name for entry in group.entries)], rows)


def confusion(group: ComparisonGroup, entry: ObjectiveResult) -> Confusion:
    """Count the confusions over all seeds. With many classes, the rare ones are merged."""
    names = group.record.target.names
    labels, guesses = np.concatenate(_predictions(entry), axis=1)
    common = np.argsort(-np.bincount(labels, minlength=len(names)), kind="stable")
    shown = np.sort(common if len(names) <= _MOST_SHOWN else common[: _MOST_SHOWN - 1])
    titles = [names[index] for index in shown]
    if len(shown) < len(names):
        titles.append(f"({len(names) - len(shown)} others)")
    places = np.full(len(names), len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(titles), len(titles)), int)
    np.add.at(counts, (places[labels], places[guesses]), 1)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return Confusion(entry.name, titles, shares, counts)


def _predictions(entry: ObjectiveResult) -> list[tuple[NDArray, NDArray]]:
    return [entry.study.predictions(run)[1:] for run in entry.seeds]
