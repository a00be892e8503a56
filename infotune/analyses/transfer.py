"""Train new heads on another task, over the fine-tuned encoder's frozen token states.

One is linear, and one a convolution with a ReLU and max pooling. Both train with Adamax.
"""

import copy
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from infotune.analyses.variants import Case, Inspection, Rows, Unfit
from infotune.config import Value
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import outputs_for
from infotune.scoring.thresholds import label_offsets
from infotune.study.analysis_runs import Measurement
from infotune.trainables.data import Examples, label_tensor, to_device
from infotune.trainables.encoders import StockEncoder
from infotune.trainables.encoders.stock import pool
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.training.inference import by_length
from infotune.trainables.training.trained import Trained, finite

# The same for every objective and backbone, so that only the encoders differ.
_LEARNING_RATE = 2e-3
_BATCH = 32
_EPOCHS, _PATIENCE = 20, 5
_DROPOUT = 0.2
_FILTERS, _WINDOW = 256, 3
_ROWS_FOR_SCALE = 256


def variants(case: Case) -> Iterator[Inspection | Unfit]:
    for other in case.targets:
        if other.fingerprint() == case.dataset.fingerprint():
            yield Unfit(f"{other.name} is what the encoder was tuned on. Give another --target.")
            continue
        if other.target.lower_is_better:
            yield Unfit(
                f"{other.name} is scored by an error, which cannot be averaged with other targets. "
                "Give --metric spearman or pearson."
            )
            continue
        metrics = ", ".join(other.target.metrics)
        rows = " / ".join(f"{len(split):,} {name}" for name, split in other.splits.items())
        note = f"{other.name}: {rows} rows, by {metrics}. {other.credit}".strip()
        inputs = f"{other.fingerprint()} {metrics}"
        yield Inspection(other.name, partial(scores, other.name), other, inputs, note)


def scores(name: str, trained: Trained, rows: Rows) -> list[Measurement]:
    encoder = StockEncoder(trained.model).configure(trained.settings)
    outputs = len(rows.target.names)
    found: dict[tuple[str, Value], NDArray] = {}
    has_windows = any(examples.tokens.window for examples in rows.splits.values())
    linear = _Linear if encoder.pooling == "first" and not has_windows else _MeanLinear
    with ExitStack() as stack:
        splits = {
            split: _States(encoder, examples, stack.enter_context(tempfile.TemporaryFile()))
            for split, examples in rows.splits.items()
        }
        for series, head_type in (("linear", linear), ("convolutional", _Convolutional)):
            torch.manual_seed(trained.seed)
            head = head_type(splits["train"], encoder.width, outputs).to(encoder.device)
            _fit(head, splits["train"], splits["validation"], rows, trained.seed)
            offsets = _offsets(rows, _outputs(head, splits["validation"]), splits["validation"])
            found[series, name] = _outputs(head, splits["test"])[splits["test"].places] + offsets
    return rows.measurements(found, DecisionRule())


class _States:
    """A split's token states, shortest row first. Encoded once, and kept in a file."""

    def __init__(self, encoder: StockEncoder, examples: Examples, file: IO[bytes]) -> None:
        parts = by_length(examples.tokens, _BATCH)
        for part in parts:
            tokens, _ = examples.tokens.take(part).windows()
            states = encoder.token_states(tokens).half().cpu().numpy()
            real = np.arange(states.shape[1]) < tokens.lengths[:, None]
            file.write(finite(states[real]).tobytes())
        file.flush()
        order = np.concatenate(parts)
        self.labels, self._tokens = examples.labels[order], examples.tokens.take(order)
        self.places = np.argsort(order)  # of the split's rows among these
        self._states = np.memmap(file, np.float16, "r").reshape(-1, encoder.width)
        self._device = encoder.device

    def padded(self, rows: NDArray, most_tokens: float) -> tuple[Tensor, Tensor]:
        """The states, (rows, longest, width), and which are not padding, (rows, longest, 1)."""
        lengths = self._tokens.lengths[rows]
        columns = np.arange(min(lengths.max(), most_tokens))
        real = columns < lengths[:, None]
        states = np.array(self._states[self._tokens.starts[rows, None] + columns * real])
        return to_device(states, self._device).float(), to_device(real, self._device)[..., None]


class _Head(nn.Module):
    """Standardises the states, or its score would follow their scale and not their content."""

    most_tokens: float
    center: Tensor
    spread: Tensor

    def __init__(self, train: _States, features: int, outputs: int) -> None:
        super().__init__()
        rows = np.random.default_rng(0).permutation(len(train.labels))[:_ROWS_FOR_SCALE]
        states, real = train.padded(rows, self.most_tokens)
        spread, center = torch.std_mean(states[real[..., 0]], dim=0)
        self.register_buffer("center", center)
        self.register_buffer("spread", spread.where(spread > 0, 1))
        self.last = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(features, outputs))

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        return self.last(self.features((states - self.center) / self.spread * real, real))

    def features(self, states: Tensor, real: Tensor) -> Tensor:
        return states[:, 0]


class _Linear(_Head):
    most_tokens: float = 1

    def __init__(self, train: _States, width: int, outputs: int) -> None:
        super().__init__(train, width, outputs)
        # With few rows, training would end before it had undone a random start.
        nn.init.zeros_(self.last.get_parameter("1.weight"))


class _MeanLinear(_Linear):
    most_tokens = math.inf

    def features(self, states: Tensor, real: Tensor) -> Tensor:
        return pool(states, real[..., 0], "mean")


class _Convolutional(_Head):
    most_tokens = math.inf

    def __init__(self, train: _States, width: int, outputs: int) -> None:
        super().__init__(train, _FILTERS, outputs)
        # Not `nn.Conv1d`, for which a worker would compile a kernel at every step.
        self.filters = nn.Linear(_WINDOW * width, _FILTERS)

    def features(self, states: Tensor, real: Tensor) -> Tensor:
        """Each filter's highest response along the row."""
        edge = _WINDOW // 2
        windows = functional.pad(states, (0, 0, edge, edge)).unfold(1, _WINDOW, 1).mT.flatten(2)
        responses: Tensor = self.filters(windows).relu() * real  # (rows, longest, filters)
        return responses.amax(dim=1)


def _fit(head: _Head, train: _States, validation: _States, rows: Rows, seed: int) -> None:
    """Train the head, and keep its best epoch on validation."""
    optimizer = torch.optim.Adamax(head.parameters(), _LEARNING_RATE)
    labels, rng = outputs_for(train.labels, rows.target), np.random.default_rng(seed)
    best_score, best_epoch, best = -math.inf, 0, head.state_dict()
    for epoch in range(1, _EPOCHS + 1):
        head.train()
        for part in _batches(rng.permutation(len(labels))):
            outputs = head(*train.padded(part, head.most_tokens))
            wanted = to_device(label_tensor(labels[part]), outputs.device)
            optimizer.zero_grad()
            task_loss(outputs, wanted, rows.target.kind).backward()
            optimizer.step()
        found = _outputs(head, validation)
        found += _offsets(rows, found, validation)
        score = rows.target.merit(rows.score(validation.labels, found))
        if score > best_score:
            best_score, best_epoch, best = score, epoch, copy.deepcopy(head.state_dict())
        elif epoch - best_epoch >= _PATIENCE:
            break
    head.load_state_dict(best)


def _offsets(rows: Rows, outputs: NDArray, validation: _States) -> NDArray | float:
    is_multilabel = rows.target.kind == "multilabel"
    return label_offsets(rows.target, outputs, validation.labels) if is_multilabel else 0.0


@torch.no_grad()
def _outputs(head: _Head, split: _States) -> NDArray:
    head.eval()
    parts = _batches(np.arange(len(split.labels)))
    outputs = torch.cat([head(*split.padded(part, head.most_tokens)) for part in parts])
    return finite(outputs.cpu().numpy())


def _batches(order: NDArray) -> list[NDArray]:
    return np.split(order, range(_BATCH, len(order), _BATCH))
