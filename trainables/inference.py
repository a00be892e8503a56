"""Score rows. Training and prediction share this, so that they give the same numbers."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from infotune.trainables.batches import Tokens
from infotune.trainables.encoders import Encoder


@torch.no_grad()
def outputs_of(encoder: Encoder, head: nn.Module, tokens: Tokens, batch_size: int) -> NDArray:
    """The head's outputs, (rows, classes or targets)."""
    by_length = np.argsort(tokens.lengths, kind="stable")
    parts = [
        head(encoder(tokens.take(by_length[start : start + batch_size])))
        for start in range(0, len(tokens), batch_size)
    ]
    outputs: NDArray = torch.cat(parts).cpu().numpy()[np.argsort(by_length)]
    return outputs
