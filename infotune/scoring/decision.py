"""The rule that turns a model's outputs into its answers. Validation rows choose it."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from infotune.config import Frozen, Point, Target
from infotune.scoring import prior
from infotune.scoring.calibration import fit_temperature
from infotune.scoring.kinds.classification import class_shares
from infotune.scoring.thresholds import label_offsets


class DecisionRule(Frozen):
    """Adds `offsets` to the outputs, and then divides them by `temperature`."""

    offsets: tuple[float, ...] = ()
    temperature: float | None = None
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

    def calibrated(self, target: Target, outputs: NDArray, labels: NDArray) -> Self:
        """Add a classifier's temperature, which changes no answer."""
        if target.kind != "classification":
            return self
        temperature = fit_temperature(self.apply(outputs), labels)
        return self.model_copy(update={"temperature": temperature})

    def apply(self, outputs: NDArray) -> NDArray:
        offsets = np.array(self.offsets or 0, np.float32)
        return np.asarray((outputs + offsets) / np.float32(self.temperature or 1))

    @property
    def chosen(self) -> Point:
        """What a baseline records among its settings."""
        return self.model_dump(include={"prior_strength", "threshold"}, exclude_none=True)
