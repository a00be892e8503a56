"""The rule that turns a model's outputs into its answers. Validation rows choose it."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from infotune.config import Frozen, Point, Target
from infotune.scoring import prior
from infotune.scoring.calibration import fit_calibration
from infotune.scoring.kinds import kind_of
from infotune.scoring.kinds.classification import class_shares
from infotune.scoring.thresholds import label_offsets

# What a seed's weights and a model's description keep of a rule.
STORED = {"offsets", "temperature", "biases", "coverage", "predicted"}
_COVERAGE_POINTS = 100
_RISK = 0.1  # that the rows which pass a threshold are right less often than was asked


class DecisionRule(Frozen):
    """The calibrated logits are `outputs / temperature + biases`.

    The answers follow `outputs + offsets`, which is to weigh each class's probability by a factor.
    """

    offsets: tuple[float, ...] = ()
    temperature: float | None = None
    biases: tuple[float, ...] = ()
    # Some confidences, each with the independent rows that reach it, and how many are right.
    coverage: tuple[tuple[float, int, int], ...] = ()
    predicted: tuple[int, ...] = ()  # how often each class is the answer on validation
    # What the offsets stand for: the prior correction's τ, or the gap between two classes' logits.
    prior_strength: float | None = None
    threshold: float | None = None

    @classmethod
    def fit(
        cls,
        target: Target,
        train_labels: NDArray,
        outputs: NDArray,
        labels: NDArray,
        prior_correction: bool = True,
        tuned_threshold: bool = False,
    ) -> Self:
        """Choose the offsets that score best on these validation `outputs` and `labels`."""
        if target.kind == "multilabel":  # a score without its thresholds says nothing
            return cls(offsets=label_offsets(target, outputs, labels).tolist())
        if target.kind == "classification" and tuned_threshold and len(target.names) == 2:
            threshold = prior.choose_threshold(target, outputs, labels)
            return cls(offsets=prior.threshold_offsets(threshold).tolist(), threshold=threshold)
        if target.kind == "classification" and prior_correction:
            shares = class_shares(train_labels, len(target.names))
            strength = prior.choose_strength(target, shares, outputs, labels)
            offsets = prior.offsets_for(shares, strength).tolist()
            return cls(offsets=offsets, prior_strength=strength)
        return cls()

    def calibrated(
        self,
        target: Target,
        train_labels: NDArray,
        outputs: NDArray,
        labels: NDArray,
        groups: NDArray | None = None,
    ) -> Self:
        """Add a classifier's temperature and biases, which change no answer."""
        if target.kind == "regression":
            return self
        temperature, biases = fit_calibration(outputs, labels, train_labels)
        counts: Any = kind_of(target).counts(kind_of(target).predictions(self.apply(outputs)))
        changes = {"temperature": temperature, "biases": tuple(biases.tolist())}
        changes["predicted"] = tuple(counts.tolist())
        rule = self.model_copy(update=changes)
        if target.kind != "classification":
            return rule
        scores = rule.apply(outputs)
        confidence, right = rule.confidences(target, scores), scores.argmax(axis=1) == labels
        shares = np.arange(_COVERAGE_POINTS) / _COVERAGE_POINTS
        levels = np.unique(np.quantile(confidence, shares).astype(np.float32)).tolist()
        units = np.arange(len(labels)) if groups is None else groups
        points = [(e, *_evidence(right[confidence >= e], units[confidence >= e])) for e in levels]
        return rule.model_copy(update={"coverage": tuple(points)})

    def assured_accuracies(self) -> dict[float, float]:
        """Give for each confidence a lower bound (Clopper-Pearson) on the accuracy from it up."""
        return {
            level: float(special.betaincinv(right, rows - right + 1, _RISK)) if right else 0.0
            for level, rows, right in self.coverage
        }

    def apply(self, outputs: NDArray) -> NDArray:
        """Give the scores that decide: the highest is the class, and a label applies above 0."""
        offsets = np.array(self.offsets or 0, np.float32)
        return np.asarray((outputs + offsets) / np.float32(self.temperature or 1))

    def calibrated_logits(self, scores: NDArray) -> NDArray:
        """Take the offsets out of what `apply` gave, and put the biases in."""
        offsets = np.array(self.offsets or 0) / (self.temperature or 1)
        return np.asarray(scores - offsets + np.array(self.biases or 0))

    def scorable(self, target: Target, scores: NDArray) -> NDArray:
        """Reduce what `apply` gave to what the metrics need."""
        return kind_of(target).scorable(scores, self.calibrated_logits(scores))

    def measure(self, target: Target, labels: NDArray, scores: NDArray) -> dict[str, float]:
        return kind_of(target).measure(labels, self.scorable(target, scores))

    def probabilities(self, target: Target, scores: NDArray) -> NDArray:
        return kind_of(target).probabilities(self.calibrated_logits(scores))

    def confidences(self, target: Target, scores: NDArray) -> NDArray:
        """Give the probability of each row's predicted class."""
        return self.probabilities(target, scores)[np.arange(len(scores)), scores.argmax(axis=1)]

    @property
    def chosen(self) -> Point:
        """What a baseline records among its settings."""
        return self.model_dump(include={"prior_strength", "threshold"}, exclude_none=True)


def _evidence(right: NDArray, units: NDArray) -> tuple[int, int]:
    """Count as many rows as these are worth if a unit's rows are all right or all wrong (Kish)."""
    sizes = np.unique(units, return_counts=True)[1]
    rows = len(units) ** 2 // max(1, int(sizes @ sizes))
    return rows, rows * int(right.sum()) // max(1, len(units))
