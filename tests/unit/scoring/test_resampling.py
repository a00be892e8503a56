"""The resampled scores, against the task's own metrics on the rows that were drawn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from infotune.analyses import representation
from infotune.config import Target
from infotune.scoring import resampling
from infotune.scoring.metrics import measure, overall, resampled_scores
from infotune.scoring.resampling import draws, resampled

CLASSES = ["accuracy", "macro_f1", "weighted_f1", "macro_recall", "f1:b"]
CLASSES += ["mcc", "precision:a", "recall:c"]
NUMBERS = [("pearson",), ("spearman", "pearson"), ("rmse",), ("mae", "rmse")]


def drawn_rows(rows, count=6):
    return [np.repeat(np.arange(rows), counts.astype(int)) for counts in next(draws(rows))[:count]]


@given(
    st.sampled_from([*zip(CLASSES), tuple(CLASSES), *NUMBERS]),
    st.integers(2, 40),
    st.integers(0, 999),
)
def test_each_resample_has_the_metric_of_its_rows(metrics, rows, seed):
    random, numbers = np.random.default_rng(seed), metrics in NUMBERS
    kind = "regression" if numbers else "classification"
    target = Target(kind=kind, names=("a", "b", "c"), metrics=metrics)
    labels, *runs = random.integers(3, size=(3, rows, 3) if numbers else (3, rows))
    if numbers:  # with ties, and with a constant
        labels, runs = labels / 10, [runs[0] * 0.7, np.full(labels.shape, 0.1)]
    expected = [
        [overall(measure(target, labels[some], run[some])) for some in drawn_rows(rows)]
        for run in runs
    ]
    found = resampled_scores(target, labels, runs)
    assert found.shape == (2, 1000)
    assert found[:, :6] == pytest.approx(np.array(expected), abs=1e-8)


@given(st.sampled_from(["roc_auc", "average_precision", "roc_auc:b"]), st.integers(0, 999))
def test_each_resample_has_the_ranking_metric_of_its_rows(metric, seed):
    random = np.random.default_rng(seed)
    target = Target(kind="classification", names=("a", "b", "c"), metrics=(metric,))
    labels, scores = random.integers(3, size=12), random.integers(4, size=(12, 3)) / 4  # with ties
    expected = [overall(measure(target, labels[some], scores[some])) for some in drawn_rows(12)]
    assert resampled_scores(target, labels, [scores])[0, :6] == pytest.approx(expected, abs=1e-8)


def test_an_accuracy_varies_as_a_binomial_and_the_blocks_change_nothing(monkeypatch):
    target = Target(kind="classification", names=("a", "b"), metrics=("accuracy",))
    labels, guesses = np.zeros(400, int), [(np.arange(400) < 80).astype(int)]
    [whole] = resampled_scores(target, labels, guesses)
    assert whole.std() == pytest.approx(100 * np.sqrt(0.8 * 0.2 / 400), rel=0.07)
    monkeypatch.setattr(resampling, "_CELLS_AT_ONCE", 3000)
    assert resampled_scores(target, labels, guesses)[0].tolist() == whole.tolist()


def test_the_figures_of_a_representation_are_resampled_too():
    random = np.random.default_rng(0)
    labels, clusters = random.integers(3, size=(2, 300))
    z = 9 * np.eye(3)[clusters] + random.normal(size=(300, 3))
    [rand] = resampled(300, [representation.clustering(z, labels)["adjusted-rand"]])
    some = drawn_rows(300, 200)
    assert rand[:200] == pytest.approx([adjusted_rand_score(labels[r], clusters[r]) for r in some])

    z += 2 * (clusters == 0)[:, None] * random.normal(size=(300, 3))
    z[:150] = z[:150] / 9 + [9, 0, 0]
    kernel = squareform(np.exp(-2 * pdist(z / np.linalg.norm(z, axis=1)[:, None], "sqeuclidean")))
    exact = [np.log(kernel[np.ix_(r, r)].sum() / (r[:, None] != r).sum()) for r in some]
    [linear] = resampled(300, [representation.uniformity(z)])
    assert np.std(linear[:200] - exact) < 0.15 * np.std(exact)
