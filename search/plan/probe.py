"""Try backbones and depths with short runs of `ce` on a sample, and choose among them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from infotune.config import Settings
from infotune.data.dataset import Dataset
from infotune.errors import first_line
from infotune.gpu import is_out_of_memory
from infotune.messages import user_log
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import overall, resampled_scores
from infotune.search.budget import TimeBudget
from infotune.search.plan.backbone_check import check_rows
from infotune.search.plan.prepared import training_data
from infotune.search.plan.workload import Option
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import TrainingData, label_tensor, tokenize
from infotune.trainables.objectives.base import Objective
from infotune.trainables.training.states import with_frozen_states
from infotune.trainables.training.trainer import DivergedError, Trainer
from infotune.trainables.worker.job import Shared

_EPOCHS, _LEAST_STEPS, _MOST_EPOCHS = 3, 150, 12
_BLOCKS = 30  # of validation rows, whose losses give a standard error

SettingsOf = Mapping[tuple[int, int, str], Settings]  # by kept layers, trained layers and task


@dataclass(frozen=True)
class Probed:
    """Over several tasks, each figure is their mean, and the score is then `Target.merit`."""

    option: Option
    score: float
    resampled: NDArray  # the merit on each resample of the validation rows
    losses: NDArray  # calibrated, on each block of them


def shape_of_a_probe(rows: float) -> tuple[int, int]:
    """Choose the batch size and the epochs for a sample of so many training rows."""
    batch = 32 if rows >= 1000 else 16
    epochs = math.ceil(_LEAST_STEPS / math.ceil(rows / batch))
    return batch, min(max(_EPOCHS, epochs), _MOST_EPOCHS)


def probe_for(
    time: TimeBudget,
    fewest: int,
    shared: Shared,
    options: Sequence[Option],
    samples: Mapping[str, Dataset],
    settings: SettingsOf,
    device: str,
) -> list[Probed]:
    """On a worker, try a backbone's options for `time.limit`, but at least the `fewest`."""
    backbone, time, tried = shared.get(), time.part(time.limit), []
    for each in probe(backbone, options, samples, settings, torch.device(device)):
        tried.append(each)
        user_log.info(
            f"{backbone.name} scores {each.score:.3g} on a sample, with "
            f"{each.option.trained} of {each.option.layers} layers trained."
        )
        if time.is_spent() and len(tried) >= fewest:
            break
    return tried


def probe(
    backbone: Backbone,
    options: Sequence[Option],
    samples: Mapping[str, Dataset],
    settings_of: SettingsOf,
    device: torch.device,
) -> Iterator[Probed]:
    """Try one backbone's options, from the lowest. Each goes on from the states of the last."""
    loaded: dict[str, tuple[Backbone, TrainingData]] = {}

    def attempt(option: Option, task: str) -> tuple[float, NDArray, NDArray]:
        settings = settings_of[option.layers, option.trained, task]
        own, data = loaded.get(task) or _tokenised(backbone, samples[task], settings)
        loaded[task] = own, with_frozen_states(own.model, data, option.cached, device)
        trainer = Trainer(own.model, loaded[task][1], Objective, settings, 0, device)
        return _tried(trainer, samples[task].splits["validation"].labels)

    for option in sorted(options, key=lambda option: option.cached):
        try:
            found = [attempt(option, task) for task in samples]
        except (DivergedError, RuntimeError, MemoryError) as error:
            if not (isinstance(error, DivergedError) or is_out_of_memory(error)):
                raise
            user_log.info(f"{backbone.name} is passed over at this depth: {first_line(error)}.")
            continue
        targets = [sample.target for sample in samples.values()]
        scores, resampled, losses = zip(*found, strict=True)
        merit = np.mean([t.merit(score) for t, score in zip(targets, scores, strict=True)])
        score = scores[0] if len(scores) == 1 else float(merit)
        yield Probed(option, score, np.mean(resampled, axis=0), np.mean(losses, axis=0))


def cheapest_of_the_best(probed: Sequence[Probed], cost: Callable[[Option], float]) -> Probed:
    """Choose the cheapest that is within a standard error of the best, in score and in loss.

    The loss settles what a few hundred rows' score cannot, since it is far less noisy. It also
    decides between equal costs.
    """
    best = max(probed, key=lambda each: each.resampled.mean())
    gaps = ((each, best.resampled - each.resampled) for each in probed)
    close = [each for each, gap in gaps if gap.mean() <= gap.std()]
    best = min(close, key=lambda each: each.losses.mean())
    gaps = ((each, each.losses - best.losses) for each in close)
    close = [each for each, gap in gaps if gap.mean() <= gap.std() / math.sqrt(len(gap))]
    return min(close, key=lambda each: (cost(each.option), each.losses.mean()))


def _tokenised(
    backbone: Backbone, sample: Dataset, settings: Settings
) -> tuple[Backbone, TrainingData]:
    own = backbone.with_markers(sample.markers)
    own.check_can_read(settings.max_tokens)
    tokens = {
        name: tokenize(own.tokenizer, sample.splits[name], *settings.reading)
        for name in ("train", "validation")
    }
    check_rows(own, tokens, sample.name)
    return own, training_data(sample, tokens)


def _tried(trainer: Trainer, labels: NDArray) -> tuple[float, NDArray, NDArray]:
    for epoch in range(trainer.settings.epochs):
        for batch in trainer.batches(epoch):
            trainer.step(batch)
    validation, target = trainer.data.validation, trainer.data.target
    kind, plain, rule = kind_of(target), trainer.decide(), trainer.rule
    outputs = rule.apply(plain)
    resampled = resampled_scores(target, labels, [rule.scorable(target, outputs)])[0]
    calibrated = rule.calibrated_logits(outputs)
    places = np.resize(np.arange(len(labels)), max(_BLOCKS, len(labels)))
    losses = [
        kind.loss(
            torch.tensor(calibrated[rows]), label_tensor(validation.labels[rows]), None
        ).item()
        for rows in np.array_split(places, _BLOCKS)
    ]
    score = overall(rule.measure(target, labels, outputs))
    return score, np.array([*map(target.merit, resampled)]), np.array(losses)
