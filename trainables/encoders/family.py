"""What the padding-free encoder needs to know of an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

from infotune.trainables.data import Tokens, places_in_row
from infotune.trainables.encoders.attention import PackedAttention


@dataclass(frozen=True)
class Layout:
    ids: Tensor  # (tokens,), as are the next two
    segments: Tensor
    positions: Tensor
    starts: Tensor  # (rows,) each row's first token, or its first marked one
    rows: Tensor | None  # for mean pooling: the row of each token that counts
    pooled: Tensor | None  # those tokens, unless all count
    attention: PackedAttention
    states: Tensor | None  # (tokens, width), after the first `depth` layers
    depth: int


class Layer(Protocol):
    """One of the stock model's layers, for one pass. `hidden` is (tokens, width)."""

    def every_token(self, hidden: Tensor, layout: Layout) -> Tensor: ...

    def first_tokens(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Compute the layer's output for each row's first token alone, (rows, width)."""


class Family(ABC):
    def __init__(self, model: Any) -> None:
        self.model = model

    def is_supported(self) -> bool:
        return True

    def positions(self, tokens: Tokens) -> NDArray:
        return places_in_row(tokens.lengths)

    @abstractmethod
    def embed(self, layout: Layout) -> Tensor: ...

    @abstractmethod
    def layers(self, layout: Layout) -> Sequence[Layer]: ...

    def finish(self, hidden: Tensor) -> Tensor:
        """Apply whatever follows the last layer."""
        return hidden
