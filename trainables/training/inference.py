"""Score rows. Training and prediction share this, so that they give the same numbers."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from infotune.heartbeat import beat
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import Encoder

_ROWS_PER_FROZEN_BATCH = 64
_TOKENS_THAT_FILL_A_GPU = 8192  # with their padding


@torch.no_grad()
def outputs_of(encoder: Encoder, head: nn.Module, tokens: Tokens, batch_size: int) -> NDArray:
    """Compute the head's outputs, (rows, classes or targets)."""
    parts, batches = batches_for(encoder, tokens, batch_size), []
    for part in parts:
        beat()
        batches.append(head(encoder(tokens.take(part))))
    outputs: NDArray = torch.cat(batches).cpu().numpy()
    return outputs[np.argsort(np.concatenate(parts))]


def frozen_features(encoder: Encoder, tokens: Tokens) -> NDArray:
    """Compute `z` for a linear model, (rows, width), at the precision and speed of training."""
    encoder.exact_scores = False
    try:
        how = nn.Identity(), tokens, _ROWS_PER_FROZEN_BATCH
        return without_overflow(encoder, lambda: outputs_of(encoder, *how))
    finally:
        encoder.exact_scores = True


def without_overflow(encoder: Encoder, compute: Callable[[], NDArray]) -> NDArray:
    """Compute again in float32 what was too large for float16."""
    found = compute()
    if not encoder.float16 or np.isfinite(found).all():
        return found
    encoder.float16 = False
    try:
        return compute()
    finally:
        encoder.float16 = True


def batches_for(encoder: Encoder, tokens: Tokens, batch_size: int) -> list[NDArray]:
    """Split the row numbers for scoring. A GPU would idle on batches as small as training's."""
    if not encoder.prefers_few_kernels():
        return by_length(tokens, batch_size)
    order, batches = np.argsort(-tokens.lengths, kind="stable"), []
    while len(order):
        batch, order = np.split(
            order, [max(1, _TOKENS_THAT_FILL_A_GPU // tokens.lengths[order[0]])]
        )
        batches.append(batch)
    return batches


def by_length(tokens: Tokens, batch_size: int) -> list[NDArray]:
    """Split the row numbers into batches of similar length, which need little padding."""
    order = np.argsort(tokens.lengths, kind="stable")
    return np.split(order, range(batch_size, len(order), batch_size))
