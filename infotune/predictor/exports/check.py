"""Compare an export with the model that it was made from."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from infotune.config import show_score
from infotune.data.dataset import Split
from infotune.predictor.predictor import Predictor
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, measure_outputs, overall

_ROWS_TO_WARM_UP = 8


@dataclass(frozen=True)
class Check:
    rows: int
    of_classes: bool
    # In percent: the rows with the same class, or the share of the numbers' variance that is kept.
    agreement: float
    metric: str
    scores: tuple[float, float] | None  # the export's and the original's, on validation rows
    rows_per_second: tuple[float, float]

    def sentences(self) -> list[str]:
        rows = f"{self.rows:,} {'validation rows' if self.scores else 'example texts'}"
        found = f"gives the original's prediction on {self.agreement:.2f}% of {rows}"
        if not self.of_classes:
            found = f"explains {self.agreement:.2f}% of the variance of the original on {rows}"
        lines = [f"Agreement: the export {found}."]
        if self.scores:
            ours, original = map(show_score, self.scores)
            lines.append(
                f"Score: its {self.metric} there is {ours}, and the original's {original}."
            )
        speed = "Speed: it reads {:,.0f} rows a second on this CPU, and the original {:,.0f}."
        return [*lines, speed.format(*self.rows_per_second)]


def check_export(
    model: Predictor, run: Callable[[Split], NDArray], rows: Split, labelled: bool
) -> Check:
    """`run` gives the export's logits, or its numbers in the labels' units."""
    target = model.about.target
    outputs, original_speed = _timed(lambda part: model.outputs(part.texts, part.pairs), rows)
    found, speed = _timed(run, rows)
    kind, classes = kind_of(target), target.kind != "regression"
    wanted = kind.predictions(outputs)
    if classes:
        agreement = (kind.predictions(found) == wanted).reshape(len(rows), -1).all(axis=1).mean()
    else:
        variance = np.maximum(wanted.var(axis=0), 1e-6 * np.mean(wanted**2, axis=0) + 1e-12)
        agreement = np.min(1 - np.mean((found - wanted) ** 2, axis=0) / variance)
    if not np.isfinite(found).all():
        agreement = 0
    scores = None
    if labelled:
        ours = measure(target, rows.labels, kind.scorable(found) if classes else found)
        scores = overall(ours), overall(measure_outputs(target, rows.labels, outputs))
    metric = "mean of " * (len(target.metrics) > 1) + ", ".join(target.metrics)
    return Check(
        len(rows), classes, 100 * float(agreement), metric, scores, (speed, original_speed)
    )


def _timed(run: Callable[[Split], NDArray], rows: Split) -> tuple[NDArray, float]:
    run(rows.take(np.arange(min(len(rows), _ROWS_TO_WARM_UP))))
    started = time.perf_counter()
    return run(rows), len(rows) / (time.perf_counter() - started)
