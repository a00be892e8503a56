"""Tasks in which a row has one class. Labels are class ids, (rows,)."""

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn import metrics as sklearn
from sklearn.dummy import DummyClassifier
from sklearn.svm import LinearSVC

from infotune.config import Point
from infotune.scoring.kinds.base import RANKINGS, Columns, TaskKind
from infotune.scoring.resampling import Statistic, ranking, tally
from infotune.study.files import inert

if TYPE_CHECKING:
    from torch import Tensor

_MANY_CLASSES = 200  # above this, only one SVM is fitted


class Classification(TaskKind):
    title = "classification"
    loss_title = "cross-entropy"
    problem_type = "single_label_classification"
    tfidf_method = "tfidf-svm"
    default_metrics = ("macro_f1",)
    metrics = ("macro_f1", "weighted_f1", "accuracy", "macro_recall", "mcc", *RANKINGS)
    class_metrics = ("f1", "precision", "recall", *RANKINGS)

    @staticmethod
    def loss(outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(outputs, labels, weights)

    def balancing_weights(self, labels: NDArray) -> NDArray:
        return 1 / (len(self.names) * class_shares(labels, len(self.names)))

    def predictions(self, outputs: NDArray) -> NDArray:
        return outputs.argmax(axis=1)

    def scorable(self, outputs: NDArray) -> NDArray:
        if self.needs_probabilities:
            return np.asarray(special.log_softmax(outputs.astype(np.float64), axis=1))
        return self.predictions(outputs)

    def measure(self, labels: NDArray, given: NDArray) -> dict[str, float]:
        return {m: 100 * _class_metric(m, self.names, labels, given) for m in self.target.metrics}

    def statistic(self, labels: NDArray, given: NDArray) -> Statistic:
        guesses, names = _class_ids(given), self.names

        def score(counts: NDArray) -> NDArray:
            right, true, guessed = (
                tally(counts, kinds, len(names))
                for kinds in (np.where(labels == guesses, labels, -1), labels, guesses)
            )
            by_class = {
                "f1": 2 * right / np.maximum(true + guessed, 1),
                "precision": right / np.maximum(guessed, 1),
                "recall": right / np.maximum(true, 1),
            }
            of_all = {
                "accuracy": right.sum(axis=1) / true.sum(axis=1),
                "macro_f1": by_class["f1"].mean(axis=1),
                "weighted_f1": (by_class["f1"] * true).sum(axis=1) / true.sum(axis=1),
                "macro_recall": by_class["recall"].mean(axis=1),
                "mcc": _matthews(right, true, guessed),
            }
            values = []
            for metric in self.target.metrics:
                kind, _, name = metric.partition(":")
                if kind in of_all:
                    values.append(of_all[kind])
                elif kind in by_class:
                    values.append(by_class[kind][:, names.index(name)])
                else:
                    ranked = _ranked(metric, names, labels, given)
                    values.append(ranking(kind, ranked, counts))
            scores: NDArray = 100 * np.mean(values, axis=0)
            return scores

        return score

    def values(self, labels: NDArray) -> list[Any]:
        return [self.names[index] for index in labels.tolist()]

    def from_values(self, values: Sequence[Any]) -> NDArray:
        ids = {name: index for index, name in enumerate(self.names)}
        return np.array([ids[name] for name in values])

    def columns(self, name: str, labels: NDArray) -> Columns:
        return {name: self.values(labels)}

    def from_cells(self, cells: Sequence[Sequence[str]]) -> NDArray:
        names = {name: name for name in self.names}  # as in the study format 1
        names |= {inert(name): name for name in self.names}
        return self.from_values([names[cell] for [cell] in cells])

    def probabilities(self, outputs: NDArray) -> NDArray:
        return np.asarray(special.softmax(outputs.astype(np.float64), axis=1))

    def counts(self, labels: NDArray) -> NDArray:
        return np.bincount(labels, minlength=len(self.names))

    def strata(self, labels: NDArray) -> NDArray:
        return labels

    def linear_models(self, labels: NDArray) -> Iterator[tuple[Point, Any]]:
        if np.ptp(labels) == 0:  # a preset's sample may hold one class
            yield {}, DummyClassifier()
        elif len(self.names) > _MANY_CLASSES:
            yield {"C": 1.0, "balanced": False}, LinearSVC(dual=True, random_state=0)
        else:
            for c in (0.1, 1.0):
                for weight in (None, "balanced"):
                    model = LinearSVC(C=c, class_weight=weight, dual=True, random_state=0)
                    yield {"C": c, "balanced": bool(weight)}, model

    def linear_outputs(self, model: Any, features: Any) -> NDArray:
        is_svm = isinstance(model, LinearSVC)
        found = model.decision_function(features) if is_svm else model.predict_proba(features)
        margins = np.full((len(found), len(self.names)), -np.abs(found).max() - 1)  # of the unseen
        margins[:, model.classes_] = found if found.ndim == 2 else np.column_stack([-found, found])
        return margins


def class_shares(labels: NDArray, classes: int) -> NDArray:
    """Compute each class's share of the rows. One with no row counts as having one."""
    counts = np.maximum(np.bincount(labels, minlength=classes), 1)
    shares: NDArray = counts / counts.sum()
    return shares


def _class_ids(given: NDArray) -> NDArray:
    return given if given.ndim == 1 else given.argmax(axis=1)


def _ranked(
    metric: str, names: Sequence[str], labels: NDArray, given: NDArray
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the members and scores of each class that a ranking metric averages over."""
    _, of_one, name = metric.partition(":")
    for index in [names.index(name)] if of_one else range(len(names)):
        if 0 < (members := labels == index).sum() < len(labels):
            yield members, 1.0 * (given == index) if given.ndim == 1 else given[:, index]


def _class_metric(metric: str, names: Sequence[str], labels: NDArray, given: NDArray) -> float:
    kind, of_one, name = metric.partition(":")
    if kind in RANKINGS:
        values = [RANKINGS[kind](*each) for each in _ranked(metric, names, labels, given)]
        return float(np.mean(values or 0.0))
    guesses = _class_ids(given)
    if metric == "accuracy":
        return float(np.mean(labels == guesses))
    if metric == "mcc":
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a single class
            return float(sklearn.matthews_corrcoef(labels, guesses))
    precision, recall, f1, support = sklearn.precision_recall_fscore_support(
        labels, guesses, labels=range(len(names)), zero_division=0
    )
    if of_one:
        return float({"f1": f1, "precision": precision, "recall": recall}[kind][names.index(name)])
    averages = {
        "macro_f1": f1.mean(),
        "weighted_f1": np.average(f1, weights=support),
        "macro_recall": recall.mean(),
    }
    return float(averages[metric])


def _matthews(right: NDArray, true: NDArray, guessed: NDArray) -> NDArray:
    rows = true.sum(axis=1)
    covariance = right.sum(axis=1) * rows - (true * guessed).sum(axis=1)
    scale = np.sqrt((rows**2 - (true**2).sum(axis=1)) * (rows**2 - (guessed**2).sum(axis=1)))
    correlations: NDArray = covariance / np.where(scale > 0, scale, 1)
    return correlations
