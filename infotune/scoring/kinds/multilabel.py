"""Tasks in which a row has any number of labels. Labels are booleans, (rows, labels)."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.svm import LinearSVC

from infotune.config import Point
from infotune.scoring.kinds.base import RANKINGS, Columns
from infotune.scoring.kinds.named import NamedKind

if TYPE_CHECKING:
    from torch import Tensor

_MOST_CONSTANTS = 30


class Multilabel(NamedKind):
    """A label is predicted where its output is above 0. Thresholds are added as offsets."""

    title = "multi-label classification"
    loss_title = "binary cross-entropy"
    problem_type = "multi_label_classification"
    tfidf_method = "tfidf-svm"
    default_metrics = ("macro_f1", "micro_f1")
    usual_metrics = ("accuracy", "macro_f1", "micro_f1", "weighted_f1")
    metrics = ("macro_f1", "micro_f1", "weighted_f1", "accuracy", *RANKINGS)

    @staticmethod
    def loss(outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        wanted = labels.to(outputs.dtype)
        return functional.binary_cross_entropy_with_logits(outputs, wanted, pos_weight=weights)

    def row_losses(self, outputs: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
        losses = np.logaddexp(0, outputs) - labels * outputs
        return losses.sum(axis=1), special.expit(outputs) - labels

    def balancing_weights(self, labels: NDArray) -> NDArray:
        with_it = labels.sum(axis=0)
        return np.asarray(np.maximum(len(labels) - with_it, 1) / np.maximum(with_it, 1))

    def prior_outputs(self, labels: NDArray) -> NDArray:
        return np.asarray(-np.log(self.balancing_weights(labels)))

    def predictions(self, outputs: NDArray) -> NDArray:
        return outputs > 0

    def scorable(self, outputs: NDArray, logits: NDArray | None = None) -> NDArray:
        # A label's threshold and its calibration leave the order of the rows as it is.
        return outputs if self.needs_probabilities else self.predictions(outputs)

    def constant_answers(self, labels: NDArray) -> Iterator[NDArray]:
        """Answer with the commonest labels, from none to all."""
        ranks = np.argsort(np.argsort(-self.counts(labels), kind="stable"))
        ranks[self.classes_in_metrics()] = 0
        for count in {0, *np.geomspace(1, len(self.names), _MOST_CONSTANTS).round()}:
            yield np.broadcast_to(ranks < count, labels.shape)

    def guesses(self, given: NDArray) -> NDArray:
        return self.predictions(given)

    def column(self, values: NDArray, index: int) -> NDArray:
        return values[:, index]

    def tallies(self, counts: NDArray, labels: NDArray, guesses: NDArray) -> list[NDArray]:
        return [counts @ each for each in (labels & guesses, labels, guesses)]

    def values(self, labels: NDArray) -> list[Any]:
        return [[self.target.labels[index] for index in np.flatnonzero(row)] for row in labels]

    def from_values(self, values: Sequence[Any]) -> NDArray:
        ids = {name: index for index, name in enumerate(self.target.labels)}
        labels = np.zeros((len(values), len(ids)), bool)
        for row, names in zip(labels, values, strict=True):
            row[[ids[name] for name in names]] = True
        return labels

    def columns(self, name: str, labels: NDArray) -> Columns:
        return {name: self.values(labels)}

    def from_cells(self, cells: Sequence[Sequence[str]]) -> NDArray:
        return self.from_values([json.loads(cell) for [cell] in cells])

    def probabilities(self, outputs: NDArray) -> NDArray:
        return np.asarray(special.expit(outputs.astype(np.float64)))

    def counts(self, labels: NDArray) -> NDArray:
        return np.asarray(labels.sum(axis=0))

    def strata(self, labels: NDArray) -> NDArray:
        """Give each row its rarest label, or −1 if it has none."""
        rarest_first = np.argsort(self.counts(labels), kind="stable")
        return np.where(labels.any(axis=1), labels[:, rarest_first].argmax(axis=1), -1)

    def linear_models(self) -> Iterator[tuple[Point, Any]]:
        for c in (0.1, 1.0):
            yield {"C": c}, LinearSVC(C=c, dual=True, random_state=0)

    def linear_weights(self, model: Any, features: Any, labels: NDArray) -> tuple[NDArray, NDArray]:
        weights = np.zeros((features.shape[1], labels.shape[1]))
        biases = np.where(labels[0], 1.0, -1.0)  # which stand where all rows agree
        for index in np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0)):
            model.fit(features, labels[:, index])
            weights[:, index], biases[index] = model.coef_[0], model.intercept_[0]
        return weights, biases
