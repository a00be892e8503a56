"""Train one model, an epoch at a time. It uses no Ray, and works with any objective."""

import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.config import Settings, shared_settings
from infotune.gpu import without_cudnn_attention
from infotune.heartbeat import beat
from infotune.scoring.calibration import fit_temperature
from infotune.scoring.kinds import kind_of
from infotune.scoring.kinds.classification import class_shares
from infotune.scoring.metrics import measure_outputs, overall
from infotune.scoring.prior import (
    choose_strength,
    choose_threshold,
    offsets_for,
    threshold_offsets,
)
from infotune.scoring.thresholds import label_offsets
from infotune.study.runs import Epoch
from infotune.trainables.backbone import copy_with_dropout
from infotune.trainables.data import Batch, Tokens, TrainingData, label_tensor
from infotune.trainables.encoders import encoder_for
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.head_start import start_head
from infotune.trainables.training.inference import outputs_of
from infotune.trainables.training.optimization import (
    learning_rate_at,
    make_optimizer,
    optimizer_state,
    restore_optimizer,
    update,
)
from infotune.trainables.training.vocabulary import TrainingVocabulary

# The names, among a run's weights, of what is added to the logits and of what then divides them.
OFFSETS, TEMPERATURE = "offsets", "temperature"
# Reading a loss makes the host wait for a GPU, so it is not done on every step.
_STEPS_BETWEEN_CHECKS = 25


class DivergedError(Exception):
    """A loss or an output stopped being finite."""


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
        packs_all_families: bool = True,
    ) -> None:
        self._clock = clock
        self.data, self.settings, self.seed, self.device = data, settings, seed, device
        self.epochs: list[Epoch] = []
        self.steps = 0
        self._best: dict[str, Tensor] = {}  # on the device
        torch.manual_seed(self._seed_for(epoch=0))
        self._pretrained, self._shared = pretrained, shared_settings(settings)
        model = copy_with_dropout(pretrained, self._shared.backbone_dropout, device)
        self.encoder = encoder_for(model, packs_all_families).configure(settings)
        self.objective = objective(settings, self.encoder.width, data.target)
        self._shares: NDArray | None = None  # of the classes, if there is a prior correction
        self._offsets: NDArray | None = None  # that it, or a tuned threshold, adds to the logits
        self.temperature: float | None = None  # once `calibrate` has been called
        if data.target.kind == "classification" and self._shared.prior_correction:
            self._shares = class_shares(data.train.labels, len(data.target.names))
        weights = kind_of(data.target).balancing_weights(data.train.labels)
        if self._shared.class_weight == "balanced" and weights is not None:
            self.objective._balancing_weights = torch.from_numpy(weights).float().to(device)
        self._all = nn.ModuleList([self.encoder, self.objective]).to(device).train()
        self._predictor = nn.ModuleDict(
            {"encoder": self.encoder.model, "head": self.objective.head}
        )
        self._vocabulary = TrainingVocabulary(self.encoder.model, data.train.tokens.ids)
        self._trained = list(self._all.parameters())
        self.optimizer = make_optimizer(
            self._shared, self._trained, self._vocabulary, self.encoder.prefers_few_kernels()
        )
        steps_per_epoch = math.ceil(len(data.train.tokens) / settings.batch_size)
        self._planned_steps = settings.epochs * steps_per_epoch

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
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate_at(self.steps, self._planned_steps, self._shared)
        for tensor in self._trained:
            tensor.grad = None
        with without_cudnn_attention():  # also where the backward pass computes layers again
            terms = self.objective.backward(self.encoder, batch)
        update(self.optimizer, self._trained)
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

    def run_epoch(self) -> Epoch:
        """Train on every row once, then score the validation split."""
        began = started = self._clock.now()
        if not self.steps and self._shared.head_start == "linear":
            self._all.eval()
            start_head(self.objective, self.encoder, self.data.train, self._pretrained)
            self._all.train()
            started = self._clock.now()
        number = len(self.epochs) + 1
        losses = self._train(self._seed_for(number))
        target, validation = self.data.target, self.data.validation
        outputs = self._uncorrected_outputs(validation.tokens)
        labels = label_tensor(validation.labels)
        loss = task_loss(torch.from_numpy(outputs).double(), labels, target.kind).item()
        wanted = validation.labels
        if target.lower_is_better:  # an error is in the labels' own units
            wanted = kind_of(target).predictions(wanted)
        metrics = measure_outputs(target, wanted, outputs)
        score, strength, threshold = overall(metrics), None, None
        if (
            self._shared.tuned_threshold
            and target.kind == "classification"
            and len(target.names) == 2
        ):
            threshold = choose_threshold(target, outputs, wanted)
        elif self._shares is not None:
            strength = choose_strength(target, self._shares, outputs, wanted)
        self._offsets, by_label = self._offsets_for(strength, threshold), []
        if target.kind == "multilabel":  # a score without its thresholds says nothing
            self._offsets = label_offsets(target, outputs, wanted)
            by_label = self._offsets.tolist()
        if self._offsets is not None:
            metrics = measure_outputs(target, wanted, outputs + self._offsets)
        uncorrected = None if self._offsets is None or by_label else score
        epoch = Epoch(
            number=number,
            losses=losses,
            validation_loss=loss,
            metrics=metrics,
            score=overall(metrics),
            best_epoch=self._best_epoch(_combined(overall(metrics), uncorrected), loss),
            seconds=self._clock.now() - started,
            other_seconds=started - began,
            prior_strength=strength,
            threshold=threshold,
            label_offsets=tuple(by_label),
            uncorrected_score=uncorrected,
            error_merit=target.merit(score) if target.lower_is_better else None,
        )
        self.epochs.append(epoch)
        return epoch

    def outputs(self, tokens: Tokens) -> NDArray:
        """Compute the head's outputs without dropout, (rows, classes or targets).

        They include any offsets and temperature.
        """
        outputs = self._uncorrected_outputs(tokens)
        outputs = outputs if self._offsets is None else outputs + self._offsets
        return outputs / np.float32(self.temperature or 1)

    def calibrate(self) -> None:
        """Fit a classifier's temperature on the validation split. Call it once training ends."""
        if self.data.target.kind == "classification":
            validation, self.temperature = self.data.validation, None
            self.temperature = fit_temperature(self.outputs(validation.tokens), validation.labels)

    def _uncorrected_outputs(self, tokens: Tokens) -> NDArray:
        self._all.eval()
        head = self.objective.head
        with self._vocabulary.reading_all_words():
            outputs = outputs_of(self.encoder, head, tokens, self.settings.batch_size)
        self._all.train()
        if not np.isfinite(outputs).all():
            raise DivergedError(f"the model's outputs are not finite after step {self.steps}")
        return outputs

    def weights(self, copy: bool = True) -> dict[str, Tensor]:
        """Return what prediction needs: `encoder.*`, `head.*`, `offsets` and `temperature`.

        They are on the CPU. Without `copy`, further training may change them.
        """
        state = self._vocabulary.whole_state(self._predictor) | self._offsets_state()
        if self.temperature:
            state[TEMPERATURE] = torch.tensor(self.temperature)
        return _on_cpu(state, copy)

    def load(self, weights: dict[str, Tensor]) -> None:
        """Load what `weights` or `best_state` returned."""
        learned = {n: t for n, t in weights.items() if n not in (OFFSETS, TEMPERATURE)}
        self._vocabulary.load(self._predictor, learned)
        self.temperature = weights[TEMPERATURE].item() if TEMPERATURE in weights else None
        self._offsets = weights[OFFSETS].numpy().copy() if OFFSETS in weights else None

    def keep_as_best(self) -> None:
        """Set the present weights aside, on the device and in the same memory each time."""
        state = self._vocabulary.compact_state(self._predictor) | self._offsets_state()
        self._best = self._best or {name: torch.empty_like(t) for name, t in state.items()}
        for name, tensor in state.items():
            self._best[name].copy_(tensor)

    def return_to_best(self) -> None:
        self.load(self._best)

    def best_state(self) -> dict[str, Tensor]:
        return _on_cpu(self._best)

    def state(self) -> dict[str, Tensor]:
        """Copy all that `restore` needs. Each epoch is seeded anew, so it has no random state."""
        state = {f"model.{n}": t for n, t in self._vocabulary.compact_state(self._all).items()}
        state |= {f"optimizer.{n}": t for n, t in optimizer_state(self.optimizer).items()}
        return _on_cpu(state | {"steps": torch.tensor(self.steps)})

    def restore(self, state: dict[str, Tensor], epochs: list[Epoch]) -> None:
        self._vocabulary.load(self._all, under("model.", state))
        restore_optimizer(self.optimizer, under("optimizer.", state), len(self._trained))
        self.steps, self.epochs = int(state["steps"]), list(epochs)
        if epochs and epochs[-1].label_offsets:
            self._offsets = np.array(epochs[-1].label_offsets, np.float32)
        elif epochs:
            self._offsets = self._offsets_for(epochs[-1].prior_strength, epochs[-1].threshold)

    def _offsets_for(self, strength: float | None, threshold: float | None) -> NDArray | None:
        if threshold is not None:
            return threshold_offsets(threshold)
        return None if self._shares is None else offsets_for(self._shares, strength or 0)

    def _offsets_state(self) -> dict[str, Tensor]:
        return {} if self._offsets is None else {OFFSETS: torch.from_numpy(self._offsets)}

    def _seed_for(self, epoch: int) -> int:
        # Each epoch has its own, so nothing that ran earlier in this process can matter.
        return int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0])

    def _train(self, seed: int) -> dict[str, float]:
        torch.manual_seed(seed)
        history: dict[str, list[Tensor]] = defaultdict(list)
        for batch in self.batches(seed):
            terms = self.step(batch)
            for name, term in terms.items():
                history[name].append(term)
            if self.steps % _STEPS_BETWEEN_CHECKS == 0:
                self._finite(terms)
        return self._finite({name: torch.stack(terms).mean() for name, terms in history.items()})

    def _finite(self, terms: Terms) -> dict[str, float]:
        values = {name: term.item() for name, term in terms.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(f"the loss term '{name}' is {value} by step {self.steps}")
        return values

    def _best_epoch(self, score: float, loss: float) -> int:
        if not self.epochs:
            return 1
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


def _on_cpu(tensors: dict[str, Tensor], copy: bool = True) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=copy).contiguous() for name, tensor in tensors.items()}
