"""Try backbones and depths with short runs of `ce` on a sample, and choose among them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from infotune.config import Settings, Target
from infotune.data.dataset import Dataset
from infotune.errors import first_line
from infotune.gpu import is_out_of_memory
from infotune.messages import user_log
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import overall, resampled_scores
from infotune.search.plan.backbone_check import check_rows
from infotune.search.plan.prepared import training_data
from infotune.search.schedule.budget import TimeBudget
from infotune.search.schedule.cost import Option
from infotune.study.plan import Resources
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import TrainingData, label_tensor, tokenize
from infotune.trainables.objectives.base import Objective
from infotune.trainables.training.states import with_frozen_states
from infotune.trainables.training.timing import torch_threads
from infotune.trainables.training.trainer import DivergedError, Trainer
from infotune.trainables.worker.job import Shared

_EPOCHS, _LEAST_STEPS, _MOST_EPOCHS = 3, 150, 12
_BLOCKS = 30  # of validation rows, whose losses give a standard error

SettingsOf = Mapping[Option, Mapping[str, Settings]]  # and then by task


class Tried(NamedTuple):
    """Over several tasks, each figure is their mean, and the score is then `Target.merit`."""

    score: float
    resampled: NDArray  # the merit on each resample of the validation rows
    losses: NDArray  # calibrated, on each block of them


class Probed(NamedTuple):
    option: Option
    tried: Tried


def shape_of_a_probe(rows: float) -> tuple[int, int]:
    """Choose the batch size and the epochs for a sample of so many training rows."""
    batch = 32 if rows >= 1000 else 16
    epochs = math.ceil(_LEAST_STEPS / math.ceil(rows / batch))
    return batch, min(max(_EPOCHS, epochs), _MOST_EPOCHS)


def probe_for(
    time: TimeBudget,
    shared: Shared,
    samples: Mapping[str, Dataset],
    settings: SettingsOf,
    resources: Resources,
    at_once: int,
    precision: str,
) -> list[Probed]:
    """On a worker, try a backbone's options for `time.limit`, but at least one."""
    backbone, time, found = shared.get(), time.part(time.limit), []
    how = torch.device(resources.device_type), precision, at_once
    with torch_threads(resources.threads):  # more would wait for each other on a busy machine
        for option, tried in probe(backbone, samples, settings, *how):
            found.append(Probed(option, tried))
            user_log.info(
                f"{backbone.name} scores {tried.score:.3g} on a sample, with "
                f"{option.trained} of {option.layers} layers trained."
            )
            if time.is_spent():
                break
    return found


def probe(
    backbone: Backbone,
    samples: Mapping[str, Dataset],
    settings_of: SettingsOf,
    device: torch.device,
    precision: str,
    at_once: int,
) -> Iterator[Probed]:
    """Try one backbone's options, from the lowest. Each goes on from the states of the last."""
    loaded: dict[str, tuple[Backbone, TrainingData]] = {}

    def attempt(option: Option, task: str) -> Tried:
        settings = settings_of[option][task]
        own, data = loaded.get(task) or _tokenised(backbone, samples[task], settings)
        data = with_frozen_states(own.model, data, option.cached, device, precision, at_once)
        loaded[task] = own, data
        trainer = Trainer(own.model, data, Objective, settings, 0, device)
        return _tried(trainer, samples[task].splits["validation"].labels)

    for option in sorted(settings_of, key=lambda option: option.cached):
        try:
            found = [attempt(option, task) for task in samples]
        except (DivergedError, RuntimeError, MemoryError) as error:
            if not (isinstance(error, DivergedError) or is_out_of_memory(error)):
                raise
            user_log.info(f"{backbone.name} is passed over at this depth: {first_line(error)}.")
            continue
        yield Probed(option, merged(found, [sample.target for sample in samples.values()]))


def try_settings(
    model: Shared, data: Shared, labels: NDArray, settings: Settings, device: str
) -> Tried | None:
    """Train `ce` on a worker, and rate it on validation. None if it diverges."""
    trainer = Trainer(model.get(), data.get(), Objective, settings, 0, torch.device(device))
    try:
        return _tried(trainer, labels)
    except DivergedError:
        return None


def merged(by_task: Sequence[Tried], targets: Sequence[Target]) -> Tried:
    scores, resampled, losses = zip(*by_task, strict=True)
    merit = np.mean([t.merit(score) for t, score in zip(targets, scores, strict=True)])
    score = scores[0] if len(scores) == 1 else float(merit)
    return Tried(score, np.mean(resampled, axis=0), np.mean(losses, axis=0))


def cheapest_of_the_best(probed: Sequence[Probed], cost: Callable[[Option], float]) -> Option:
    """Choose the cheapest of the best. The loss decides between equal costs.

    A backbone that can read the texts' language gives way only to one that is clearly better.
    """
    close = [probed[place] for place in among_the_best([each.tried for each in probed])]
    close = [each for each in close if each.option.entry.is_multilingual] or close
    return min(close, key=lambda each: (cost(each.option), each.tried.losses.mean())).option


def among_the_best(tried: Sequence[Tried]) -> list[int]:
    """Find those within a standard error of the best, in score and then in loss.

    The loss settles what a few hundred rows' score cannot, since it is far less noisy.
    """
    best = max(tried, key=lambda each: each.resampled.mean())
    gaps = enumerate(best.resampled - each.resampled for each in tried)
    close = [place for place, gap in gaps if gap.mean() <= gap.std()]
    best = min((tried[place] for place in close), key=lambda each: each.losses.mean())
    losses = ((place, tried[place].losses - best.losses) for place in close)
    return [place for place, gap in losses if gap.mean() <= gap.std() / math.sqrt(len(gap))]


def _tokenised(
    backbone: Backbone, sample: Dataset, settings: Settings
) -> tuple[Backbone, TrainingData]:
    own = backbone.with_markers(sample.markers, sample.pools_span)
    own.check_can_read(settings.max_tokens)
    tokens = {
        name: tokenize(own.tokenizer, sample.splits[name], *settings.reading)
        for name in ("train", "validation")
    }
    check_rows(own, tokens, sample.name)
    return own, training_data(sample, tokens)


def _tried(trainer: Trainer, labels: NDArray) -> Tried:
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
    return Tried(score, np.array([*map(target.merit, resampled)]), np.array(losses))
