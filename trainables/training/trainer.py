"""Train one model, an epoch at a time. It uses no Ray, and works with any objective."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Settings
from infotune.gpu import has_bfloat16, without_cudnn_attention
from infotune.heartbeat import beat
from infotune.scoring.decision import DecisionRule
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure_outputs, overall
from infotune.study.runs import EARLY_ROWS, EarlyScore, Epoch
from infotune.trainables.data import Batch, Examples, Tokens, TrainingData, label_tensor
from infotune.trainables.encoders import Encoder, encoder_for
from infotune.trainables.layers import depth_of, view_of
from infotune.trainables.objectives.adversarial import Perturbed
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.heads import native_layer
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.distance import measured_distances
from infotune.trainables.training.head_start import start_at_prior, start_head
from infotune.trainables.training.inference import outputs_of
from infotune.trainables.training.optimization import (
    learning_rate_at,
    make_optimizer,
    optimizer_state,
    restore_optimizer,
    update,
)
from infotune.trainables.training.vocabulary import TrainingVocabulary
from infotune.trainables.training.weights import RunWeights, on_cpu

# Reading a loss makes the host wait for a GPU, so it is not done on every step.
_STEPS_BETWEEN_CHECKS = 25
_FIRST_LOSS_SCALE = 2.0**12  # low enough that a short or a resumed run skips few steps


class DivergedError(Exception):
    """A loss or an output stopped being finite."""


@dataclass
class _EpochUnderWay:
    batches: Iterator[Batch]
    started: float
    other_seconds: float
    terms: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    random_state: Tensor = field(default_factory=torch.get_rng_state)


class Trainer:
    """Fine-tunes a copy of `pretrained`. On a CPU, the arguments alone decide the result."""

    def __init__(
        self,
        pretrained: PreTrainedModel,
        data: TrainingData,
        objective: type[Objective],
        settings: Settings,
        seed: int,
        device: torch.device,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock, self._pretrained = clock, pretrained
        self.data, self.settings, self.seed, self.device = data, settings, seed, device
        self.epochs: list[Epoch] = []
        self.steps = 0
        self.rule = DecisionRule()  # of the latest epoch, or as `decide` chose it
        torch.manual_seed(self._seed_for(epoch=0))
        self.encoder = _encoder_to_train(pretrained, settings, device)
        self.objective = objective(settings, self.encoder.width, data.target)
        weights = kind_of(data.target).balancing_weights(data.train.labels)
        if settings.class_weight == "balanced" and weights is not None:
            self.objective._balancing_weights = torch.from_numpy(weights).float().to(device)
        elif settings.head_start == "prior":
            start_at_prior(self.objective, data.train.labels)
        # Before the move, or a GPU would hold the word embeddings twice.
        self._vocabulary = TrainingVocabulary(self.encoder.model, data.train.tokens.ids)
        self._all = nn.ModuleList([self.encoder, self.objective]).to(device).train()
        self.weights = RunWeights(self.encoder, self.objective.head, self._vocabulary)
        of_encoder = [tensor for tensor in self.encoder.parameters() if tensor.requires_grad]
        of_head = list(self.objective.parameters())
        self._trained = of_encoder + of_head
        self.optimizer = make_optimizer(
            settings, of_encoder, of_head, self._vocabulary, self.encoder.prefers_few_kernels()
        )
        if device.type == "cuda" and _needs_float16(objective, settings):
            self.encoder.float16 = True
            self.objective._scaler = torch.amp.GradScaler("cuda", _FIRST_LOSS_SCALE)
        self._steps_per_epoch = math.ceil(len(data.train.tokens) / settings.batch_size)
        self._under_way: _EpochUnderWay | None = None

    @property
    def improved(self) -> bool:
        """Whether the latest epoch is the best so far."""
        return self.epochs[-1].best_epoch == len(self.epochs)

    @property
    def finished(self) -> bool:
        if not self.epochs:
            return False
        since_best = len(self.epochs) - self.epochs[-1].best_epoch
        return len(self.epochs) >= self.settings.epochs or since_best >= self.settings.patience

    def step(self, batch: Batch) -> Terms:
        """Update the weights on one batch, and return its loss terms."""
        beat()
        self.steps += 1
        for tensor in self._trained:
            tensor.grad = None
        with without_cudnn_attention():  # also where the backward pass computes layers again
            terms = self.objective.backward(self.encoder, batch)
        planned = self.settings.epochs * self._steps_per_epoch
        rate = learning_rate_at(self.steps, planned, self.settings)
        update(self.optimizer, self._trained, rate, self.objective._scaler)
        return terms

    def batches(self, seed: int) -> Iterator[Batch]:
        """Yield an epoch's batches. For a GPU, a thread prepares the next while this one trains."""
        batches = self.data.train.shuffled(self.settings.batch_size, seed, self.device)
        if not self.encoder.prefers_few_kernels():
            yield from batches
            return

        def prepared() -> Batch | None:
            if batch := next(batches, None):
                self.encoder.prepare(batch.tokens)
            return batch

        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(prepared)
            while batch := coming.result():
                coming = thread.submit(prepared)
                yield batch

    def run_until(self, share: float) -> EarlyScore:
        """Train up to this share of the first epoch, then score a sample of validation."""
        self._train(max(0, math.ceil(share * self._steps_per_epoch) - self.steps))
        target, validation = self.data.target, self.data.validation
        rows = np.random.default_rng(0).permutation(len(validation.tokens))[:EARLY_ROWS]
        sample = Examples(validation.tokens.take(rows), validation.labels[rows])
        rule = self._rule_for(outputs := self.outputs(sample.tokens), sample)
        score = overall(rule.measure(target, self._wanted(sample), rule.apply(outputs)))
        return EarlyScore(rung=share, steps=self.steps, score=score, merit=target.merit(score))

    def run_epoch(self) -> Epoch:
        """Train on every row once, or on those that `run_until` left, then score validation."""
        ended, self._under_way = self._train(), None
        losses = self._finite({name: torch.stack(t).mean() for name, t in ended.terms.items()})
        target, validation = self.data.target, self.data.validation
        outputs, wanted = self.outputs(validation.tokens), self._wanted(validation)
        labels = label_tensor(validation.labels)
        loss = task_loss(torch.from_numpy(outputs).double(), labels, target.kind).item()
        self.rule = rule = self._rule_for(outputs, validation)
        metrics = rule.measure(target, wanted, rule.apply(outputs))
        score = overall(metrics)
        uncorrected = overall(measure_outputs(target, wanted, outputs)) if rule.chosen else None
        epoch = Epoch(
            number=len(self.epochs) + 1,
            losses=losses,
            validation_loss=loss,
            metrics=metrics,
            score=score,
            best_epoch=self._best_epoch(_combined(score, uncorrected), loss),
            seconds=self._clock.now() - ended.started,
            other_seconds=ended.other_seconds,
            prior_strength=rule.prior_strength,
            threshold=rule.threshold,
            label_offsets=() if rule.chosen else rule.offsets,
            uncorrected_score=uncorrected,
            error_merit=target.merit(score) if target.lower_is_better else None,
        )
        self.epochs.append(epoch)
        return epoch

    def decide(self) -> NDArray:
        """Choose and calibrate the decision rule. Returns the validation outputs, without it."""
        outputs = self.outputs(self.data.validation.tokens)
        data, held_out = self.data, (self.data.validation.labels, self.data.validation.groups)
        self.rule = self._rule_for(outputs, data.validation).calibrated(
            data.target, data.train.labels, outputs, *held_out
        )
        return outputs

    def distances(self) -> dict[str, NDArray]:
        """Measure how far the validation rows lie from the training rows."""
        self._all.eval()
        with self._vocabulary.reading_all_words():
            found = measured_distances(self.encoder, self.data, self.settings.batch_size)
        self._all.train()
        return found

    def state(self) -> dict[str, Tensor]:
        """Copy all that `restore` needs. Each epoch is seeded anew, so it has no random state."""
        state = {f"model.{n}": t for n, t in self.weights.compact(self._all).items()}
        state |= {f"optimizer.{n}": t for n, t in optimizer_state(self.optimizer).items()}
        return on_cpu(state | {"steps": torch.tensor(self.steps)})

    def restore(self, state: dict[str, Tensor], epochs: list[Epoch]) -> None:
        self.weights.load(under("model.", state), self._all)
        restore_optimizer(self.optimizer, under("optimizer.", state), len(self._trained))
        self.steps, self.epochs = int(state["steps"]), list(epochs)

    def outputs(self, tokens: Tokens) -> NDArray:
        """Compute the outputs without dropout and without the rule, (rows, classes or targets)."""
        if not tokens:
            return np.zeros((0, len(self.data.target.names)), np.float32)
        self._all.eval()
        head = self.objective.head
        with self._vocabulary.reading_all_words():
            outputs = outputs_of(self.encoder, head, tokens, self.settings.batch_size)
        self._all.train()
        if not np.isfinite(outputs).all():
            raise DivergedError(f"the model's outputs are not finite after step {self.steps}")
        return outputs

    def _rule_for(self, outputs: NDArray, rows: Examples) -> DecisionRule:
        data, ways = self.data, (self.settings.prior_correction, self.settings.tuned_threshold)
        return DecisionRule.fit(data.target, data.train.labels, outputs, rows.labels, *ways)

    def _wanted(self, rows: Examples) -> NDArray:
        """An error is in the labels' own units."""
        target = self.data.target
        return kind_of(target).predictions(rows.labels) if target.lower_is_better else rows.labels

    def _seed_for(self, epoch: int) -> int:
        # Each epoch has its own, so nothing that ran earlier in this process can matter.
        return int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0])

    def _begin_epoch(self) -> _EpochUnderWay:
        began = started = self._clock.now()
        if not self.steps and self.settings.head_start == "linear":
            self._all.eval()
            start_head(self.objective, self.encoder, self.data.train, self._pretrained)
            self._all.train()
            started = self._clock.now()
        torch.manual_seed(seed := self._seed_for(len(self.epochs) + 1))
        return _EpochUnderWay(self.batches(seed), started, started - began)

    def _train(self, steps: int | None = None) -> _EpochUnderWay:
        """Take so many more steps of the epoch, or all. Other runs may draw numbers in between."""
        epoch = self._under_way = self._under_way or self._begin_epoch()
        torch.set_rng_state(epoch.random_state)
        for batch in itertools.islice(epoch.batches, steps):
            terms = self.step(batch)
            for name, term in terms.items():
                epoch.terms[name].append(term)
            if self.steps % _STEPS_BETWEEN_CHECKS == 0:
                self._finite(terms)
        epoch.random_state = torch.get_rng_state()
        return epoch

    def _finite(self, terms: Terms) -> dict[str, float]:
        values = {name: term.item() for name, term in terms.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(f"the loss term '{name}' is {value} by step {self.steps}")
        return values

    def _best_epoch(self, score: float, loss: float) -> int:
        # A fold's outputs stand for new rows, so they must not choose their own epoch.
        if not self.epochs or self.data.validation.folds is not None:
            return len(self.epochs) + 1
        best = self.epochs[self.epochs[-1].best_epoch - 1]
        by_loss = self.settings.recipe == "released"
        to_beat = _combined(best.score, best.uncorrected_score)
        on_scale = self.data.target.merit
        better = loss < best.validation_loss if by_loss else on_scale(score) > on_scale(to_beat)
        return len(self.epochs) + 1 if better else best.number


def _combined(score: float, uncorrected: float | None) -> float:
    """Combine an epoch's scores with and without the prior correction.

    The corrected one alone favours a lucky τ. The other stays flat while rare classes are missed.
    """
    return score if uncorrected is None else (score + uncorrected) / 2


def _needs_float16(objective: type[Objective], settings: Settings) -> bool:
    """A user's own `backward` would not scale the loss, so it stays in float32."""
    scales = objective.backward in (Objective.backward, Perturbed.backward)
    return settings.precision == "auto" and scales and not has_bfloat16()


def _encoder_to_train(
    pretrained: PreTrainedModel, settings: Settings, device: torch.device
) -> Encoder:
    """Make an encoder that has its own copy of only the tensors that it trains."""
    model = view_of(pretrained, settings.layers, settings.backbone_dropout)
    encoder = encoder_for(model).configure(settings)
    encoder.native = native_layer(model.config, settings)
    encoder.freeze(settings.frozen_layers(depth_of(pretrained)))
    for tensor in model.parameters():
        if tensor.requires_grad and tensor.device == device:  # elsewhere, moving copies it
            tensor.data = tensor.data.clone()
    return encoder
