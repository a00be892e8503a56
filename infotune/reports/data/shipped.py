"""The model that a study ships, with what its stored test predictions say of it."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from infotune.config import Frozen
from infotune.reports.data.mistakes import TestedRows
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import (
    best_constant,
    measure,
    overall,
    resampled_scores,
    score_interval,
)
from infotune.scoring.resampling import resampled
from infotune.study.damage import is_whole
from infotune.study.folder import Study
from infotune.study.model_to_use import ModelToUse

_FEWEST_ROWS = 20  # for a score
_ROWS_TO_GUESS = 5_000


class WithoutLookalikes(Frozen):
    """The test score without the rows that closely resemble a training row."""

    lookalikes: int
    rows: int  # that are left
    score: float | None  # unless those are too few


@dataclass(frozen=True)
class Shipped:
    study: Study
    model: ModelToUse

    @cached_property
    def tested(self) -> TestedRows:
        return TestedRows.of(self.study, self.model)

    @cached_property
    def explanations(self) -> dict[str, list[str]]:
        """By row, the words behind its worst mistakes. An older study has none."""
        file = self.study.explanations_file(self.model.task)
        return dict(json.loads(file.read_bytes())) if is_whole(file) else {}

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of its test score, for the luck of the test rows."""
        units = self.tested.rows if self._groups is None else np.unique(self._groups)
        return score_interval(self.tested.target, self.model.test_score, self._ours, len(units))

    @cached_property
    def constant_score(self) -> float:
        """The test score of the best answer that is the same for every row."""
        return overall(measure(self.tested.target, self.tested.labels, self._constant))

    @property
    def beats_constant(self) -> bool:
        """Whether the 95% intervals of its leads over that answer and over guessing lie above 0."""
        return self._leads(self._resampled[1]) and self._leads(self._guessing_score)

    @property
    def to_beat(self) -> tuple[str, float]:
        """Name what a useless model does no better than, with its score."""
        if self._leads(self._resampled[1]) and not self.beats_constant:
            return "guessing", self._guessing_score
        return "the best constant answer", self.constant_score

    @cached_property
    def without_lookalikes(self) -> WithoutLookalikes | None:
        """It is None unless the test rows that resemble a training row clearly raise the score."""
        rows, kind = self.tested, kind_of(self.tested.target)
        is_new = ~np.isin(rows.rows, self.study.plan.resembling.get(self.model.task, []))
        counts = {"lookalikes": int(np.sum(~is_new)), "rows": int(is_new.sum())}
        if is_new.all():
            return None
        if is_new.sum() < _FEWEST_ROWS:
            return WithoutLookalikes(**counts, score=None) if is_new.mean() < 0.5 else None
        of_all = kind.statistic(rows.labels, rows.scorable)
        both = resampled(len(is_new), [of_all, lambda drawn: of_all(drawn * is_new)], self._groups)
        if np.quantile(np.subtract(*both) * (-1) ** rows.target.lower_is_better, 0.025) <= 0:
            return None
        score = overall(kind.measure(rows.labels[is_new], rows.scorable[is_new]))
        return WithoutLookalikes(**counts, score=score)

    def _leads(self, other: NDArray | float) -> bool:
        lead = (self._ours - other) * (-1) ** self.tested.target.lower_is_better
        return bool(np.quantile(lead, 0.025) > 0)

    @cached_property
    def _guessing_score(self) -> float:
        """Score its own answers in random orders. By macro F1, a coin beats any constant."""
        rows, rng = self.tested, np.random.default_rng(0)
        count, given = -(-_ROWS_TO_GUESS // len(rows.labels)), rows.scorable
        labels = np.concatenate([rng.permutation(rows.labels) for _ in range(count)])
        return overall(measure(rows.target, labels, np.concatenate([given] * count)))

    @property
    def _ours(self) -> NDArray:
        return np.asarray(self._resampled[0] - self.model.optimism)

    @property
    def _groups(self) -> NDArray | None:
        return self.tested.split.groups if self.tested.split else None

    @cached_property
    def _constant(self) -> NDArray:
        return best_constant(self.tested.target, self.tested.labels)

    @cached_property
    def _resampled(self) -> NDArray:
        rows = self.tested
        return resampled_scores(
            rows.target, rows.labels, [rows.scorable, self._constant], self._groups
        )
