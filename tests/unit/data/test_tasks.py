import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from infotune.config import Target
from infotune.data.builtin import load_task
from infotune.scoring.metrics import measure, overall


def test_the_demo_is_marked_as_model_written_and_repeats_no_text():
    demo = load_task("demo")
    texts = [text for split in demo.splits.values() for text in split.texts]
    assert len(set(texts)) == len(texts) == 320
    assert "model-written" in demo.credit


def test_a_sample_keeps_each_rows_number_and_changes_the_fingerprint():
    demo = load_task("demo")
    sample, whole = demo.sample(20).splits["test"], demo.splits["test"]
    assert len(sample) == 20
    assert sample.texts == [whole.texts[row] for row in sample.rows]
    assert demo.sample(20).fingerprint() == demo.sample(20).fingerprint() != demo.fingerprint()


def test_macro_f1_leaves_out_a_class_that_never_occurs():
    target = Target(kind="classification", names=("a", "b", "c"), metrics=("macro_f1",))
    scores = measure(target, np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]))
    assert scores == {"macro_f1": pytest.approx(100 * (2 / 3 + 4 / 5) / 2)}


def test_correlations_are_taken_for_each_target_and_a_constant_scores_zero():
    target = Target(kind="regression", names=("x", "y"), metrics=("pearson", "spearman"))
    labels = np.array([[1.0, 1], [2, 2], [3, 3]])
    scores = measure(target, labels, np.array([[1.0, 5], [2, 5], [9, 5]]))
    pearson = 100 * 8 / np.sqrt(2 * 38)
    expected = {"pearson:x": pearson, "pearson:y": 0, "spearman:x": 100, "spearman:y": 0}
    assert scores == pytest.approx(expected)
    assert overall(scores) == pytest.approx((pearson + 100) / 4)


@given(seed=st.integers(0, 999), rows=st.integers(1, 30))
def test_class_metrics_equal_scikit_learns(seed, rows):
    labels, guesses = np.random.default_rng(seed).integers(3, size=(2, rows))
    options = {"zero_division": 0}
    expected = {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "weighted_f1": metrics.f1_score(labels, guesses, average="weighted", **options),
        "macro_recall": metrics.recall_score(labels, guesses, average="macro", **options),
        "f1:b": metrics.f1_score(labels == 1, guesses == 1, zero_division=0),
    }
    target = Target(kind="classification", names=("a", "b", "c"), metrics=tuple(expected))
    assert measure(target, labels, guesses) == pytest.approx(
        {k: 100 * v for k, v in expected.items()}
    )
