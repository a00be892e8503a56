"""Three ways to take the same training step. Each returns the seconds that each batch took."""

import copy
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers.trainer_pt_utils import LengthGroupedSampler

from infotune.config import Target
from infotune.trainables.data import Examples, TrainingData, label_tensor
from infotune.trainables.encoders.base import padded_places
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.optimization import MAX_GRADIENT_NORM
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory


@dataclass(frozen=True)
class Case:
    model: Any
    target: Target
    examples: Examples
    objective: str  # cifm or spc, with its defaults: CIFM perturbs every step
    device: torch.device
    batch_size: int = 128

    @property
    def settings(self) -> Any:
        return objective_type(self.objective, self.target.kind).settings_type()

    def padded(self, rows: NDArray) -> dict[str, Tensor]:
        tokens = self.examples.tokens.take(np.asarray(rows))
        places, real = padded_places(tokens, slice(None))
        ids = np.where(real, tokens.ids[places], self.model.config.pad_token_id)
        columns = {"input_ids": ids, "attention_mask": real}
        if tokens.segments.any():
            columns["token_type_ids"] = tokens.segments[places] * real
        padded = {name: torch.tensor(values, dtype=torch.long) for name, values in columns.items()}
        return padded | {"labels": label_tensor(self.examples.labels[rows])}

    @property
    def in_bfloat16(self) -> bool:
        """Whether infotune trains so on this device, in which case all contenders do."""
        on_gpu = self.device.type == "cuda"
        return on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


class StockModel(nn.Module):
    """Both losses around the model's own `forward`, sharing no code with infotune's."""

    def __init__(self, case: Case, views_together: bool) -> None:
        super().__init__()
        self.case, self.settings, self.views_together = case, case.settings, views_together
        self.model = copy.deepcopy(case.model) if case.device.type == "cuda" else case.model
        shape = (self.model.config.hidden_size, len(case.target.names))
        self.dropout = nn.Dropout(self.settings.dropout)
        self.linear, self.log_variance = nn.Linear(*shape), nn.Linear(*shape)
        self.to(case.device).train()

    def forward(self, labels: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        loss = self._ifm if self.case.objective == "cifm" else self._spc
        return {"loss": loss(inputs, labels)}

    def gather_gradients(self, one_pass: Callable[[], Tensor]) -> Tensor:
        loss = one_pass()
        if self.case.objective == "cifm":
            moved: list[Any] = [
                tensor
                for name, tensor in self.model.named_parameters()
                if re.search(r"(word|tok)_embeddings|layers?\.0\.", name)
            ]
            originals = [tensor.data.clone() for tensor in moved]
            for tensor in moved:
                step = self.settings.radius * tensor.grad / tensor.grad.norm()
                tensor.data.add_(step.nan_to_num())
            one_pass()
            for tensor, original in zip(moved, originals, strict=True):
                tensor.data = original
        return loss

    def _z(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**inputs).last_hidden_state[:, 0]

    def _task(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = functional.cross_entropy if labels.ndim == 1 else functional.mse_loss
        return loss(outputs, labels)

    def _ifm(self, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        if self.views_together:
            z, other = self._z({name: x.repeat(2, 1) for name, x in inputs.items()}).chunk(2)
        else:
            z, other = self._z(inputs), self._z(inputs)
        cosines = functional.normalize(z) @ functional.normalize(other).T
        itself = torch.arange(len(z), device=z.device)
        info_nce = functional.cross_entropy(cosines / self.settings.tau, itself)
        task = self._task(self.linear(self.dropout(z.relu())), labels)
        return task + self.settings.beta * info_nce

    def _spc(self, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        z = self._z(inputs)
        mean, log_variance = self.linear(self.dropout(z)), self.log_variance(z)
        sample = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        kl = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=1).mean()
        loss = self._task(sample, labels) + self.settings.beta * kl
        if labels.ndim == 1:
            shares = sample.softmax(dim=1).mean(dim=0)
            loss = loss + self.settings.gamma * (shares * shares.log()).sum()
        return loss


def mean_step(
    contender: Callable[[Case, list[NDArray]], list[float]],
    case: Case,
    kind: str,
    steps: int,
    warm_up_on_all: bool,
) -> float:
    """Estimate the seconds of an epoch's mean step, from `steps` of its batches.

    Their `kind` is `random`, `padded` (random too) or `grouped` by length.
    """
    lengths, size = case.examples.tokens.lengths, case.batch_size
    order = np.random.default_rng(0).permutation(len(lengths))
    if kind == "grouped":
        generator = torch.Generator().manual_seed(0)
        grouped = LengthGroupedSampler(size, lengths=lengths.tolist(), generator=generator)
        order = np.array(list(grouped))
    batches = order[: len(order) // size * size].reshape(-1, size)
    tokens = lengths[batches].sum(axis=1) if kind == "random" else lengths[batches].max(axis=1)
    # One long row decides a batch's padding, so a few taken at random would not stand for all.
    quantiles = (np.arange(steps) + 0.5) / steps
    chosen = np.argsort(tokens, kind="stable")[(quantiles * len(batches)).astype(int)][::-1]
    warm_up = chosen if warm_up_on_all else chosen[:1]
    seconds = contender(case, [*batches[warm_up], *batches[chosen]])[len(warm_up) :]
    return float(sum(seconds) / tokens[chosen].sum() * tokens.mean())


def padded_step(case: Case, batches: list[NDArray], compiled: bool = False) -> list[float]:
    """The usual way: a batch padded to its longest row, and a pass for each view.

    `compiled` takes the step of a compiled Trainer instead, for where `accelerate` is missing.
    """
    model = StockModel(case, views_together=compiled)
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.Adamax(model.parameters(), case.settings.learning_rate)

    def step(rows: NDArray) -> None:
        inputs = {name: tensor.to(case.device) for name, tensor in case.padded(rows).items()}

        def one_pass() -> Tensor:
            with torch.autocast(case.device.type, torch.bfloat16, case.in_bfloat16):
                loss: Tensor = forward(**inputs)["loss"]
            loss.backward()
            return loss

        optimizer.zero_grad()
        model.gather_gradients(one_pass)
        nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()

    moments = [case.now()]
    for rows in batches:
        step(rows)
        moments.append(case.now())
    return list(np.diff(moments))


def trainer_step(case: Case, batches: list[NDArray], compiled: bool = False) -> list[float]:
    """transformers' Trainer, with both views in one pass and with infotune's allocator setting."""
    keep_freed_memory()
    model, moments = StockModel(case, views_together=True), []

    class TwoPassTrainer(transformers.Trainer):
        def get_train_dataloader(self) -> Any:
            loader = torch.utils.data.DataLoader(batches, None, collate_fn=case.padded)  # type: ignore[arg-type,var-annotated]
            return self.accelerator.prepare(loader)

        def training_step(self, *args: Any, **options: Any) -> Tensor:
            one_pass = super().training_step
            return model.gather_gradients(lambda: one_pass(*args, **options))

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *args: Any, **options: Any) -> None:
            moments.append(case.now())

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            max_grad_norm=MAX_GRADIENT_NORM,
            lr_scheduler_type="constant",
            use_cpu=case.device.type == "cpu",
            bf16=case.in_bfloat16,
            torch_compile=compiled,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        optimizer = torch.optim.Adamax(model.parameters(), case.settings.learning_rate)
        trainer = TwoPassTrainer(
            model,
            arguments,
            train_dataset=batches,
            optimizers=(optimizer, None),
            callbacks=[Clock()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        moments.append(case.now())
        trainer.train()
    return list(np.diff(moments))


def infotune_step(case: Case, batches: list[NDArray], bfloat16: bool = False) -> list[float]:
    keep_freed_memory()
    data = TrainingData(case.target, case.examples, case.examples)
    objective = objective_type(case.objective, case.target.kind)
    settings = case.settings.model_copy(update={"precision": "bfloat16"} if bfloat16 else {})
    trainer = Trainer(case.model, data, objective, settings, 0, case.device)
    moments = [case.now()]
    for rows in batches:
        trainer.step(case.examples.batch(rows, case.device))
        moments.append(case.now())
    return list(np.diff(moments))
