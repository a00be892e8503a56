"""The baseline `frozen`: a linear model on the mean of the frozen encoder's token states."""

import time
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infotune.config import Settings
from infotune.data.dataset import Dataset
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import measure_outputs, outputs_for, overall
from infotune.study.runs import Baseline
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens, label_tensor
from infotune.trainables.encoders import encoder_for
from infotune.trainables.layers import view_of
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.linear import regularisation_path

_MOST_ROWS = 10_000
_MOST_TOKENS = 250_000


def rows_used(train: Tokens) -> NDArray:
    """Choose the training rows that the baseline learns from. A sample bounds its cost."""
    rows = np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS]
    return rows[np.cumsum(train.lengths[rows]) <= _MOST_TOKENS]


def fit_frozen_baseline(
    dataset: Dataset,
    backbone: Backbone,
    tokens: Mapping[str, Tokens],
    device: torch.device,
    bfloat16: bool = False,
) -> Baseline:
    """Fit the baseline. Validation picks its settings, and only the winner sees the test split.

    It reads the backbone's last layer, and goes on from any states that `tokens` have.
    """
    started, target = time.perf_counter(), dataset.target
    settings = Settings(pooling="mean", precision="bfloat16" if bfloat16 else "auto")
    encoder = encoder_for(view_of(backbone.model)).configure(settings).to(device).eval()

    def encoded(part: Tokens) -> Tensor:
        return torch.from_numpy(frozen_features(encoder, part))

    rows = rows_used(tokens["train"])
    labels = outputs_for(dataset.splits["train"].labels[rows], target)
    seen, wanted = encoded(tokens["validation"]), dataset.splits["validation"].labels
    candidates = []
    train = encoded(tokens["train"].take(rows))
    for inverse, linear in regularisation_path(train, label_tensor(labels), target):
        outputs = linear(seen).numpy()
        rule = DecisionRule.fit(target, labels, outputs, wanted)
        score = overall(measure_outputs(target, wanted, rule.apply(outputs)))
        candidates.append((score, {"C": inverse} | rule.chosen, linear, rule))
    validation, chosen, linear, rule = max(candidates, key=lambda each: target.merit(each[0]))
    outputs = rule.apply(linear(encoded(tokens["test"])).numpy())
    metrics = measure_outputs(target, dataset.splits["test"].labels, outputs)
    return Baseline(
        task=dataset.name,
        method="frozen-ridge" if target.kind == "regression" else "frozen-logistic",
        model=backbone.name,
        settings=chosen | ({"rows": len(rows)} if len(rows) < len(tokens["train"]) else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
