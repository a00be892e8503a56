"""Choose an ensemble's members and weights from their held-out outputs. It knows no model.

The loss is a steadier guide than a score such as macro F1, so it sets the weights and says what is
clear evidence. Since each member slows prediction, it must also raise the score, or lower the loss
by much.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from infotune.config import Target
from infotune.scoring.calibration import fit_calibration
from infotune.scoring.decision import DecisionRule
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import quick_score
from infotune.scoring.prior import least_gain

TO_ENTER, _TO_STAY = 1.5, 1.0  # the standard errors by which a member must lower the loss
_LARGE_FALL = 0.05  # as a share of the loss
_PULL = 2.0  # towards equal weights, in units of one row's loss
_MOST_CELLS = 2_000_000  # of rows × outputs, on which the weights are fitted


@dataclass(frozen=True)
class HeldOut:
    """Rows that no member trained on. All labels are on the scale of the outputs."""

    target: Target
    outputs: Mapping[str, NDArray]  # by candidate, (rows, classes or targets)
    labels: NDArray
    train_labels: NDArray
    groups: NDArray | None = None  # rows of one group count as one piece of evidence


class Selection(NamedTuple):
    weights: dict[str, float]  # the members' shares, in the order in which they entered
    coefficients: dict[str, float]  # of their outputs in the sum, which allow for their scales
    losses: NDArray  # of each row
    merit: float


class Selector:
    def __init__(self, held: HeldOut) -> None:
        self._held, self._kind = held, kind_of(held.target)
        most = _MOST_CELLS // len(held.target.names)
        self._rows = np.random.default_rng(0).permutation(len(held.labels))[:most]
        self._scales, self._calibrated = dict[str, float](), dict[str, NDArray]()
        self._fitted: dict[tuple[str, ...], Selection] = {}
        for name, outputs in held.outputs.items():
            temperature, biases = 1.0, np.zeros(1)
            if held.target.kind != "regression":  # margins and logits get one scale
                temperature, biases = fit_calibration(outputs, held.labels, held.train_labels)
            self._scales[name] = 1 / temperature
            self._calibrated[name] = outputs[self._rows].astype(float) / temperature + biases

    def select(self, first: str, others: Sequence[str]) -> Selection:
        """Begin with `first`, and let the others in one by one, each on clear evidence.

        They take over if `first` then adds nothing to them.
        """
        chosen = self.fit(first)
        while better := [
            larger
            for name in others
            if name not in chosen.weights
            and self.is_clearly_better(larger := self.fit(*chosen.weights, name), chosen)
        ]:
            chosen = min(better, key=lambda each: each.losses.mean())
            others = [name for name in others if name not in chosen.weights]
        if not (rest := [name for name in chosen.weights if name != first]):
            return chosen
        return chosen if self._evidence(chosen, self.fit(*rest)) > _TO_STAY else self.fit(*rest)

    def is_clearly_better(self, new: Selection, old: Selection) -> bool:
        scores_higher = new.merit > old.merit + least_gain(self._held.labels)
        matters = scores_higher or new.losses.mean() < (1 - _LARGE_FALL) * old.losses.mean()
        return bool(matters and self._evidence(new, old) > TO_ENTER)

    def _evidence(self, new: Selection, old: Selection) -> float:
        """Measure by how many standard errors the loss falls."""
        gains, groups = old.losses - new.losses, self._held.groups
        if groups is not None:
            gains = np.bincount(np.unique(groups[self._rows], return_inverse=True)[1], gains)
        return float(gains.sum() / np.sqrt(max(len(gains) * gains.var(), 1e-12)))

    def fit(self, *names: str) -> Selection:
        """Weigh these candidates, whatever the evidence for each."""
        if names not in self._fitted:
            weights, losses = self._weights(names)
            found = {name: float(w) for name, w in zip(names, weights, strict=True) if w > 0}
            coefficients = {name: weight * self._scales[name] for name, weight in found.items()}
            shares = {name: weight / sum(found.values()) for name, weight in found.items()}
            self._fitted[names] = Selection(shares, coefficients, losses, self._merit(coefficients))
        return self._fitted[names]

    def _weights(self, names: Sequence[str]) -> tuple[NDArray, NDArray]:
        """Find the weights, none below 0, that give the least loss. Returns each row's too."""
        stacked = np.stack([self._calibrated[name] for name in names])
        labels, equal = self._held.labels[self._rows], np.full(len(names), 1 / len(names))
        at_equal = self._kind.row_losses(stacked.mean(axis=0), labels)[0]
        # A squared error has the labels' units, and the pull must not.
        unit = max(at_equal.mean(), 1e-12) if self._held.target.kind == "regression" else 1

        def loss(weights: NDArray) -> tuple[float, NDArray]:
            losses, slopes = self._kind.row_losses(np.tensordot(weights, stacked, 1), labels)
            value = losses.sum() / unit + _PULL * np.sum((weights - equal) ** 2)
            gradient = np.tensordot(stacked, slopes, 2) / unit + 2 * _PULL * (weights - equal)
            return value / len(labels), gradient / len(labels)

        weights = optimize.minimize(loss, equal, jac=True, bounds=[(0, None)] * len(names)).x
        weights = weights if weights.any() else equal
        return weights, self._kind.row_losses(np.tensordot(weights, stacked, 1), labels)[0]

    def _merit(self, coefficients: Mapping[str, float]) -> float:
        held, target = self._held, self._held.target
        outputs = np.sum([each * held.outputs[name] for name, each in coefficients.items()], axis=0)
        labels = self._kind.predictions(held.labels) if target.kind == "regression" else held.labels
        rule = DecisionRule.fit(target, held.train_labels, outputs, labels, tuned_threshold=True)
        return target.merit(quick_score(target, labels, rule.apply(outputs), outputs))
