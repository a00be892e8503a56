"""Sum up a file's predictions: whether it has drifted, and how much of it the model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from infotune.messages import counted, user_log
from infotune.models.description import Description, marked_of
from infotune.models.ensemble import Scores
from infotune.predictor.predictor import NO_FAMILIARITY
from infotune.scoring.kinds import kind_of

_LEVEL = 0.005  # of each of the two tests
# A large file proves the smallest change, so these say which ones matter.
_MORE_UNFAMILIAR, _SHIFT_OF_CLASSES = 0.05, 0.1
_SHUFFLES = 4000


@dataclass
class Tally:
    """Counts a file's predictions, a part at a time."""

    about: Description
    rows: int = 0
    unfamiliar: int = 0
    classes: NDArray | int = 0

    def add(self, scores: Scores) -> None:
        kind = kind_of(self.about.target)
        self.rows += len(scores.outputs)
        self.unfamiliar += 0 if scores.unfamiliar is None else int(scores.unfamiliar.sum())
        if (counts := kind.counts(kind.predictions(scores.outputs))) is not None:
            self.classes = self.classes + counts

    def report_drift(self) -> bool:
        """Tell the user whether the file has drifted, and return that."""
        signs = [*filter(None, [self._more_unfamiliar(), self._other_shares()])]
        if signs:
            user_log.warning(
                f"this file has drifted from the rows that the model was validated on: "
                f"{', and '.join(signs)}. Its score and its confidence may not hold here."
            )
        elif self.about.familiarity and self.rows:
            user_log.info(f"there is no clear sign of drift: {self._unfamiliar_rows()}.")
        if not self.about.familiarity:
            user_log.info(NO_FAMILIARITY)
        return bool(signs)

    def _unfamiliar_rows(self) -> str:
        rows = counted(self.rows, "row")
        verb = "is" if self.unfamiliar == 1 else "are"
        return f"{self.unfamiliar:,} of {rows} {verb} unfamiliar, where about 5% are expected"

    def _more_unfamiliar(self) -> str:
        """The threshold is one of the held-out distances, so the share above it is Beta."""
        if not (self.about.familiarity and self.rows):
            return ""
        held = self.about.familiarity.held_rows
        above, below = marked_of(held), held + 1 - marked_of(held)
        is_clear = stats.betabinom.sf(self.unfamiliar - 1, self.rows, above, below) < _LEVEL
        matters = self.unfamiliar / self.rows >= above / (held + 1) + _MORE_UNFAMILIAR
        return self._unfamiliar_rows() * bool(is_clear and matters)

    def _other_shares(self) -> str:
        """Compare the predicted classes with those of validation, by shuffling the two together."""
        ours, held = np.asarray(self.classes), np.array(self.about.predicted, int)
        if not (ours.sum() and held.sum()):
            return ""
        both, rng = ours + held, np.random.default_rng(0)
        drawn = rng.multivariate_hypergeometric(both, int(ours.sum()), _SHUFFLES)
        gaps = np.vstack([ours, drawn]) - both * ours.sum() / both.sum()
        chi_squares = (gaps**2 / np.maximum(both, 1)).sum(axis=1)
        now, before = ours / ours.sum(), held / held.sum()
        is_clear = np.mean(chi_squares >= chi_squares[0]) < _LEVEL
        if not is_clear or np.abs(now - before).sum() / 2 < _SHIFT_OF_CLASSES:
            return ""
        most = int(np.abs(now - before).argmax())
        return (
            f"the classes have other shares, such as {self.about.target.names[most]!r} with "
            f"{now[most]:.0%} of the predictions in place of {before[most]:.0%}"
        )


class Kept:
    """Counts the rows of each class that a minimum accuracy leaves to the model."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._rows, self._kept = np.zeros((2, len(names)), int)

    def add(self, classes: NDArray, review: NDArray) -> None:
        self._rows += np.bincount(classes, minlength=len(self._names))
        self._kept += np.bincount(classes[~review], minlength=len(self._names))

    @property
    def shares(self) -> dict[str, float]:
        """In percent, from the lowest, for each class that has rows."""
        counts = zip(self._names, self._kept.tolist(), self._rows.tolist(), strict=True)
        shares = {name: 100 * kept / rows for name, kept, rows in counts if rows}
        return dict(sorted(shares.items(), key=lambda item: item[1]))

    def report(self, what: str) -> None:
        rows, shares = self._rows.sum(), self.shares.items()
        user_log.info(f"{rows - self._kept.sum():,} of {rows:,} rows are marked for review.")
        if self._kept.any():
            listed = ", ".join(f"{share:.0f}% of {name!r}" for name, share in shares)
            user_log.info(f"by {what}, the model keeps {listed}.")
