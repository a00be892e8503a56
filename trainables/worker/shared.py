"""Rows with their frozen layers' states, in the form in which workers compute and get them."""

from dataclasses import dataclass

import torch
from numpy.typing import NDArray

from infotune.trainables.data import Tokens, TrainingData
from infotune.trainables.training.states import frozen_states
from infotune.trainables.worker.job import Shared


def states_on_a_worker(
    model: Shared, tokens: Tokens, depth: int, device: str, precision: str, exact: bool
) -> NDArray:
    return frozen_states(model.get(), tokens, depth, torch.device(device), precision, exact)


@dataclass(frozen=True)
class SharedTokens:
    """The states stay where they are shared, so that all the workers of a node read one copy."""

    tokens: Shared
    chunks: tuple[Shared, ...] = ()
    depth: int = 0

    def get(self) -> Tokens:
        tokens: Tokens = self.tokens.get()
        chunks = [chunk.get() for chunk in self.chunks]
        return tokens.with_states(chunks, self.depth) if chunks else tokens


@dataclass(frozen=True)
class SharedData:
    data: Shared
    train: SharedTokens
    validation: SharedTokens

    def get(self) -> TrainingData:
        data: TrainingData = self.data.get()
        return data.with_tokens(self.train.get(), self.validation.get())
