"""Adamax for a GPU, where each tensor of each operation costs the host time."""

from typing import Any

import torch
from torch import Tensor

_MOMENTS = ("exp_avg", "exp_inf")


class JoinedAdamax(torch.optim.Adamax):
    """Holds the gradient and each moment in one tensor, of which PyTorch's own state has views."""

    def __init__(self, tensors: list[torch.nn.Parameter], rate: float, decay: float) -> None:
        super().__init__(tensors, rate, weight_decay=decay, foreach=True)
        self._joined: list[Tensor] | None = None  # the parameters that have had gradients
        self._in_step = True  # with each other, which they are if the same ones always have

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._joined, self._in_step = None, True

    @torch.no_grad()
    def step_clipped(self, max_norm: float) -> None:
        """Clip the gradients as `clip_grad_norm_` does, and take a step."""
        [group] = self.param_groups
        tensors = [tensor for tensor in group["params"] if tensor.grad is not None]
        if self._joined is None:
            self._join(tensors)
        self._in_step &= list(map(id, tensors)) == list(map(id, self._joined or []))
        if not self._in_step:
            torch.nn.utils.clip_grad_norm_(tensors, max_norm)
            self.step()
            return
        gradient, average, largest = self._wholes
        gradients, averages, largests = self._views
        torch._foreach_copy_(gradients, [tensor.grad for tensor in tensors])
        gradient.mul_((max_norm / (gradient.norm() + 1e-6)).clamp_(max=1))
        if group["weight_decay"]:
            torch._foreach_add_(gradients, tensors, alpha=group["weight_decay"])
        first_beta, second_beta = group["betas"]
        average.lerp_(gradient, 1 - first_beta)
        largest.mul_(second_beta).clamp_(min=gradient.abs_().add_(group["eps"]))
        correction = 1 - first_beta ** self._steps.add_(1)[0].item()  # they are on the host
        torch._foreach_addcdiv_(tensors, averages, largests, -group["lr"] / correction)

    def _join(self, tensors: list[Tensor]) -> None:
        self._joined, sizes = tensors, [tensor.numel() for tensor in tensors]
        self._steps = torch.tensor([float(self.state[each].get("step", 0)) for each in tensors])
        self._in_step = bool((self._steps == self._steps[0]).all())
        self._wholes = [tensors[0].new_zeros(sum(sizes)) for _ in range(3)]
        self._views = [
            [part.view_as(each) for part, each in zip(whole.split(sizes), tensors, strict=True)]
            for whole in self._wholes
        ]
        for place, tensor in enumerate(tensors):
            state = self.state[tensor]
            state["step"] = self._steps[place]
            for name, views in zip(_MOMENTS, self._views[1:], strict=True):
                state[name] = views[place].copy_(state[name]) if name in state else views[place]
