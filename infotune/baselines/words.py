"""Train the baseline `fasttext` or `bilstm` on the CPU, with one seed."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from infotune.baselines.word_models import WORD_MODELS, WordModel
from infotune.config import Point
from infotune.data.dataset import Dataset, Split
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import measure, outputs_for, overall
from infotune.study.runs import Baseline
from infotune.trainables.data import label_tensor
from infotune.trainables.objectives.losses import task_loss

_MOST_ROWS = 50_000
_BATCH, _SCORING_BATCH = 32, 256
_MOST_EPOCHS, _PATIENCE = 30, 4
_LEAST_STEPS = 200  # before patience counts, since an epoch of a small task has only a few

Rows = list[list[Tensor]]  # the ids of each text, and of any second text


class _Network(nn.Module):
    def __init__(self, encoder: WordModel, paired: bool, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        features = encoder.width * (4 if paired else 1)
        self.head = nn.Sequential(nn.Dropout(encoder.dropout), nn.Linear(features, outputs))

    def read(self, split: Split) -> Rows:
        return [list(map(self.encoder.ids, t)) for t in (split.texts, split.pairs) if t is not None]

    def forward(self, ids: Rows, rows: NDArray) -> Tensor:
        z, *second = (self.encoder([texts[row] for row in rows]) for texts in ids)
        if second:
            z = torch.cat([z, second[0], (z - second[0]).abs(), z * second[0]], dim=1)
        outputs: Tensor = self.head(z)
        return outputs

    @torch.no_grad()
    def outputs(self, ids: Rows) -> NDArray:
        self.eval()
        parts = _batches(np.arange(len(ids[0])), _SCORING_BATCH)
        return torch.cat([self(ids, part) for part in parts]).numpy()


def fit_word_baseline(
    name: str, dataset: Dataset, check_interruption: Callable[[], None] = lambda: None
) -> Baseline:
    """Fit the baseline. Validation picks its epoch and its rule."""
    started, target, labels, given = time.perf_counter(), dataset.target, [], []
    for part in _tests(dataset):
        train, test = part.sample(_MOST_ROWS).splits["train"], part.splits["test"]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            encoder = WORD_MODELS[name](train.texts + (train.pairs or []))
            network = _Network(encoder, train.pairs is not None, len(target.names))
            validation, settings, rule = _train(network, part, train, check_interruption)
        labels.append(test.labels)
        given.append(rule.scorable(target, rule.apply(network.outputs(network.read(test)))))
    metrics = measure(target, np.concatenate(labels), np.concatenate(given))
    return Baseline(
        task=dataset.name,
        method=name,
        settings=settings
        | ({"rows": len(train)} if len(train) < len(part.splits["train"]) else {}),
        validation_score=validation,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )


def _tests(dataset: Dataset) -> Iterator[Dataset]:
    """Without a test split each fold is one in turn, and a fifth of the rest is validation."""
    if dataset.has_test:
        yield dataset
        return
    for fold in range(dataset.folds):
        test, rest = (dataset.pool.where((dataset.pool.folds == fold) == own) for own in (1, 0))
        chooses = np.random.default_rng(0).permutation(len(rest)) % 5 == 0
        splits = {"train": rest.where(~chooses), "validation": rest.where(chooses), "test": test}
        yield replace(dataset, splits=splits, folds=1)


def _train(
    network: _Network, dataset: Dataset, train: Split, check_interruption: Callable[[], None]
) -> tuple[float, Point, DecisionRule]:
    """Leave the network at its best epoch. Return that epoch's score, settings and rule."""
    target, validation = dataset.target, dataset.splits["validation"]
    ids, validation_ids = network.read(train), network.read(validation)
    labels = label_tensor(outputs_for(train.labels, target))
    embeddings, *others = network.parameters()
    rate = network.encoder.learning_rate
    optimizers = [torch.optim.SparseAdam([embeddings], rate), torch.optim.Adam(others, rate)]
    rng, steps, best_epoch, state = np.random.default_rng(0), 0, 0, {}
    best: tuple[float, Point, DecisionRule] = (0, {}, DecisionRule())
    for epoch in range(1, _MOST_EPOCHS + 1):
        network.train()
        for rows in _batches(rng.permutation(len(train)), _BATCH):
            network.zero_grad()
            task_loss(network(ids, rows), labels[rows], target.kind).backward()
            for optimizer in optimizers:
                optimizer.step()
            steps += 1
            check_interruption()
        outputs = network.outputs(validation_ids)
        rule = DecisionRule.fit(target, train.labels, outputs, validation.labels)
        score = overall(rule.measure(target, validation.labels, rule.apply(outputs)))
        if not best_epoch or target.merit(score) > target.merit(best[0]):
            best, best_epoch = (score, {"epoch": epoch} | rule.chosen, rule), epoch
            state = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= _PATIENCE and steps >= _LEAST_STEPS:
            break
    network.load_state_dict(state)
    return best


def _batches(order: NDArray, size: int) -> list[NDArray]:
    return np.split(order, range(size, len(order), size))
