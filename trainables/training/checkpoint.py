"""A run's state between two epochs, with its history, as one safetensors file."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from infotune.study.runs import Epoch

_IRREGULAR_TYPES = {torch.bfloat16: "BF16", torch.bool: "BOOL", torch.uint8: "U8"}


@dataclass(frozen=True)
class Checkpoint:
    identity: str
    epochs: list[Epoch]
    state: dict[str, Tensor]  # the trainer's
    best_weights: dict[str, Tensor]  # if they are needed, and are not the latest

    def parts(self) -> list[NDArray]:
        about = {"identity": self.identity, "epochs": [e.model_dump() for e in self.epochs]}
        text = bytearray(json.dumps(about).encode())
        tensors = {"about": torch.frombuffer(text, dtype=torch.uint8)}
        tensors |= {f"state.{name}": tensor for name, tensor in self.state.items()}
        tensors |= {f"best.{name}": tensor for name, tensor in self.best_weights.items()}
        return safetensors_parts(tensors)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.torch.load(content)
        about = json.loads(tensors["about"].numpy().tobytes())
        epochs = [Epoch.model_validate(epoch) for epoch in about["epochs"]]
        return cls(about["identity"], epochs, under("state.", tensors), under("best.", tensors))


def safetensors_parts(tensors: dict[str, Tensor], hashed: bool = False) -> list[NDArray]:
    """Return a safetensors file's bytes in pieces that share the memory of these CPU tensors.

    The library can only write to a path, or else copy everything into one `bytes`.
    """
    header, parts, offset = {}, [], 0
    # The widest types go first, so that every tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        kind = f"{'F' if tensor.is_floating_point() else 'I'}{8 * tensor.element_size()}"
        header[name] = {
            "dtype": _IRREGULAR_TYPES.get(tensor.dtype, kind),
            "shape": tensor.shape,
            "data_offsets": [offset, offset := offset + tensor.nbytes],
        }
        parts.append(tensor.contiguous().view(-1).view(torch.uint8).numpy())
    if hashed:  # for `is_whole`
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part.data)
        header["__metadata__"] = {"sha256": digest.hexdigest()}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *parts]


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
