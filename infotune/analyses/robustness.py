"""Score the test split with noise of a given L2 norm added to each row's word embeddings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infotune.analyses.variants import Case, Inspection, Rows
from infotune.config import Kind, Value, show
from infotune.scoring.metrics import outputs_for
from infotune.study.analysis_runs import Measurement
from infotune.trainables.data import Batch, Examples, Tokens, to_device
from infotune.trainables.encoders import StockEncoder
from infotune.trainables.encoders.base import mean_by_row, padded_places
from infotune.trainables.encoders.stock import pool
from infotune.trainables.objectives.losses import task_loss
from infotune.trainables.training.inference import by_length
from infotune.trainables.training.trained import Trained, finite

NORMS = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)
_ROWS_PER_BATCH = 32


def variants(case: Case) -> Iterator[Inspection]:
    norms = sorted({0.0, *(case.levels or NORMS)})
    dataset = replace(case.dataset, splits={"test": case.dataset.splits["test"]})
    yield Inspection("test", partial(scores, norms), dataset, ",".join(map(show, norms)))


def scores(norms: Sequence[float], trained: Trained, rows: Rows) -> list[Measurement]:
    test, device = rows.splits["test"], trained.model.device
    examples = Examples(test.tokens, outputs_for(test.labels, rows.target))
    rng = torch.Generator().manual_seed(trained.seed)
    parts = by_length(test.tokens, min(_ROWS_PER_BATCH, trained.batch_size))
    outputs: dict[tuple[str, float], list[Tensor]] = defaultdict(list)
    for part in parts:
        batch = examples.batch(part, device)
        clean, gradient = clean_pass(trained, batch, rows.target.kind)
        gaussian = to_device(torch.randn(gradient.shape, generator=rng), device)
        for series, noise in (("gaussian", gaussian), ("fast-gradient", gradient)):
            direction = unit_rows(noise, batch.tokens)
            for norm in norms:
                noisy = outputs_with(trained, batch.tokens, norm * direction) if norm else clean
                outputs[series, norm].append(noisy.cpu())
    order = np.argsort(np.concatenate(parts))
    joined: dict[tuple[str, Value], NDArray] = {
        place: finite(torch.cat(found).numpy())[order] for place, found in outputs.items()
    }
    return rows.measurements(joined, trained.rule)


def clean_pass(trained: Trained, batch: Batch, kind: Kind) -> tuple[Tensor, Tensor]:
    """The outputs, and the task loss's gradient at the embeddings, (windows, longest, width)."""
    width = StockEncoder(trained.model).word_embeddings().shape[1]
    windows, _ = batch.tokens.windows()
    shape = (len(windows), int(windows.lengths.max()), width)
    nothing = torch.zeros(shape, device=trained.model.device, requires_grad=True)
    outputs = outputs_with(trained, batch.tokens, nothing)
    labels = batch.labels if kind == "classification" else batch.labels.double()
    # In float32 a confident row's loss rounds to 0, and its gradient loses the true class.
    [gradient] = torch.autograd.grad(task_loss(outputs.double(), labels, kind), nothing)
    return outputs.detach(), gradient


def outputs_with(trained: Trained, tokens: Tokens, noise: Tensor) -> Tensor:
    encoder = StockEncoder(trained.model).configure(trained.settings)
    embeddings, (windows, rows) = encoder.model.get_input_embeddings(), tokens.windows()
    with embeddings.register_forward_hook(lambda module, ids, embedded: embedded + noise):
        states = encoder.token_states(windows)
    places, real = padded_places(windows, slice(None))
    pooled = encoder.indices(windows.pooled[places] & real)
    z = mean_by_row(pool(states, pooled, encoder.pooling), encoder.indices(rows), len(tokens))
    outputs: Tensor = trained.head(z)
    return outputs


def unit_rows(noise: Tensor, tokens: Tokens) -> Tensor:
    """Each row at L2 norm 1 over its own tokens, and 0 on the padding. A zero row stays."""
    windows, rows = tokens.windows()
    real, of_row = (
        np.arange(noise.shape[1]) < windows.lengths[:, None],
        to_device(rows, noise.device),
    )
    masked = noise.double() * to_device(real, noise.device)[..., None]
    squares = masked.new_zeros(len(tokens)).index_add(0, of_row, masked.square().sum(dim=(1, 2)))
    norms = squares.sqrt()[of_row].clamp_min(torch.finfo(torch.float64).tiny)
    unit: Tensor = (masked / norms[:, None, None]).float()
    return unit
