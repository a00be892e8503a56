"""Train again on fewer rows, or on worse labels. A seed gives every objective the same ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from infotune.analyses.variants import Case, Retraining, Unfit
from infotune.config import show
from infotune.errors import UsageError
from infotune.trainables.data import Examples, TrainingData

PERCENT_OF_ROWS = (20.0, 40.0, 60.0, 80.0)
PERCENT_REDRAWN = (10.0, 20.0, 30.0)
_FEWEST_ROWS = 2


def low_data(case: Case) -> Iterator[Retraining | Unfit]:
    rows = len(case.dataset.splits["train"])
    for percent in _checked(case.levels or PERCENT_OF_ROWS):
        if percent == 100:
            yield Unfit("100% of the rows is the study itself, whose scores the report adds.")
        elif _count(percent, rows) < _FEWEST_ROWS:
            yield Unfit(
                f"{show(percent)}% of {case.dataset.name}'s {rows:,} training rows is too few. "
                "Give higher --levels."
            )
        else:
            alter = partial(subset, percent)
            yield Retraining(
                f"{show(percent)}-percent",
                "test",
                percent,
                alter=alter,
                share_of_rows=percent / 100,
            )


def label_noise(case: Case) -> Iterator[Retraining | Unfit]:
    if case.dataset.target.kind == "regression":
        yield Unfit(f"{case.dataset.name} has numbers as targets, and no classes to redraw.")
        return
    if case.dataset.target.kind == "multilabel":
        yield Unfit(f"{case.dataset.name} has several labels a row, and no one class to redraw.")
        return
    for percent in _checked(case.levels or PERCENT_REDRAWN):
        if percent == 0:
            yield Unfit("0% of noise is the study itself, whose scores the report adds.")
        else:
            alter = partial(redrawn, percent)
            yield Retraining(f"{show(percent)}-percent", "test", percent, alter=alter)


def subset(percent: float, data: TrainingData, seed: int) -> TrainingData:
    """Keep a share of the rows, in their order. A larger share contains every smaller one."""
    train = data.train
    order = _rng(seed).permutation(len(train.labels))
    rows = np.sort(order[: _count(percent, len(order))])
    return replace(data, train=Examples(train.tokens.take(rows), train.labels[rows]))


def redrawn(percent: float, data: TrainingData, seed: int) -> TrainingData:
    """Redraw a share of the labels uniformly, so a row may get its own class again."""
    rng, labels = _rng(seed), data.train.labels.copy()
    order = rng.permutation(len(labels))
    drawn = rng.integers(len(data.target.names), size=len(labels))
    rows = order[: _count(percent, len(order))]
    labels[rows] = drawn[rows]
    return replace(data, train=replace(data.train, labels=labels))


def _rng(seed: int) -> np.random.Generator:
    # A stream of its own: the training loop draws its shuffles from the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))


def _count(percent: float, rows: int) -> int:
    return round(percent * rows / 100)


def _checked(levels: Sequence[float]) -> Sequence[float]:
    if max(levels) > 100:
        raise UsageError(f"--levels {show(max(levels))} is over 100 percent. Give a lower one.")
    if max(levels) <= 1 and len(levels) > 1:
        raise UsageError("--levels are in percent, and these look like shares. Write 20 for 0.2.")
    return levels
