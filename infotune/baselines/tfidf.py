"""The baseline that a fine-tuned model should beat: a linear SVM, or ridge, on TF-IDF."""

import time
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.baselines.fitted import TFIDF, Fitted
from infotune.config import Point
from infotune.data.dataset import SPLITS, Dataset
from infotune.models.tfidf import TfIdf, Units, rows_in, separator_in
from infotune.scoring.decision import DecisionRule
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
    splits = {
        **dataset.splits,
        "train": dataset.sample(most).splits["train"],
    }
    rows = {name: rows_in(units, split, tokenizer) for name, split in splits.items()}
    separator = separator_in(units, tokenizer, splits["train"].pairs is not None)
    tfidf = TfIdf.counted(units, separator, rows["train"], min(_MOST_FEATURES, room))
    features = {name: tfidf.matrix(each) for name, each in rows.items()}
    labels, wanted = outputs_for(splits["train"].labels, target), splits["validation"].labels

    def fitted(settings: Point, model: Any) -> tuple[float, Point, DecisionRule, NDArray, NDArray]:
        found = kind.linear_weights(model.fit(features["train"], labels))
        weight, bias = (each.astype(np.float32) for each in found)
        outputs = features["validation"] @ weight + bias
        # An SVM has its own class weights, in place of the prior correction.
        rule = DecisionRule.fit(target, labels, outputs, wanted, prior_correction=False)
        score = overall(rule.measure(target, wanted, rule.apply(outputs)))
        return score, settings, rule, weight, bias

    models = [*kind.linear_models(labels)]
    models = [
        each for each in models if like and each[0].items() <= like.settings.items()
    ] or models
    best = max(starmap(fitted, models), key=lambda each: target.merit(each[0]))
    validation, settings, rule, weight, bias = best
    outputs = {name: features[name] @ weight + bias for name in SPLITS[1:]}
    metrics = rule.measure(target, splits["test"].labels, rule.apply(outputs["test"]))
    is_sample = len(labels) < len(dataset.splits["train"])
    baseline = Baseline(
        task=dataset.name,
        method=kind.tfidf_method,
        settings=settings | {"units": units} | ({"rows": len(labels)} if is_sample else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
    weights = {name: tensor.numpy() for name, tensor in tfidf.state_dict().items()}
    return Fitted(TFIDF[units], baseline, weights | {"weight": weight, "bias": bias}, outputs)


def most_rows(dataset: Dataset, units: Units) -> int:
    """Count the training rows that it has the memory for."""
    train = dataset.splits["train"]
    characters = sum(map(len, train.texts + (train.pairs or [])))
    fitting = max(2, int(_MOST_CHARACTERS[units] * len(train) / max(1, characters)))
    return min(len(train), _MOST_CELLS // len(dataset.target.names), fitting)
