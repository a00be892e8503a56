"""How much arithmetic a training step needs, and how fast a device can do it."""

import time
from typing import Any

import torch
from numpy.typing import NDArray


def useful_flops(config: Any, lengths: NDArray, objective: str, rows: int) -> float:
    """Of a mean batch's matrix products: no padding, and the last layer for the first token."""
    width, length = config.hidden_size, lengths.mean()
    inner = getattr(config, "intermediate_size", None) or config.hidden_dim
    gated = config.model_type == "modernbert"
    linear = 2 * (4 * width**2 + (2 + gated) * width * inner)
    layer = linear * length + 4 * width * (lengths.astype(float) ** 2).mean()
    last = linear + 4 * config.num_attention_heads * width * length
    passes = 4 if objective == "cifm" else 1
    # The backward pass takes two products for each one of the forward pass.
    return float(3 * passes * rows * ((config.num_hidden_layers - 1) * layer + last))


def matmul_rate(device: str, kind: torch.dtype, size: int) -> float:
    """Measure the best of many square products, in operations a second."""
    left, right, product = torch.randn(3, size, size, dtype=kind, device=device)
    seconds = []
    for _ in range(12):
        started = time.perf_counter()
        torch.mm(left, right, out=product)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
