"""Tasks in which a row has one class. Labels are class ids, (rows,)."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.svm import LinearSVC

from infotune.config import Point
from infotune.scoring.kinds.base import RANKINGS, Columns
from infotune.scoring.kinds.named import NamedKind
from infotune.scoring.resampling import tally
from infotune.study.files import inert

if TYPE_CHECKING:
    from torch import Tensor

_MANY_CLASSES = 200  # above this, only one SVM is fitted
_MARGIN_OF_AN_UNSEEN_CLASS = -3.0


class Classification(NamedKind):
    title = "classification"
    loss_title = "cross-entropy"
    problem_type = "single_label_classification"
    tfidf_method = "tfidf-svm"
    default_metrics = ("macro_f1",)
    usual_metrics = ("accuracy", "macro_f1", "weighted_f1", "mcc")
    metrics = ("macro_f1", "weighted_f1", "accuracy", "macro_recall", "mcc", *RANKINGS)

    @staticmethod
    def loss(outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(outputs, labels, weights)

    def row_losses(self, outputs: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
        logs, true = special.log_softmax(outputs, axis=1), labels[:, None] == range(len(self.names))
        return -logs[true], np.exp(logs) - true

    def balancing_weights(self, labels: NDArray) -> NDArray:
        return 1 / (len(self.names) * class_shares(labels, len(self.names)))

    def prior_outputs(self, labels: NDArray) -> NDArray:
        return np.log(len(self.names) * class_shares(labels, len(self.names)))

    def predictions(self, outputs: NDArray) -> NDArray:
        return outputs.argmax(axis=1)

    def scorable(self, outputs: NDArray, logits: NDArray | None = None) -> NDArray:
        """With `logits`, the likeliest class need not be the answer, so a last column has that."""
        if not self.needs_probabilities:
            return self.predictions(outputs)
        ranking = (outputs if logits is None else logits).astype(np.float64)
        logs = np.asarray(special.log_softmax(ranking, axis=1))
        return logs if logits is None else np.column_stack([logs, self.predictions(outputs)])

    def guesses(self, given: NDArray) -> NDArray:
        if given.ndim == 1:
            return given
        return given[:, -1].astype(int) if given.shape[1] > len(self.names) else given.argmax(1)

    def constant_answers(self, labels: NDArray) -> Iterator[NDArray]:
        for index in {int(self.counts(labels).argmax()), *self.classes_in_metrics()}:
            yield np.full(len(labels), index)

    def column(self, values: NDArray, index: int) -> NDArray:
        return values == index if values.ndim == 1 else values[:, index]

    def tallies(self, counts: NDArray, labels: NDArray, guesses: NDArray) -> list[NDArray]:
        right = np.where(labels == guesses, labels, -1)
        return [tally(counts, kinds, len(self.names)) for kinds in (right, labels, guesses)]

    def averaged(self, occurrences: NDArray) -> NDArray:
        return np.sign(occurrences)

    def values(self, labels: NDArray) -> list[Any]:
        return [self.target.labels[index] for index in labels.tolist()]

    def from_values(self, values: Sequence[Any]) -> NDArray:
        ids = {name: index for index, name in enumerate(self.target.labels)}
        return np.array([ids[name] for name in values], int)

    def columns(self, name: str, labels: NDArray) -> Columns:
        return {name: self.values(labels)}

    def from_cells(self, cells: Sequence[Sequence[str]]) -> NDArray:
        names = {str(each): each for each in self.target.labels}  # a cell may lack its apostrophe
        names |= {inert(name): each for name, each in names.items()}
        return self.from_values([names[cell] for [cell] in cells])

    def probabilities(self, outputs: NDArray) -> NDArray:
        return np.asarray(special.softmax(outputs.astype(np.float64), axis=1))

    def counts(self, labels: NDArray) -> NDArray:
        return np.bincount(labels, minlength=len(self.names))

    def strata(self, labels: NDArray) -> NDArray:
        return labels

    def linear_models(self) -> Iterator[tuple[Point, Any]]:
        if len(self.names) > _MANY_CLASSES:
            yield {"C": 1.0, "balanced": False}, LinearSVC(dual=True, random_state=0)
        else:
            for c in (0.1, 1.0):
                for weight in (None, "balanced"):
                    model = LinearSVC(C=c, class_weight=weight, dual=True, random_state=0)
                    yield {"C": c, "balanced": bool(weight)}, model

    def linear_weights(self, model: Any, features: Any, labels: NDArray) -> tuple[NDArray, NDArray]:
        weights = np.zeros((features.shape[1], len(self.names)), np.float32)
        biases = np.full(len(self.names), _MARGIN_OF_AN_UNSEEN_CLASS)
        biases[labels] = 0
        if np.ptp(labels):  # a sample may hold one class
            model.fit(features, labels)
            signs = np.array([-1, 1]) if len(model.classes_) == 2 else 1
            weights[:, model.classes_] = model.coef_.T * signs
            biases[model.classes_] = model.intercept_ * signs
        return weights, biases


def class_shares(labels: NDArray, classes: int) -> NDArray:
    """Compute each class's share of the rows. One with no row counts as having one."""
    counts = np.maximum(np.bincount(labels, minlength=classes), 1)
    shares: NDArray = counts / counts.sum()
    return shares
