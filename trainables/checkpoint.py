"""A run's state between two epochs, with its history, as one safetensors file."""

import json
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from infotune.study.runs import Epoch


@dataclass(frozen=True)
class Checkpoint:
    identity: str
    epochs: list[Epoch]
    state: dict[str, Tensor]  # the trainer's
    best_weights: dict[str, Tensor]  # of a seed, unless its latest epoch is its best

    def to_bytes(self) -> bytes:
        about = {"identity": self.identity, "epochs": [e.model_dump() for e in self.epochs]}
        text = bytearray(json.dumps(about).encode())
        tensors = {"about": torch.frombuffer(text, dtype=torch.uint8)}
        tensors |= {f"state.{name}": tensor for name, tensor in self.state.items()}
        tensors |= {f"best.{name}": tensor for name, tensor in self.best_weights.items()}
        return safetensors.torch.save(tensors)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.torch.load(content)
        about = json.loads(tensors["about"].numpy().tobytes())
        epochs = [Epoch.model_validate(epoch) for epoch in about["epochs"]]
        return cls(about["identity"], epochs, under("state.", tensors), under("best.", tensors))


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
