"""The metrics of tasks whose answers are names: one class for each row, or several labels."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics as sklearn

from infotune.scoring.kinds.base import RANKINGS, TaskKind
from infotune.scoring.resampling import Statistic, ranking

_BY_CLASS = {
    "f1": sklearn.f1_score,
    "precision": sklearn.precision_score,
    "recall": sklearn.recall_score,
}
_OF_ALL = {"accuracy": sklearn.accuracy_score, "mcc": sklearn.matthews_corrcoef}


class NamedKind(TaskKind):
    """`measure` asks scikit-learn. `statistic` does the same from counts, for many resamples."""

    class_metrics = (*_BY_CLASS, *RANKINGS)

    @abstractmethod
    def guesses(self, given: NDArray) -> NDArray:
        """Reduce what `scorable` gives to predictions."""

    @abstractmethod
    def column(self, values: NDArray, index: int) -> NDArray:
        """Take one class out of labels, predictions or scores, (rows,)."""

    @abstractmethod
    def tallies(self, counts: NDArray, labels: NDArray, guesses: NDArray) -> list[NDArray]:
        """Count each class's right, true and predicted rows, each (resamples, classes)."""

    def averaged(self, occurrences: NDArray) -> NDArray:
        """Mark the classes that count in a macro average, as scikit-learn has it."""
        return np.ones_like(occurrences)

    def classes_in_metrics(self) -> list[int]:
        names = (metric.partition(":")[2] for metric in self.target.metrics)
        return [self.names.index(name) for name in names if name]

    def measure(self, labels: NDArray, given: NDArray) -> dict[str, float]:
        return {name: 100 * self._measured(name, labels, given) for name in self.target.metrics}

    def statistic(self, labels: NDArray, given: NDArray) -> Statistic:
        guesses = self.guesses(given)
        exact = (labels == guesses).reshape(len(labels), -1).all(axis=1)

        def of(
            metric: str, counts: NDArray, right: NDArray, true: NDArray, said: NDArray
        ) -> NDArray:
            kind, of_one, name = metric.partition(":")
            if kind in RANKINGS:
                return ranking(kind, self._ranked(metric, labels, given), counts)
            if kind == "accuracy":
                return np.asarray(counts @ exact / counts.sum(axis=1))
            if kind == "mcc":
                return _matthews(right, true, said)
            average, _, kind = kind.rpartition("_")
            among = {"f1": (true + said) / 2, "precision": said, "recall": true}[kind]
            if average == "micro":
                return _share(right.sum(axis=1), among.sum(axis=1))
            values = _share(right, among)
            if of_one:
                return values[:, self.names.index(name)]
            weights = true if average == "weighted" else self.averaged(true + said)
            return _share((values * weights).sum(axis=1), weights.sum(axis=1))

        def score(counts: NDArray) -> NDArray:
            tallies = self.tallies(counts, labels, guesses)
            values = [of(metric, counts, *tallies) for metric in self.target.metrics]
            return np.asarray(100 * np.mean(values, axis=0))

        return score

    def _measured(self, metric: str, labels: NDArray, given: NDArray) -> float:
        kind, of_one, name = metric.partition(":")
        if kind in RANKINGS:
            values = [RANKINGS[kind](*each) for each in self._ranked(metric, labels, given)]
            return float(np.mean(values or 0.0))
        # scikit-learn would read a single label's column as classes.
        pair = [
            np.pad(e, ((0, 0), (0, 1))) if e.ndim > 1 else e for e in (labels, self.guesses(given))
        ]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a single class
            if kind in _OF_ALL:
                return float(_OF_ALL[kind](*pair))
            average, _, kind = kind.rpartition("_")
            every = np.arange(len(self.names))
            every = every if labels.ndim > 1 else every[np.isin(every, pair)]
            asked = [self.names.index(name)] if of_one else every
            score = _BY_CLASS[kind](
                *pair, labels=asked, average=average or "macro", zero_division=0
            )
        return float(score)

    def _ranked(
        self, metric: str, labels: NDArray, given: NDArray
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield the members and scores of each class that a ranking metric averages over."""
        _, of_one, name = metric.partition(":")
        for index in [self.names.index(name)] if of_one else range(len(self.names)):
            if 0 < (members := self.column(labels, index)).sum() < len(labels):
                yield members, 1.0 * self.column(given, index)


def _share(part: NDArray, whole: NDArray) -> NDArray:
    return np.asarray(part / np.where(whole > 0, whole, 1))


def _matthews(right: NDArray, true: NDArray, guessed: NDArray) -> NDArray:
    rows = true.sum(axis=1)
    covariance = right.sum(axis=1) * rows - (true * guessed).sum(axis=1)
    scale = np.sqrt((rows**2 - (true**2).sum(axis=1)) * (rows**2 - (guessed**2).sum(axis=1)))
    return _share(covariance, scale)
