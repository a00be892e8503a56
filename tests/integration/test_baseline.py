from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import split_of

from infotune.baselines import frozen as frozen_baseline
from infotune.baselines import tfidf
from infotune.baselines import words as word_baselines
from infotune.config import Target
from infotune.data.builtin import load_task
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.folds import benchmark_in_folds
from infotune.search.workers import ThisProcess
from infotune.study.baselines import too_many_classes
from infotune.study.folder import Study
from infotune.trainables.data import tokenize


def dataset_of(target, make):
    random = np.random.default_rng(0)
    splits = {}
    for name in SPLITS:
        texts, pairs, labels = zip(*(make(random) for _ in range(200)), strict=True)
        pairs = list(pairs) if pairs[0] else None
        splits[name] = Split(list(texts), pairs, np.array(labels), np.arange(200))
    return Dataset("task", target, splits)


@pytest.fixture
def fit_baseline(one_layer):
    def fit(dataset, units="tokens"):
        rows = tfidf.most_rows(dataset, units)
        return tfidf.fit_tfidf(dataset, one_layer.tokenizer, units, rows).baseline

    return fit


def test_it_is_near_the_published_svm(benchmarks, pretrained):
    tokenizer = pretrained("google/bert_uncased_L-2_H-128_A-2").tokenizer
    baseline = tfidf.fit_tfidf(load_task("emotion"), tokenizer, "tokens", 10_000).baseline
    assert (baseline.method, baseline.test_score) == ("tfidf-svm", pytest.approx(64.7, abs=3))


def test_the_test_split_chooses_nothing(fit_baseline):
    demo = load_task("demo")
    test = demo.splits["test"]
    other = replace(demo, splits={**demo.splits, "test": replace(test, labels=test.labels[::-1])})
    first, second = fit_baseline(demo), fit_baseline(other)
    assert (first.settings, first.validation_score) == (second.settings, second.validation_score)
    assert first.test_score > second.test_score


def test_characters_read_a_script_that_the_tokenizer_lacks(fit_baseline):
    def make(random):
        label, noise = random.integers(2), "".join(random.choice(list("天地人山水火木金"), 12))
        return noise[:6] + "好坏"[label] + noise[6:], None, label

    target = Target(kind="classification", names=("a", "b"), metrics=("accuracy",))
    assert fit_baseline(dataset_of(target, make), "characters").test_score > 95


def test_ridge_sees_what_a_pair_shares(fit_baseline, one_layer):
    known = one_layer.tokenizer.convert_ids_to_tokens(range(5, 305))

    def make(random):
        words, shared = random.permutation(known)[:10], random.integers(6)
        return " ".join(words[:5]), " ".join(words[5 - shared : 10 - shared]), [float(shared)]

    baseline = fit_baseline(
        dataset_of(Target(kind="regression", names=("y",), metrics=("pearson",)), make)
    )
    assert baseline.method == "tfidf-ridge"
    assert baseline.test_score > 90


def frozen(dataset, backbone):
    share, names = ThisProcess().share, frozen_baseline.names_as_texts(dataset.target)
    features = {"names": np.zeros((0, 0))}
    for name, split in {**dataset.splits, "names": split_of(names)}.items():
        if tokens := tokenize(backbone.tokenizer, split, 128):
            inputs = share(backbone.model), share(tokens), np.arange(len(tokens))
            features[name] = frozen_baseline.mean_states(*inputs, "cpu", "auto")
    return frozen_baseline.fit_frozen_baseline(dataset, backbone.name, features).baseline


def test_the_frozen_baseline_is_scikit_learns_ridge_on_the_stock_models_mean(tiny):
    demo, backbone = load_task("demo"), tiny()
    splits = {
        name: replace(split, labels=np.array([[float(len(text))] for text in split.texts]))
        for name, split in demo.splits.items()
    }
    target = Target(kind="regression", names=("letters",), metrics=("pearson",))
    found = frozen(Dataset("lengths", target, splits), backbone)

    @torch.no_grad()
    def means(name):
        rows = (backbone.tokenizer(text, return_tensors="pt") for text in splits[name].texts)
        return np.array(
            [backbone.model(**row).last_hidden_state[0].mean(0).numpy() for row in rows]
        )

    train = means("train")
    alpha = train.var(axis=0).sum() / found.settings["C"]
    predictions = Ridge(alpha).fit(train, splits["train"].labels).predict(means("test"))
    expected = np.corrcoef(predictions.ravel(), splits["test"].labels.ravel())[0, 1]
    assert (found.method, found.model) == ("frozen-ridge", backbone.name)
    assert found.test_score == pytest.approx(100 * expected, abs=0.05)


def test_both_baselines_bound_their_rows_and_say_how_many_they_used(
    cli, one_layer, store, no_page, monkeypatch
):
    def rows(out):
        flags = ["--task=demo", "--objective=ce", "--seeds=1", "--steps=1", "--out", out]
        cli("train", *flags, "--model", one_layer.name)
        return {b.name: b.settings.get("rows") for b in Study.open(Path(out)).baselines.values()}

    assert rows("whole") == {"tfidf": None, "frozen": None}
    monkeypatch.setattr(tfidf, "_MOST_CELLS", 400)
    monkeypatch.setattr(frozen_baseline, "_MOST_ROWS", 50)
    assert rows("bounded") == {"tfidf": 100, "frozen": 50}
    tokens = tokenize(one_layer.tokenizer, load_task("demo").splits["train"], 128)
    assert 150 < tokens.lengths[frozen_baseline.rows_used(tokens, 200)].sum() <= 200


def test_the_classes_names_help_where_there_are_few_rows(pretrained):
    demo, backbone = load_task("demo"), pretrained("sentence-transformers/all-MiniLM-L6-v2")
    train = demo.splits["train"]
    two_each = train.take([np.flatnonzero(train.labels == c)[n] for c in range(4) for n in (0, 1)])
    named = replace(demo, splits={**demo.splits, "train": two_each})
    numbered = replace(named, target=demo.target.model_copy(update={"names": (*"0123",)}))
    with_names, without = frozen(named, backbone), frozen(numbered, backbone)
    assert with_names.settings["names"] > 0
    assert "names" not in without.settings
    assert with_names.test_score > without.test_score + 3


def test_without_a_test_split_a_word_model_is_scored_on_rows_that_it_has_not_learnt(monkeypatch):
    monkeypatch.setattr(word_baselines, "_MOST_EPOCHS", 8)
    demo = benchmark_in_folds(load_task("demo"), 2)
    splits = {**demo.splits, "test": demo.splits["test"].take([])}
    drawn = {
        name: replace(split, labels=np.random.default_rng(0).integers(4, size=len(split)))
        for name, split in splits.items()
    }
    real, chance = (
        word_baselines.fit_word_baseline("fasttext", replace(demo, splits=each)).test_score
        for each in (splits, drawn)
    )
    assert chance < 35 < real


@pytest.mark.parametrize(("classes", "left_out"), [(1000, False), (1001, True)])
def test_too_many_classes_are_named(classes, left_out):
    names = tuple(map(str, range(classes)))
    note = too_many_classes(Target(kind="classification", names=names, metrics=("accuracy",)))
    assert ("1,001 classes" in note) == bool(note) == left_out


@pytest.mark.parametrize("name", ["fasttext", "bilstm"])
def test_word_models_read_the_order_of_words_and_never_the_test_labels(name, monkeypatch):
    def make(random):
        label = random.integers(2)
        return f"w{random.integers(9)} {('dog bites man', 'man bites dog')[label]}", None, label

    monkeypatch.setattr(word_baselines, "_MOST_EPOCHS", 6)
    dataset = dataset_of(
        Target(kind="classification", names=("a", "b"), metrics=("accuracy",)), make
    )
    test = dataset.splits["test"]
    flipped = replace(
        dataset, splits={**dataset.splits, "test": replace(test, labels=1 - test.labels)}
    )
    first, second = (word_baselines.fit_word_baseline(name, each) for each in (dataset, flipped))
    assert (first.name, first.test_score, second.test_score) == (name, 100, 0)
    assert (first.settings, first.validation_score) == (second.settings, second.validation_score)


@pytest.mark.parametrize("name", ["fasttext", "bilstm"])
def test_word_models_learn_numbers_from_the_second_text_of_a_pair(name, monkeypatch):
    def make(random):
        number = random.integers(4)
        return "好"[: random.integers(2)] + " ", "abcd"[number] * 3, [1000.0 * number]

    monkeypatch.setattr(word_baselines, "_MOST_EPOCHS", 6)
    scale = {"center": (1500,), "spread": (1100,)}
    target = Target(kind="regression", names=("y",), metrics=("pearson",), **scale)
    assert word_baselines.fit_word_baseline(name, dataset_of(target, make)).test_score > 90
