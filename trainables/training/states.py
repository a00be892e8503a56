"""Compute the hidden states of a backbone's frozen layers, which many runs then share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.heartbeat import beat
from infotune.trainables.data import Tokens, TrainingData
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.layers import depth_of, view_of

# On a CPU, a batch of this many tokens keeps a layer's tensors in the cache.
_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 16_384}


def cached_depth(model: PreTrainedModel, settings: Mapping[str, Any]) -> int:
    """Count the layers whose states a run is given. The stock encoder computes its own."""
    own = Settings(layers=settings["layers"], trained_layers=settings["trained_layers"])
    return own.frozen_layers(depth_of(model)) if PackedEncoder.supports(model) else 0


def with_frozen_states(
    model: PreTrainedModel, data: TrainingData, depth: int, device: torch.device
) -> TrainingData:
    """Compute the states in this process, from any that the rows have of a lower depth."""
    parts = (data.train.tokens, data.validation.tokens)
    if depth == data.train.tokens.depth:
        return data
    states = (frozen_states(model, part, depth, device) for part in parts)
    return data.with_tokens(
        *(p.with_states([s], depth) for p, s in zip(parts, states, strict=True))
    )


@torch.no_grad()
def frozen_states(
    model: PreTrainedModel, tokens: Tokens, depth: int, device: torch.device, exact: bool = False
) -> NDArray:
    """Return the states after `depth` layers, (tokens, width). Only `exact` ones are float32."""
    encoder = PackedEncoder(view_of(model, depth)).to(device).eval()
    encoder.exact_scores = exact
    tokens, _ = tokens.windows()
    states = np.empty((len(tokens.ids), encoder.width), np.float32)
    order = np.argsort(tokens.lengths, kind="stable")
    for rows in in_chunks(order, tokens.lengths[order], _TOKENS_PER_BATCH[device.type]):
        beat()
        for row, found in zip(rows, encoder.states(tokens.take(rows), depth), strict=True):
            states[tokens.starts[row] :][: len(found)] = found.numpy()
    # Some families have a few states that are too large for float16.
    fits = max(states.max(), -states.min()) < np.finfo(np.float16).max
    return torch.from_numpy(states).half().numpy() if fits and not exact else states


def in_chunks(rows: NDArray, lengths: NDArray, tokens: int) -> list[NDArray]:
    """Split rows of these lengths into consecutive chunks of about so many tokens."""
    chunk_of_row = (np.cumsum(lengths) - lengths) // tokens
    return np.split(rows, np.flatnonzero(np.diff(chunk_of_row)) + 1)
