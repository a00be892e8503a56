"""The model that a study ships, with what its stored test predictions say of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from infotune.reports.data.mistakes import TestedRows
from infotune.scoring.metrics import best_constant, measure, overall, resampled_scores
from infotune.study.folder import Study
from infotune.study.model_to_use import ModelToUse


@dataclass(frozen=True)
class Shipped:
    study: Study
    model: ModelToUse

    @cached_property
    def tested(self) -> TestedRows:
        return TestedRows.of(self.study, self.model)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of its test score, for the luck of the test rows."""
        low, high = np.quantile(self._resampled[0], [0.025, 0.975]).tolist()
        # A resample that lacks a rare class moves a macro average, which may shift the interval.
        return min(low, self.model.test_score), max(high, self.model.test_score)

    @cached_property
    def constant_score(self) -> float:
        """The test score of the best answer that is the same for every row."""
        return overall(measure(self.tested.target, self.tested.labels, self._constant))

    @property
    def beats_constant(self) -> bool:
        """Whether the 95% interval of its lead over that answer lies above 0."""
        ours, constant = self._resampled
        lead = constant - ours if self.tested.target.lower_is_better else ours - constant
        return bool(np.quantile(lead, 0.025) > 0)

    @cached_property
    def _constant(self) -> NDArray:
        return best_constant(self.tested.target, self.tested.labels)

    @cached_property
    def _resampled(self) -> NDArray:
        rows = self.tested
        groups = rows.split.groups if rows.split else None
        return resampled_scores(rows.target, rows.labels, [rows.scorable, self._constant], groups)
