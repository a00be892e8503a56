"""Dropout whose masks are cheap to draw on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LEVELS = 2**16


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """As `functional.dropout`, with `rate` rounded to a multiple of 2^-16 on a CPU.

    PyTorch spends a 64-bit draw of a slow generator on each element; 16 bits of a fast one do.
    The mask still follows from PyTorch's seed.
    """
    if not training or rate == 0:
        return values
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    keep = torch.from_numpy((draws >= dropped).view(np.uint8)).view(values.shape)
    masked: Tensor = _Masked.apply(values, keep, _LEVELS / (_LEVELS - dropped))
    return masked


class _Masked(torch.autograd.Function):
    """`values * keep * scale`, holding one byte an element for the backward pass, not four."""

    @staticmethod
    def forward(context: Any, values: Tensor, keep: Tensor, scale: float) -> Tensor:
        context.save_for_backward(keep)
        context.scale = scale
        return _multiply(values, keep, scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(gradient, context.saved_tensors[0], context.scale), None, None


def _multiply(values: Tensor, keep: Tensor, scale: float) -> Tensor:
    return keep.to(values.dtype).mul_(scale).mul_(values)
