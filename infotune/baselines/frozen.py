"""The baseline `frozen`: a linear model on the mean of the frozen encoder's token states."""

import time
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from infotune.baselines.fitted import FROZEN, Fitted
from infotune.data.dataset import SPLITS, Dataset
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import outputs_for, overall
from infotune.study.runs import Baseline
from infotune.trainables.data import Tokens, label_tensor
from infotune.trainables.layers import view_of
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.linear import regularisation_path
from infotune.trainables.training.states import frozen_encoder
from infotune.trainables.worker.job import Shared

_MOST_ROWS = 50_000


def rows_used(train: Tokens, most_tokens: int) -> NDArray:
    """Choose the training rows that the baseline learns from. A sample bounds its cost."""
    rows = np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS]
    return rows[np.cumsum(train.lengths[rows]) <= most_tokens]


def mean_states(
    model: Shared, tokens: Shared, rows: NDArray, device: str, precision: str
) -> NDArray:
    """Compute some rows' features from the last layer, going on from any states that they have."""
    encoder = frozen_encoder(view_of(model.get()), precision, device)
    return frozen_features(encoder, tokens.get().take(rows))


def fit_frozen_baseline(
    dataset: Dataset, model: str, features: Mapping[str, NDArray], rows: NDArray
) -> Fitted:
    """Fit it on the training `rows`. Validation picks its settings, and the winner is tested."""
    started, target = time.perf_counter(), dataset.target
    train, seen, test = (torch.tensor(features[split]) for split in SPLITS)
    labels = outputs_for(dataset.splits["train"].labels[rows], target)
    wanted = dataset.splits["validation"].labels
    answers = label_tensor(outputs_for(wanted, target))
    # By the loss, since the score of a few hundred rows is too noisy to choose by.
    inverse, linear = min(
        regularisation_path(train, label_tensor(labels), target),
        key=lambda each: task_loss(each[1](seen), answers, target.kind).item(),
    )
    kept = {"validation": linear(seen).numpy(), "test": linear(test).numpy()}
    rule = DecisionRule.fit(target, labels, kept["validation"], wanted)
    validation = overall(rule.measure(target, wanted, rule.apply(kept["validation"])))
    chosen = {"C": inverse} | rule.chosen
    metrics = rule.measure(target, dataset.splits["test"].labels, rule.apply(kept["test"]))
    baseline = Baseline(
        task=dataset.name,
        method="frozen-ridge" if target.kind == "regression" else "frozen-logistic",
        model=model,
        settings=chosen | ({"rows": len(rows)} if len(rows) < len(dataset.splits["train"]) else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
    weights = {name: tensor.numpy() for name, tensor in linear._asdict().items()}
    return Fitted(FROZEN, baseline, weights, kept)
