"""The second baseline: a linear model on the mean of the frozen encoder's token states."""

import copy
import time
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infotune.config import Settings
from infotune.data.dataset import Dataset
from infotune.scoring.metrics import measure_outputs, outputs_for, overall
from infotune.scoring.prior import baseline_offsets
from infotune.study.runs import Baseline
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens, label_tensor
from infotune.trainables.encoders import encoder_for
from infotune.trainables.training.inference import frozen_features
from infotune.trainables.training.linear import LinearModel, regularisation_path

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
    cpu_bf16: bool = False,
) -> Baseline:
    """Fit the baseline. Validation picks its settings, and only the winner sees the test split."""
    started, target = time.perf_counter(), dataset.target
    model = backbone.model if device.type == "cpu" else copy.deepcopy(backbone.model)
    encoder = (
        encoder_for(model).configure(Settings(pooling="mean", cpu_bf16=cpu_bf16)).to(device).eval()
    )

    def encoded(part: Tokens) -> Tensor:
        return torch.from_numpy(frozen_features(encoder, part))

    rows = rows_used(tokens["train"])
    labels = outputs_for(dataset.splits["train"].labels[rows], target)
    features = {name: encoded(tokens[name]) for name in ("validation", "test")}

    def scored(linear: LinearModel, split: str) -> dict[str, float]:
        return measure_outputs(
            target, dataset.splits[split].labels, linear(features[split]).numpy()
        )

    candidates = []
    train = encoded(tokens["train"].take(rows))
    for inverse, linear in regularisation_path(train, label_tensor(labels), target):
        outputs, wanted = linear(features["validation"]), dataset.splits["validation"].labels
        chosen, offsets = baseline_offsets(target, labels, outputs.numpy(), wanted)
        linear = linear._replace(bias=linear.bias + torch.from_numpy(offsets))
        candidates.append((overall(scored(linear, "validation")), {"C": inverse} | chosen, linear))
    validation, settings, linear = max(candidates, key=lambda candidate: target.merit(candidate[0]))
    metrics = scored(linear, "test")
    return Baseline(
        task=dataset.name,
        method="frozen-ridge" if target.kind == "regression" else "frozen-logistic",
        model=backbone.name,
        settings=settings | ({"rows": len(rows)} if len(rows) < len(tokens["train"]) else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )
