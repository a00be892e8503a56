"""The baseline that a fine-tuned model should beat: a linear SVM, or ridge, on TF-IDF."""

import time
from dataclasses import replace
from itertools import starmap
from typing import Any

from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from infotune.config import Point
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.scoring.decision import DecisionRule
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, overall
from infotune.study.runs import Baseline

# Scripts without spaces give a token for each character, as do punctuation and emoji.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD_PATTERN = rf"[^\W{_UNSPACED}]+|\S"
_MOST_FEATURES = 200_000
# The SVM's time grows with rows × classes, and its memory with features × classes.
_MOST_ROWS = 100_000
_MOST_CELLS = 20_000_000


def fit_baseline(dataset: Dataset) -> Baseline:
    """Fit the baseline. Validation picks its settings, and only the winner is scored on test."""
    started = time.perf_counter()
    target, rows = dataset.target, len(dataset.splits["train"])
    room = _MOST_CELLS // len(target.names)
    train = dataset.sample(min(_MOST_ROWS, room)).splits["train"]
    dataset = replace(dataset, splits={**dataset.splits, "train": train})
    words = TfidfVectorizer(
        token_pattern=WORD_PATTERN,
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=min(_MOST_FEATURES, room),
    ).fit(train.texts + (train.pairs or []))
    features = {name: _features(words, split) for name, split in dataset.splits.items()}
    kind, labels = kind_of(target), {name: split.labels for name, split in dataset.splits.items()}

    def fitted(settings: Point, model: Any) -> tuple[float, Point, dict[str, NDArray]]:
        model.fit(features["train"], train.labels)
        outputs = {name: kind.linear_outputs(model, features[name]) for name in SPLITS[1:]}
        seen = outputs["validation"], labels["validation"]
        # An SVM has its own class weights, in place of the prior correction.
        rule = DecisionRule.fit(target, train.labels, *seen, prior_correction=False)
        outputs = {name: rule.apply(each) for name, each in outputs.items()}
        score = overall(measure(target, labels["validation"], outputs["validation"]))
        return score, settings, outputs

    candidates = starmap(fitted, kind.linear_models(train.labels))
    validation, settings, outputs = max(candidates, key=lambda each: target.merit(each[0]))
    metrics = measure(target, labels["test"], outputs["test"])
    return Baseline(
        task=dataset.name,
        method=kind.tfidf_method,
        settings=settings | ({"rows": len(train)} if len(train) < rows else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )


def _features(words: TfidfVectorizer, split: Split) -> Any:
    first = words.transform(split.texts)
    if split.pairs is None:
        return first
    second = words.transform(split.pairs)
    shared = first.multiply(second)
    # Each text, what they share, and their cosine.
    return sparse.hstack([first, second, shared, sparse.csr_matrix(shared.sum(axis=1))], "csr")
