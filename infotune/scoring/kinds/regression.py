"""Tasks with numeric targets. Labels are numbers in their own units, (rows, targets)."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from infotune.config import ERROR_METRICS, Point
from infotune.scoring.kinds.base import Columns, TaskKind
from infotune.scoring.resampling import Statistic, tally

if TYPE_CHECKING:
    from torch import Tensor

_CORRELATIONS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}
_ERRORS = {"rmse": root_mean_squared_error, "mae": mean_absolute_error}
_STRATA = 10


class Regression(TaskKind):
    title = "regression"
    loss_title = "mean squared error"
    problem_type = "regression"
    tfidf_method = "tfidf-ridge"
    default_metrics = ("spearman", "pearson")
    metrics = usual_metrics = (*_CORRELATIONS, *ERROR_METRICS)

    @staticmethod
    def loss(outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        from torch.nn import functional

        return functional.mse_loss(outputs, labels)

    def row_losses(self, outputs: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
        return np.square(outputs - labels).sum(axis=1), 2 * (outputs - labels)

    def prior_outputs(self, labels: NDArray) -> NDArray:
        return np.asarray(labels.mean(axis=0))

    def predictions(self, outputs: NDArray) -> NDArray:
        target = self.target
        return outputs * target.spread + target.center if target.center else outputs

    def constant_answers(self, labels: NDArray) -> Iterator[NDArray]:
        for middle in (np.mean, np.median):
            yield np.broadcast_to(middle(labels, axis=0), labels.shape)

    def measure(self, labels: NDArray, given: NDArray) -> dict[str, float]:
        return {
            self._key(metric, name): _number_metric(metric, labels[:, column], given[:, column])
            for metric in self.target.metrics
            for column, name in enumerate(self.names)
        }

    def statistic(self, labels: NDArray, given: NDArray) -> Statistic:
        def score(counts: NDArray) -> NDArray:
            values = []
            for metric in self.target.metrics:
                for true, guessed in zip(labels.T, given.T, strict=True):
                    if metric == "rmse":
                        values.append(np.sqrt(counts @ (true - guessed) ** 2 / counts.sum(axis=1)))
                    elif metric == "mae":
                        values.append(counts @ np.abs(true - guessed) / counts.sum(axis=1))
                    else:
                        if metric == "spearman":
                            true, guessed = _ranks(counts, true), _ranks(counts, guessed)
                        values.append(100 * _correlation(counts, true, guessed))
            scores: NDArray = np.mean(values, axis=0)
            return scores

        return score

    def values(self, labels: NDArray) -> list[Any]:
        return list((labels[:, 0] if len(self.names) == 1 else labels).tolist())

    def from_values(self, values: Sequence[Any]) -> NDArray:
        return np.array(values, float).reshape(len(values), len(self.names))

    def columns(self, name: str, labels: NDArray) -> Columns:
        pairs = zip(self.names, labels.T.tolist(), strict=True)
        return {self._key(name, target): numbers for target, numbers in pairs}

    def from_cells(self, cells: Sequence[Sequence[str]]) -> NDArray:
        return self.from_values(cells)

    def strata(self, labels: NDArray) -> NDArray:
        edges = np.quantile(labels[:, 0], np.linspace(0, 1, _STRATA + 1)[1:-1])
        return np.searchsorted(edges, labels[:, 0])

    def linear_models(self) -> Iterator[tuple[Point, Any]]:
        for alpha in (0.3, 1.0, 3.0, 10.0):
            yield {"alpha": alpha}, Ridge(alpha)

    def linear_weights(self, model: Any, features: Any, labels: NDArray) -> tuple[NDArray, NDArray]:
        model.fit(features, labels)
        return model.coef_.reshape(len(self.names), -1).T, np.ravel(model.intercept_)

    def _key(self, name: str, target: str) -> str:
        return name if len(self.names) == 1 else f"{name}:{target}"


def _number_metric(metric: str, labels: NDArray, predictions: NDArray) -> float:
    predictions = predictions.astype(np.float64)
    if metric in _ERRORS:
        return float(_ERRORS[metric](labels, predictions))
    # A constant has no correlation, and NaN would escape every comparison in the search.
    if np.ptp(labels) == 0 or np.ptp(predictions) == 0:
        return 0.0
    return 100 * float(_CORRELATIONS[metric](labels, predictions).statistic)


def _ranks(counts: NDArray, values: NDArray) -> NDArray:
    """Rank the rows within each resample. Equal values share their mean rank."""
    distinct, places = np.unique(values, return_inverse=True)
    drawn = tally(counts, places, len(distinct))
    ranks: NDArray = (drawn.cumsum(axis=1) - drawn / 2)[:, places]
    return ranks


def _correlation(counts: NDArray, first: NDArray, second: NDArray) -> NDArray:
    def centred(values: NDArray) -> NDArray:
        # From a drawn row, so that a resample of equal values gives exact zeros.
        values = np.broadcast_to(values, counts.shape).astype(float)
        values = values - np.take_along_axis(values, counts.argmax(axis=1)[:, None], axis=1)
        return values - (counts * values).sum(axis=1, keepdims=True) / counts.sum(
            axis=1, keepdims=True
        )

    a, b = centred(first), centred(second)
    scale = np.sqrt((counts * a * a).sum(axis=1) * (counts * b * b).sum(axis=1))
    correlations: NDArray = (counts * a * b).sum(axis=1) / np.where(scale > 0, scale, 1)
    return correlations
