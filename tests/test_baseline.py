from dataclasses import replace

import numpy as np
import pytest

from infotune.config import Target
from infotune.tasks.baseline import fit_baseline
from infotune.tasks.builtin import load_task
from infotune.tasks.dataset import SPLITS, Dataset, Split


def dataset_of(target, make):
    random = np.random.default_rng(0)
    splits = {}
    for name in SPLITS:
        texts, pairs, labels = zip(*(make(random) for _ in range(200)), strict=True)
        pairs = list(pairs) if pairs[0] else None
        splits[name] = Split(list(texts), pairs, np.array(labels), np.arange(200))
    return Dataset("task", target, splits)


def test_it_is_near_the_published_svm(benchmarks):
    baseline = fit_baseline(load_task("emotion"))
    assert (baseline.method, baseline.test_score) == ("tfidf-svm", pytest.approx(64.7, abs=3))


def test_the_test_split_chooses_nothing():
    demo = load_task("demo")
    test = demo.splits["test"]
    other = replace(demo, splits={**demo.splits, "test": replace(test, labels=test.labels[::-1])})
    first, second = fit_baseline(demo), fit_baseline(other)
    assert (first.settings, first.validation_score) == (second.settings, second.validation_score)
    assert first.test_score > second.test_score


def test_it_reads_a_script_without_spaces():
    def make(random):
        label, noise = random.integers(2), "".join(random.choice(list("天地人山水火木金"), 12))
        return noise[:6] + "好坏"[label] + noise[6:], None, label

    target = Target(kind="classification", names=("a", "b"), metrics=("accuracy",))
    assert fit_baseline(dataset_of(target, make)).test_score > 95


def test_ridge_sees_what_a_pair_shares():
    def make(random):
        words, shared = [f"w{n}" for n in random.permutation(300)[:10]], random.integers(6)
        return " ".join(words[:5]), " ".join(words[5 - shared : 10 - shared]), [float(shared)]

    baseline = fit_baseline(
        dataset_of(Target(kind="regression", names=("y",), metrics=("pearson",)), make)
    )
    assert baseline.method == "tfidf-ridge"
    assert baseline.test_score > 90
