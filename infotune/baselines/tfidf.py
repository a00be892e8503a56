"""The baseline that a fine-tuned model should beat: a linear SVM, or ridge, on TF-IDF."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.baselines.fitted import TFIDF, Fitted, Linear, LinearFit
from infotune.config import Point
from infotune.data.dataset import Dataset
from infotune.models.tfidf import TfIdf, Units, rows_in, separator_in
from infotune.scoring.answers import Decider
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import outputs_for, overall
from infotune.study.runs import Baseline

_MOST_FEATURES = 200_000
# The SVM's time grows with rows × classes, and its memory with features × classes.
_MOST_CELLS = 20_000_000
_MOST_CHARACTERS = {"tokens": 60e6, "characters": 10e6}  # whose n-grams take about 2 GB


def fit_tfidf(
    dataset: Dataset, tokenizer: Any, units: Units, most: int, like: Baseline | None = None
) -> Fitted:
    """Fit it on the `most` rows. Validation picks its settings, unless it has those of `like`."""
    started = time.perf_counter()
    target, kind = dataset.target, kind_of(dataset.target)
    room = _MOST_CELLS // len(target.names)
    used = dataset.sample({"train": most})
    splits = {"pool": used.pool, "test": used.splits["test"]}
    rows = {name: rows_in(units, split, tokenizer) for name, split in splits.items()}
    separator = separator_in(units, tokenizer, used.pool.pairs is not None)
    known = np.arange(len(used.trained_on))
    tfidf = TfIdf.counted(units, separator, rows["pool"].take(known), min(_MOST_FEATURES, room))
    features = {name: tfidf.matrix(each) for name, each in rows.items()}
    labels = outputs_for(used.pool.labels, target)

    def fit(rows: NDArray, only: Point | None) -> Iterator[Linear]:
        for settings, model in kind.linear_models():
            if not only or settings.items() <= only.items():
                found = kind.linear_weights(model, features["pool"][rows], labels[rows])
                yield Linear(settings, *(each.astype(np.float32) for each in found))

    # An SVM has its own class weights, in place of the prior correction.
    decider = Decider(target, labels[known], prior_correction=False)
    fitting = LinearFit(used, features["pool"], fit, decider)
    model, held_out = fitting.best(
        lambda outputs: target.merit(fitting.score_of(outputs)[0]), like.settings if like else None
    )
    outputs = {"rows": used.held_out.rows, "validation": held_out, "test": model(features["test"])}
    metrics = fitting.test_metrics(held_out, outputs["test"])
    is_sample = len(known) < len(dataset.trained_on)
    baseline = Baseline(
        task=dataset.name,
        method=kind.tfidf_method,
        settings=model.settings | {"units": units} | ({"rows": len(known)} if is_sample else {}),
        validation_score=fitting.score_of(held_out)[0],
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
    if like is None:  # only the first and quickest fit
        outputs |= fitting.of_train(model.settings)
    weights = {name: tensor.numpy() for name, tensor in tfidf.state_dict().items()}
    weights |= {"weight": model.weight, "bias": model.bias}
    return Fitted(TFIDF[units], baseline, weights, outputs)


def most_rows(dataset: Dataset, units: Units) -> int:
    """Count the training rows that it has the memory for."""
    train = dataset.splits["train"]
    characters = sum(map(len, train.texts + (train.pairs or [])))
    fitting = max(2, int(_MOST_CHARACTERS[units] * len(train) / max(1, characters)))
    return min(len(train), _MOST_CELLS // len(dataset.target.names), fitting)
