"""The baseline that a fine-tuned model should beat: a linear SVM, or ridge, on TF-IDF."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from infotune.config import Point, Target
from infotune.study.runs import Baseline
from infotune.tasks.dataset import Dataset, Split
from infotune.tasks.metrics import measure, needs_probabilities, overall

# Scripts without spaces give a token for each character, as do punctuation and emoji.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD_PATTERN = rf"[^\W{_UNSPACED}]+|\S"
_MOST_FEATURES = 200_000
# The SVM's time grows with rows × classes, and its memory with features × classes.
_MOST_ROWS = 100_000
_MOST_CELLS = 20_000_000
_MANY_CLASSES = 200  # above this, only one SVM is fitted
MOST_CLASSES = 1000


def too_many_classes(target: Target) -> str:
    """Say why no baseline is fitted for this target. Returns no text if one is."""
    if target.kind == "regression" or len(target.names) <= MOST_CLASSES:
        return ""
    return (
        f"The baselines are left out, since they would be too slow with {len(target.names):,} "
        f"classes. They are fitted for up to {MOST_CLASSES:,}."
    )


def fit_baseline(dataset: Dataset) -> Baseline:
    """Fit the baseline. Validation picks its settings, and only the winner sees the test split."""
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

    def scored(model: Any, split: str) -> dict[str, float]:
        labels = dataset.splits[split].labels
        if needs_probabilities(target) and isinstance(model, LinearSVC):
            return measure(target, labels, _margins(model, features[split], len(target.names)))
        return measure(target, labels, model.predict(features[split]).reshape(labels.shape))

    fitted = (
        (overall(scored(model.fit(features["train"], train.labels), "validation")), settings, model)
        for settings, model in _candidates(dataset)
    )
    validation, settings, model = max(fitted, key=lambda candidate: target.merit(candidate[0]))
    metrics = scored(model, "test")
    return Baseline(
        task=dataset.name,
        method="tfidf-svm" if target.kind == "classification" else "tfidf-ridge",
        settings=settings | ({"rows": len(train)} if len(train) < rows else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )


def _margins(model: LinearSVC, features: Any, classes: int) -> NDArray:
    """Compute the SVM's margin for each class. One that it has not seen comes last."""
    found = model.decision_function(features)
    margins = np.full((len(found), classes), -np.abs(found).max() - 1)
    margins[:, model.classes_] = found if found.ndim == 2 else np.column_stack([-found, found])
    return margins


def _features(words: TfidfVectorizer, split: Split) -> Any:
    first = words.transform(split.texts)
    if split.pairs is None:
        return first
    second = words.transform(split.pairs)
    shared = first.multiply(second)
    # Each text, what they share, and their cosine.
    return sparse.hstack([first, second, shared, sparse.csr_matrix(shared.sum(axis=1))], "csr")


def _candidates(dataset: Dataset) -> Iterator[tuple[Point, Any]]:
    if dataset.target.kind == "regression":
        for alpha in (0.3, 1.0, 3.0, 10.0):
            yield {"alpha": alpha}, Ridge(alpha)
    elif np.ptp(dataset.splits["train"].labels) == 0:  # a preset's sample may hold one class
        yield {}, DummyClassifier()
    elif len(dataset.target.names) > _MANY_CLASSES:
        yield {"C": 1.0, "balanced": False}, LinearSVC(dual=True, random_state=0)
    else:
        for c in (0.1, 1.0):
            for weight in (None, "balanced"):
                model = LinearSVC(C=c, class_weight=weight, dual=True, random_state=0)
                yield {"C": c, "balanced": bool(weight)}, model
