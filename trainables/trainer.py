"""Train one model, an epoch at a time. It uses no Ray, and works with any objective."""

import copy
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
from infotune.config import Settings
from infotune.study.runs import Epoch
from infotune.tasks.metrics import measure, overall, predictions_from
from infotune.trainables.checkpoint import under
from infotune.trainables.data import Batch, Tokens, TrainingData, label_tensor
from infotune.trainables.encoders import encoder_for
from infotune.trainables.inference import outputs_of
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.vocabulary import TrainingVocabulary

MAX_GRADIENT_NORM = 1.0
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
    ) -> None:
        self._clock = clock
        self.data, self.settings, self.seed, self.device = data, settings, seed, device
        self.epochs: list[Epoch] = []
        self.steps = 0
        torch.manual_seed(self._seed_for(epoch=0))
        self.encoder = encoder_for(copy.deepcopy(pretrained))
        self.encoder.cpu_bf16 = settings.cpu_bf16
        self.objective = objective(settings, self.encoder.width, data.target)
        self._all = nn.ModuleList([self.encoder, self.objective]).to(device).train()
        self._predictor = nn.ModuleDict(
            {"encoder": self.encoder.model, "head": self.objective.head}
        )
        self._vocabulary = TrainingVocabulary(self.encoder.model, data.train.tokens.ids)
        self._trained = list(self._all.parameters())
        decayed = self._vocabulary.unused_parameters() if settings.weight_decay else []
        self.optimizer = torch.optim.Adamax(
            self._trained + decayed,
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            foreach=self.encoder.prefers_few_kernels(),
        )
        planned_steps = settings.epochs * math.ceil(len(data.train.tokens) / settings.batch_size)
        self._warmup_steps = int(settings.warmup * planned_steps)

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
        self.steps += 1
        warmed_up = min(1.0, self.steps / max(self._warmup_steps, 1))
        for group in self.optimizer.param_groups:
            group["lr"] = warmed_up * self.settings.learning_rate
        self._all.zero_grad()
        terms = self.objective.backward(self.encoder, batch)
        nn.utils.clip_grad_norm_(self._trained, MAX_GRADIENT_NORM)
        self.optimizer.step()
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
        started = self._clock.now()
        number = len(self.epochs) + 1
        losses = self._train(self._seed_for(number))
        target, validation = self.data.target, self.data.validation
        outputs = self.outputs(validation.tokens)
        labels = label_tensor(validation.labels)
        loss = task_loss(torch.from_numpy(outputs).double(), labels, target.kind).item()
        metrics = measure(target, validation.labels, predictions_from(outputs, target))
        epoch = Epoch(
            number=number,
            losses=losses,
            validation_loss=loss,
            metrics=metrics,
            score=overall(metrics),
            best_epoch=self._best_epoch(overall(metrics), loss),
            seconds=self._clock.now() - started,
        )
        self.epochs.append(epoch)
        return epoch

    def outputs(self, tokens: Tokens) -> NDArray:
        """Compute the head's outputs without dropout, (rows, classes or targets)."""
        self._all.eval()
        head = self.objective.head
        with self._vocabulary.whole():
            outputs = outputs_of(self.encoder, head, tokens, self.settings.batch_size)
        self._all.train()
        if not np.isfinite(outputs).all():
            raise DivergedError(f"the model's outputs are not finite after step {self.steps}")
        return outputs

    def weights(self) -> dict[str, Tensor]:
        """Copy the weights that prediction needs, under the prefixes `encoder.` and `head.`."""
        with self._vocabulary.whole():
            state = self._predictor.state_dict()
        return _copied(state)

    def load(self, weights: dict[str, Tensor]) -> None:
        with self._vocabulary.whole():
            self._predictor.load_state_dict(weights)

    def state(self) -> dict[str, Tensor]:
        """Copy all that `restore` needs. Each epoch is seeded anew, so it has no random state."""
        with self._vocabulary.whole():
            state = {f"model.{name}": tensor for name, tensor in self._all.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
        return _copied(state | {"steps": torch.tensor(self.steps)})

    def restore(self, state: dict[str, Tensor], epochs: list[Epoch]) -> None:
        with self._vocabulary.whole():
            self._all.load_state_dict(under("model.", state))
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in under("optimizer.", state).items():
            index, name = key.split(".")
            moments[int(index)][name] = tensor.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": dict(moments)})
        self.steps, self.epochs = int(state["steps"]), list(epochs)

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
        better = loss < best.validation_loss if by_loss else score > best.score
        return len(self.epochs) + 1 if better else best.number


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
