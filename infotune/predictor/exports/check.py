"""Compare an export with the model that it was made from."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from infotune.config import show_score
from infotune.data.dataset import Split
from infotune.models.description import Description
from infotune.predictor.predictor import Predictor
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, outputs_for, overall

_ROWS_TO_WARM_UP = 8
_LONG_ROWS, _LONGEST = 16, 1024  # in words
_ROUNDING = 0.002  # of the outputs' size
_AGREEMENT_OF_INT8 = 90  # percent


@dataclass(frozen=True)
class Check:
    rows: int
    split: str  # that they are of, or none for example texts
    of_classes: bool
    # In percent: the rows with the same class, or the share of the numbers' variance that is kept.
    agreement: float
    metric: str
    scores: tuple[float, float] | None  # the export's and the original's, if the rows are held out
    rows_per_second: tuple[float, float]
    left_out: str = ""  # what it lacks of an ensemble. The original is then what it has.

    def sentences(self) -> list[str]:
        rows = f"{self.rows:,} {f'{self.split} rows' if self.split else 'example texts'}"
        found = f"gives the original's prediction on {self.agreement:.2f}% of {rows}"
        if not self.of_classes:
            found = f"explains {self.agreement:.2f}% of the variance of the original on {rows}"
        lines = [*filter(None, [self.left_out]), f"Agreement: the export {found}."]
        if self.scores:
            ours, original = map(show_score, self.scores)
            lines.append(
                f"Score: its {self.metric} there is {ours}, and the original's {original}."
            )
        speed = "Speed: it reads {:,.0f} rows a second on this CPU, and the original {:,.0f}."
        return [*lines, speed.format(*self.rows_per_second)]


def check_export(
    model: Predictor, run: Callable[[Split], NDArray], rows: Split, split: str, exact: bool
) -> Check:
    """`run` gives the export's logits, or its numbers in the labels' units. A mismatch raises."""
    target, rule = model.about.target, model.rule
    outputs, original_speed = _timed(
        lambda part: model.scores(part.texts, part.pairs).outputs, rows
    )
    found, speed = _timed(run, rows)
    kind, classes = kind_of(target), target.kind != "regression"
    wanted = kind.predictions(outputs)
    if classes:
        agreement = (kind.predictions(found) == wanted).reshape(len(rows), -1).all(axis=1).mean()
    else:
        variance = np.maximum(wanted.var(axis=0), 1e-6 * np.mean(wanted**2, axis=0) + 1e-12)
        agreement = np.min(1 - np.mean((found - wanted) ** 2, axis=0) / variance)
    long = _long_rows(rows, model.about)
    of_long, ours_of_long = model.scores(long.texts, long.pairs).outputs, run(long)
    if not (np.isfinite(found).all() and np.isfinite(ours_of_long).all()):
        raise ValueError("its outputs are not all finite")
    if not exact and 100 * agreement < _AGREEMENT_OF_INT8:
        raise ValueError(f"in int8 it agrees with the original only to {100 * agreement:.1f}%")
    for what, theirs, ours in (("", outputs, found), ("long ", of_long, ours_of_long)):
        scaled = ours if classes else outputs_for(ours, target)
        differs = (np.abs(scaled - theirs) > _ROUNDING * max(1, np.abs(theirs).max())).any(axis=1)
        if exact and differs.any():
            counts = f"{differs.sum():,} of {len(ours):,}"
            raise ValueError(f"its outputs differ from the original's on {counts} {what}texts")
    scores = None
    if split in ("validation", "test"):
        measured = measure(target, rows.labels, rule.scorable(target, found) if classes else found)
        scores = overall(measured), overall(rule.measure(target, rows.labels, outputs))
    metric = "mean of " * (len(target.metrics) > 1) + ", ".join(target.metrics)
    return Check(
        len(rows), split, classes, 100 * float(agreement), metric, scores, (speed, original_speed)
    )


def _long_rows(rows: Split, about: Description) -> Split:
    """Join the rows' words into texts from a quarter of the limit to twice its length."""
    limit = about.shared_settings.max_tokens * about.shared_settings.windows
    words = [word for text in rows.texts for word in text.split()]
    words = [word for word in words if not any(each in word for each in about.markers)] or ["a"]
    sizes = np.geomspace(limit / 4, 2 * limit, _LONG_ROWS).astype(int).clip(1, _LONGEST)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(np.array(words, object), size)) for size in sizes]
    pairs = None if rows.pairs is None else [texts[i] for i in rng.permutation(len(texts))]
    if about.markers:
        texts = [f"{text} {about.marked(words[0])} {text}" for text in texts]
    return Split(texts, pairs, sizes, sizes)


def _timed(run: Callable[[Split], NDArray], rows: Split) -> tuple[NDArray, float]:
    run(rows.take(np.arange(min(len(rows), _ROWS_TO_WARM_UP))))
    started = time.perf_counter()
    return run(rows), len(rows) / (time.perf_counter() - started)
