"""One model's test rows, with its predictions, its confidence and the texts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.dataset import Split
from infotune.data.stored import scored_in
from infotune.data.stored_predictions import prediction_columns, stored_predictions, stored_scorable
from infotune.study.folder import Study, Tested

LISTED_MISTAKES = 15  # in the report


@dataclass(frozen=True)
class TestedRows:
    study: Study
    run: Tested
    rows: NDArray
    labels: NDArray
    guesses: NDArray
    confidence: NDArray | None  # only a calibrated classifier has it
    split: Split | None  # if the study has a copy of the rows

    @classmethod
    def of(cls, study: Study, run: Tested) -> Self:
        kept, stored = study.rows_file(run.task).exists(), stored_predictions(study, run)
        split = scored_in(study, run.task, stored[0]) if kept else None
        return cls(study, run, *stored, study.probabilities(run).get("confidence"), split)

    @property
    def target(self) -> Target:
        return self.study.plan.tasks[self.run.task].target

    @property
    def kind(self) -> str:
        """What prose calls these rows."""
        return self.study.plan.tasks[self.run.task].scored_as

    @property
    def scorable(self) -> NDArray:
        return stored_scorable(self.study, self.run, self.guesses)

    def coverage(self) -> tuple[NDArray, NDArray]:
        """Give the confidences from the highest, and the accuracy of the rows down to each."""
        assert self.confidence is not None, "only a classifier has it"
        order = np.argsort(-self.confidence, kind="stable")
        right = np.cumsum((self.labels == self.guesses)[order])
        return self.confidence[order], right / np.arange(1, len(order) + 1)

    def worst_first(self) -> tuple[NDArray, dict[str, NDArray]]:
        """Order the places of the wrong rows, and give the figures that they are ordered by."""
        more: dict[str, NDArray] = {}
        if self.target.kind == "multilabel":
            more["wrong"] = wrong = (self.labels != self.guesses).sum(axis=1)
            order = np.argsort(-wrong, kind="stable")[: np.count_nonzero(wrong)]
        elif self.target.kind == "regression":
            more["error"] = np.abs(self.labels - self.guesses).mean(axis=1)
            order = np.argsort(-more["error"], kind="stable")
        else:
            order = np.flatnonzero(self.labels != self.guesses)
            if self.confidence is not None:
                more["confidence"] = self.confidence
                order = order[np.argsort(-self.confidence[order], kind="stable")]
        return order, more

    def mistakes(self) -> dict[str, list[Any]]:
        """Tabulate the wrong rows from the worst. Of numeric targets, every row is wrong."""
        order, more = self.worst_first()
        rows, labels, guesses = (each[order] for each in (self.rows, self.labels, self.guesses))
        ids = self.split.take(order).ids if self.split else None
        columns = prediction_columns(self.target, rows, labels, guesses, ids)
        columns |= {name: values[order].tolist() for name, values in more.items()}
        if self.split:
            part = self.split.take(order)
            columns |= {"text": part.texts} | (
                {} if part.pairs is None else {"text_pair": part.pairs}
            )
        return columns
