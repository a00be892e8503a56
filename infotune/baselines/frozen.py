"""The baseline `frozen`: a linear model on the mean of the frozen encoder's token states."""

import re
import time
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from infotune.baselines.fitted import FROZEN, Fitted, Linear, LinearFit
from infotune.config import Point, Target
from infotune.data.dataset import Dataset
from infotune.scoring.answers import Decider
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import outputs_for, overall
from infotune.study.runs import Baseline
from infotune.trainables.data import Tokens, label_tensor
from infotune.trainables.layers import view_of
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.linear import regularisation_path
from infotune.trainables.training.states import frozen_encoder
from infotune.trainables.worker.job import Shared

_MOST_ROWS = 50_000
_WEIGHTS_OF_NAMES = (0, 2, 5, 10)
_BETWEEN_WORDS, _WORD = re.compile(r"[_\-/.]+|(?<=[a-z])(?=[A-Z])"), re.compile(r"[^\W\d_]{2}")


def rows_used(train: Tokens, most_tokens: int) -> NDArray:
    """Choose the rows of the train split that it learns from. A sample bounds its cost."""
    rows = np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS]
    return rows[np.cumsum(train.lengths[rows]) <= most_tokens]


def mean_states(
    model: Shared, tokens: Shared, rows: NDArray, device: str, precision: str
) -> NDArray:
    """Compute some rows' features from the last layer, going on from any states that they have."""
    encoder = frozen_encoder(view_of(model.get()), precision, device)
    return frozen_features(encoder, tokens.get().take(rows))


def names_as_texts(target: Target) -> list[str]:
    """Write the classes' names as words, such as `card arrival`. Numbers and codes give none."""
    names = [_BETWEEN_WORDS.sub(" ", name).strip() for name in target.names]
    are_words = target.kind == "classification" and all(map(_WORD.search, names))
    return names if are_words else []


def fit_frozen_baseline(dataset: Dataset, model: str, features: Mapping[str, NDArray]) -> Fitted:
    """`features` are by split, and those of `names` are of `names_as_texts`."""
    started, target, held = time.perf_counter(), dataset.target, dataset.held_out
    pool, names = np.vstack([features["train"], features["validation"]]), features["names"]
    labels, wanted = (outputs_for(each.labels, target) for each in (dataset.pool, held))

    def fit(rows: NDArray, only: Point | None) -> Iterator[Linear]:
        for each in _candidates(pool[rows], labels[rows], names, target):
            if only in (None, each.settings):
                yield each
            if only == each.settings:
                return

    decider = Decider(target, labels[: len(dataset.trained_on)])
    fitting, losses = LinearFit(dataset, pool, fit, decider), kind_of(target).row_losses
    # By the loss, since the score of a few hundred rows is too noisy to choose by.
    linear, held_out = fitting.best(lambda outputs: -losses(outputs, wanted)[0].mean())
    outputs = {"rows": held.rows, "validation": held_out, "test": linear(features["test"])}
    validation, chosen = fitting.score_of(held_out)
    metrics = fitting.test_metrics(held_out, outputs["test"])
    baseline = Baseline(
        task=dataset.name,
        method="frozen-ridge" if target.kind == "regression" else "frozen-logistic",
        model=model,
        settings=linear.settings | chosen,
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
    weights = {"weight": linear.weight.T, "bias": linear.bias}
    return Fitted(FROZEN, baseline, weights, outputs | fitting.of_train(linear.settings))


def _candidates(rows: NDArray, labels: NDArray, names: NDArray, target: Target) -> Iterator[Linear]:
    """A class's name is one more row of it. A row's likeness to it may be added to the logit."""
    center, likeness = rows.mean(axis=0), np.zeros((rows.shape[1], len(target.names)), np.float32)
    if len(names):
        apart, spread = names - names.mean(axis=0), np.sqrt(rows.var(axis=0).sum())
        likeness = apart.T / np.maximum(spread * np.linalg.norm(apart, axis=1), 1e-6)
        rows, labels = np.vstack([rows, names]), np.append(labels, range(len(names)))
    for inverse, model in regularisation_path(torch.tensor(rows), label_tensor(labels), target):
        for pull in _WEIGHTS_OF_NAMES if len(names) else [0]:
            weight, bias = model.weight.numpy().T, model.bias.numpy()
            settings: Point = {"C": inverse, "names": pull} if len(names) else {"C": inverse}
            yield Linear(settings, weight + pull * likeness, bias - pull * center @ likeness)
