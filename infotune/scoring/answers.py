"""What a model says of some rows, and how to get that for rows that have also made choices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.scoring.decision import DecisionRule
from infotune.scoring.kinds import kind_of

_PARTS = 5


class Answers(NamedTuple):
    predictions: NDArray
    scorable: NDArray  # what the metrics need
    confidence: NDArray | None  # only a classifier has it

    @classmethod
    def of(cls, target: Target, rule: DecisionRule, outputs: NDArray) -> Self:
        scores = rule.apply(outputs)
        confidence = rule.confidences(target, scores) if target.kind == "classification" else None
        return cls(kind_of(target).predictions(scores), rule.scorable(target, scores), confidence)

    @classmethod
    def joined(cls, parts: Sequence[Self], places: Sequence[NDArray]) -> Self:
        """Put each part's rows in their places."""
        order = np.argsort(np.concatenate(places), kind="stable")
        predictions, scorable, *confidence = (
            np.concatenate(each)[order] for each in zip(*parts, strict=True) if each[0] is not None
        )
        return cls(predictions, scorable, next(iter(confidence), None))


def cross_fitted(
    rows: int, groups: NDArray | None, answer: Callable[[NDArray, NDArray], Answers]
) -> Answers:
    """Answer each fifth of the rows by what the others choose, so that no choice flatters them.

    `answer` takes the places of the rows that choose, and of those to answer.
    """
    is_grouped = groups is not None and np.ptp(groups) > 0
    units = np.unique(np.asarray(groups), return_inverse=True)[1] if is_grouped else np.arange(rows)
    parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % _PARTS
    places = [np.flatnonzero(parts == part) for part in np.unique(parts)]
    return Answers.joined([answer(np.setdiff1d(range(rows), own), own) for own in places], places)


@dataclass(frozen=True)
class Decider:
    """Fits a decision rule and its calibration to held-out outputs."""

    target: Target
    train_labels: NDArray
    prior_correction: bool = True
    tuned_threshold: bool = False

    def rule(
        self, outputs: NDArray, labels: NDArray, groups: NDArray | None = None
    ) -> DecisionRule:
        held_out = self.target, self.train_labels, outputs, labels
        rule = DecisionRule.fit(*held_out, self.prior_correction, self.tuned_threshold)
        return rule.calibrated(*held_out, groups)

    def out_of_fold(self, outputs: NDArray, labels: NDArray, groups: NDArray | None) -> Answers:
        def answer(choosing: NDArray, own: NDArray) -> Answers:
            rule = self.rule(outputs[choosing], labels[choosing])
            return Answers.of(self.target, rule, outputs[own])

        return cross_fitted(len(labels), groups, answer)
