"""Dropout whose masks are cheap to draw on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def rate_of(module: nn.Module) -> float:
    """Return the rate at which a stock dropout drops now. It is 0 for an `nn.Identity`."""
    return module.p if isinstance(module, nn.Dropout) and module.training else 0.0


def dropout(values: Tensor, rate: float, plus: Tensor | None = None) -> Tensor:
    """`functional.dropout` + `plus`, with `rate` rounded to a multiple of 2^-16 on a CPU.

    PyTorch spends a 64-bit draw of a slow generator on each element; 16 bits of a fast one do.
    The mask still follows from PyTorch's seed.
    """
    if rate == 0 or not values.is_cpu:
        values = torch.dropout(values, rate, True) if rate else values
        return values if plus is None else values + plus
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    keep = torch.from_numpy((draws >= dropped).view(np.uint8)).view(values.shape)
    masked: Tensor = _Masked.apply(values, keep, _LEVELS / (_LEVELS - dropped), plus)
    return masked


class _Masked(torch.autograd.Function):
    """`values * keep * scale + plus`, holding one byte an element for the backward pass."""

    @staticmethod
    def forward(
        context: Any, values: Tensor, keep: Tensor, scale: float, plus: Tensor | None
    ) -> Tensor:
        context.save_for_backward(keep)
        context.scale, context.adds = scale, plus is not None
        return _multiply_add(values, keep, scale, plus)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, Tensor | None]:
        masked = _multiply_add(gradient, context.saved_tensors[0], context.scale, None)
        return masked, None, None, gradient if context.adds else None


def _multiply_add(values: Tensor, keep: Tensor, scale: float, plus: Tensor | None) -> Tensor:
    plus = values.new_zeros(()) if plus is None else plus
    return torch.addcmul(plus, values, keep.to(values.dtype), value=scale)
