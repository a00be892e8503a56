"""Fit a linear baseline on each fold, so that it can be a member of the ensemble."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from infotune.config import Point
from infotune.data.dataset import NO_FOLD, Dataset
from infotune.data.folds import cut_folds
from infotune.scoring.answers import Answers, Decider
from infotune.scoring.metrics import measure, overall
from infotune.study.runs import Baseline

# The names of such members.
FROZEN = "frozen"
TFIDF = {"tokens": "tfidf", "characters": "tfidf-characters"}
MEMBERS = {"frozen": (FROZEN,), "tfidf": tuple(TFIDF.values())}  # by baseline
_FOLDS_OF_TRAIN = 3


class Fitted(NamedTuple):
    name: str
    baseline: Baseline
    weights: dict[str, NDArray]
    outputs: dict[str, NDArray]  # as `Study.save_outputs` takes them


class Linear(NamedTuple):
    settings: Point
    weight: NDArray  # (features, outputs)
    bias: NDArray

    def __call__(self, features: Any) -> NDArray:
        return np.asarray(features @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class LinearFit:
    """`fit` yields a model for these places in the pool: for each setting, or for a given one."""

    dataset: Dataset
    features: Any  # of the dataset's pool, dense or sparse
    fit: Callable[[NDArray, Point | None], Iterable[Linear]]
    decider: Decider

    def best(
        self, merit: Callable[[NDArray], float], only: Point | None = None
    ) -> tuple[Linear, NDArray]:
        """Choose by the held-out outputs. Returns the model of all training rows, and those."""
        folds = np.asarray(self.dataset.pool.folds)
        model, outputs = max(self._out_of_fold(folds, only), key=lambda each: merit(each[1]))
        if self.dataset.folds > 1:
            [model] = self.fit(np.arange(len(folds)), model.settings)
        return model, outputs

    def score_of(self, outputs: NDArray) -> tuple[float, Point]:
        """Score held-out outputs. Also give what the decision rule has chosen."""
        target, labels = self.dataset.target, self.dataset.held_out.labels
        rule = self.decider.rule(outputs, labels)
        return overall(rule.measure(target, labels, rule.apply(outputs))), rule.chosen

    def test_metrics(self, outputs: NDArray, on_test: NDArray) -> dict[str, float]:
        dataset, held = self.dataset, self.dataset.held_out
        if dataset.has_test:
            answers = Answers.of(dataset.target, self.decider.rule(outputs, held.labels), on_test)
        else:
            answers = self.decider.out_of_fold(outputs, held.labels, held.groups)
        return measure(dataset.target, dataset.scored.labels, answers.scorable)

    def of_train(self, settings: Point) -> dict[str, NDArray]:
        """Hold out the training rows of a single split too, to show which labels are suspect."""
        dataset, train = self.dataset, self.dataset.splits["train"]
        if dataset.folds > 1 or dataset.target.kind != "classification":
            return {}
        units = train.rows if train.groups is None else train.groups
        folds = cut_folds(train.labels, units, _FOLDS_OF_TRAIN, dataset.target)
        if folds.max() < 1:
            return {}
        [(_, outputs)] = self._out_of_fold(folds, settings)
        return {"train": outputs, "train_rows": train.rows[folds != NO_FOLD]}

    def _out_of_fold(self, folds: NDArray, only: Point | None) -> Iterable[tuple[Linear, NDArray]]:
        """Give each setting's latest model, and its outputs for the rows that are in a fold."""
        places = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds != NO_FOLD])]
        by_fold, order = [], np.argsort(np.concatenate(places))
        for own in places:
            models = [*self.fit(np.setdiff1d(range(len(folds)), own), only)]
            by_fold.append([model(self.features[own]) for model in models])
        for model, outputs in zip(models, zip(*by_fold, strict=True), strict=True):
            yield model, np.concatenate(outputs)[order]
