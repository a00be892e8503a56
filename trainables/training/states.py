"""Compute the hidden states of a backbone's frozen layers, which many runs then share."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.gpu import has_bfloat16
from infotune.heartbeat import beat, in_threads
from infotune.trainables.data import Tokens, TrainingData, joined_on
from infotune.trainables.encoders import PackedEncoder, encoder_for
from infotune.trainables.encoders.base import cpu_has_bfloat16
from infotune.trainables.layers import depth_of, view_of
from infotune.trainables.training.inference import without_overflow

# On a CPU, a batch of this many tokens keeps a layer's tensors in the cache.
_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 16_384}


def cached_depth(model: PreTrainedModel, settings: Mapping[str, Any]) -> int:
    """Count the layers whose states a run is given. The stock encoder computes its own."""
    own = Settings(layers=settings["layers"], trained_layers=settings["trained_layers"])
    return own.frozen_layers(depth_of(model)) if PackedEncoder.supports(model) else 0


def with_frozen_states(
    model: PreTrainedModel,
    data: TrainingData,
    depth: int,
    device: torch.device,
    precision: str = "auto",
    threads: int = 1,
) -> TrainingData:
    """Compute the states in this process, from any that the rows have of a lower depth."""

    def with_states(tokens: Tokens) -> Tokens:
        parts = in_chunks(np.arange(len(tokens)), tokens.lengths, -(-len(tokens.ids) // threads))
        how = depth, device, precision
        calls = [partial(frozen_states, model, tokens.take(rows), *how) for rows in parts]
        return tokens.with_states(
            in_threads(calls, threads, beat) if calls[1:] else [calls[0]()], depth
        )

    if depth == data.train.tokens.depth:
        return data
    return data.with_tokens(with_states(data.train.tokens), with_states(data.validation.tokens))


def frozen_encoder(model: PreTrainedModel, precision: str, device: torch.device | str) -> Any:
    """A study that is resumed on a CPU without bfloat16 goes on in float32."""
    if precision == "bfloat16" and not cpu_has_bfloat16():
        precision = "auto"
    settings = Settings.model_validate({"pooling": "mean", "precision": precision})
    encoder = encoder_for(model).configure(settings).to(device).eval()
    encoder.exact_scores = False
    encoder.float16 = encoder.device.type == "cuda" and precision == "auto" and not has_bfloat16()
    return encoder


@torch.no_grad()
def frozen_states(
    model: PreTrainedModel,
    tokens: Tokens,
    depth: int,
    device: torch.device,
    precision: str = "auto",
    exact: bool = False,
) -> NDArray:
    """Return the states after `depth` layers, (tokens, width). They are float16, unless `exact`."""
    encoder = frozen_encoder(view_of(model, depth), precision, device)
    tokens, _ = tokens.windows()
    states = np.empty((len(tokens.ids), encoder.width), np.float32)
    order = np.argsort(tokens.lengths, kind="stable")

    def computed() -> NDArray:
        for rows in in_chunks(order, tokens.lengths[order], _TOKENS_PER_BATCH[device.type]):
            beat()
            for row, found in zip(rows, encoder.states(tokens.take(rows), depth), strict=True):
                states[tokens.starts[row] :][: len(found)] = found.numpy()
        return states

    without_overflow(encoder, computed)
    # Some families have a few states that are too large for float16.
    fits = max(states.max(), -states.min()) < np.finfo(np.float16).max
    return torch.from_numpy(states).half().numpy() if fits and not exact else states


def with_states_on(device: torch.device, data: TrainingData, room: float) -> TrainingData:
    """Move the rows' states to a GPU if they fit in so many bytes, so that no step copies any."""
    both = data.train.tokens, data.validation.tokens
    states = [each.states for each in both if each.states is not None]
    if not states or sum(row.nbytes for each in states for row in each) > room:
        return data

    def moved(tokens: Tokens, own: NDArray) -> Tokens:
        parts = in_chunks(own, tokens.lengths, _TOKENS_PER_BATCH[device.type])
        return tokens.with_states((joined_on(device, part) for part in parts), tokens.depth)

    return data.with_tokens(*map(moved, both, states))


def in_chunks(rows: NDArray, lengths: NDArray, tokens: int) -> list[NDArray]:
    """Split rows of these lengths into consecutive chunks of about so many tokens."""
    chunk_of_row = (np.cumsum(lengths) - lengths) // tokens
    return np.split(rows, np.flatnonzero(np.diff(chunk_of_row, prepend=-1)))[1:]
