"""Apply an encoder's linear layers, with few operations where each one costs a kernel's launch."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Linear layers that read the same input, such as the query, the key and the value.
Joined = tuple[Any, ...]


class Linears:
    """Applies linear layers for one pass. `cast` has the transposed weights and biases of some."""

    def __init__(self, cast: dict[nn.Module, list[Tensor]] | None = None) -> None:
        self._cast = cast or {}

    def __call__(self, inputs: Tensor, *joined: Any) -> Tensor:
        """Return the layers' outputs side by side. `inputs` is (tokens, width)."""
        match self._cast.get(joined[0]):
            case [weight, bias]:
                return torch.addmm(bias, inputs, weight)
            case [weight]:
                return torch.mm(inputs, weight)
        if len(joined) == 1:  # it may be an adapter
            return joined[0](inputs)
        weight = torch.cat([linear.weight for linear in joined])
        return functional.linear(inputs, weight, torch.cat([linear.bias for linear in joined]))


class Caster:
    """Casts these layers' weights to bfloat16 and joins them, all at once.

    Autocast would cast them one by one, and again their gradients.
    """

    def __init__(self, layers: Sequence[Joined]) -> None:
        # For each shape of a row: the first of each `Joined`, the rows of each, and all tensors.
        self._stacks: dict[Any, tuple[list[nn.Module], list[int], list[Tensor]]] = {}
        plain = [joined for joined in layers if all(map(_is_plain, joined))]
        for name, joined in itertools.product(("weight", "bias"), plain):
            tensors = [getattr(part, name) for part in joined]
            if tensors[0] is not None:
                firsts, rows, stack = self._stacks.setdefault(tensors[0].shape[1:], ([], [], []))
                firsts.append(joined[0])
                rows.append(sum(map(len, tensors)))
                stack += tensors

    def for_a_pass(self) -> Linears:
        cast: dict[nn.Module, list[Tensor]] = defaultdict(list)
        for firsts, rows, tensors in self._stacks.values():
            for first, tensor in zip(firsts, _Cast.apply(rows, *tensors), strict=True):
                cast[first].append(tensor)
        return Linears(cast)


def _is_plain(module: nn.Module) -> bool:
    return type(module) is nn.Linear and not (module._forward_hooks or module._forward_pre_hooks)


class _Cast(torch.autograd.Function):
    """Stack tensors in bfloat16, and cut the stack into parts of `rows` rows, each transposed."""

    @staticmethod
    def forward(context: Any, rows: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        context.rows, context.old_rows = rows, [tensor.shape[0] for tensor in tensors]
        stack = tensors[0].new_empty(sum(rows), *tensors[0].shape[1:], dtype=torch.bfloat16)
        context.shape, context.type = stack.shape, tensors[0].dtype
        torch._foreach_copy_(stack.unsafe_split_with_sizes(context.old_rows), tensors)
        return tuple(stack.t().unsafe_split_with_sizes(rows, -1))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        stack = gradients[0].new_empty(context.shape, dtype=context.type)
        torch._foreach_copy_(stack.t().unsafe_split_with_sizes(context.rows, -1), gradients)
        return None, *stack.unsafe_split_with_sizes(context.old_rows)
