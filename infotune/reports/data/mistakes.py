"""One seed's test rows, with its predictions, its confidence and the texts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from infotune.study.folder import Study
from infotune.study.runs import Run
from infotune.tasks.dataset import Split
from infotune.tasks.stored import copy_in


@dataclass(frozen=True)
class TestedRows:
    study: Study
    run: Run
    rows: NDArray
    labels: NDArray
    guesses: NDArray
    confidence: NDArray | None  # numbers have none, and nor do the study formats 1 and 2
    split: Split | None  # those formats keep no rows of a benchmark

    @classmethod
    def of(cls, study: Study, run: Run) -> Self:
        kept = study.rows_file(run.task).exists()
        split = copy_in(study, run.task, ["test"]).splits["test"] if kept else None
        confidence = study.probabilities(run).get("confidence")
        return cls(study, run, *study.predictions(run), confidence, split)

    def mistakes(self) -> dict[str, list[Any]]:
        """Tabulate the wrong rows from the most confident, or all numbers from the furthest off."""
        more: dict[str, NDArray] = {}
        if self.labels.ndim == 2:
            more["error"] = np.abs(self.labels - self.guesses).mean(axis=1)
            order = np.argsort(-more["error"], kind="stable")
        else:
            order = np.flatnonzero(self.labels != self.guesses)
            if self.confidence is not None:
                more["confidence"] = self.confidence
                order = order[np.argsort(-self.confidence[order], kind="stable")]
        chosen = (each[order] for each in (self.rows, self.labels, self.guesses))
        columns = self.study.prediction_columns(self.run, *chosen)
        columns |= {name: values[order].tolist() for name, values in more.items()}
        if self.split:
            part = self.split.take(order)
            columns |= {"text": part.texts} | (
                {} if part.pairs is None else {"text_pair": part.pairs}
            )
        return columns
