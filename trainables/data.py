"""Tokenised rows, stored end to end with no padding, and batches of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from infotune.config import Target
from infotune.data.dataset import Split

# The tokenizer's own objects take far more memory than the arrays that we keep.
_ROWS_PER_CALL, _LONG_ROWS_PER_CALL = 4096, 256


@dataclass(frozen=True)
class Tokens:
    """Tokenised rows, end to end with no padding. `len` counts the rows."""

    ids: NDArray  # (tokens,)
    segments: NDArray  # (tokens,) BERT's token types: 1 in the second text of a pair
    lengths: NDArray  # (rows,)
    # For each row, its hidden states after the backbone's first `depth` layers, (length, width).
    states: NDArray | None = field(default=None, repr=False)
    depth: int = 0
    # What encoders have worked out for these rows, for a second pass or ahead of the first.
    layouts: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> NDArray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def rows(self) -> NDArray:
        """Each token's row, (tokens,)."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: NDArray) -> "Tokens":
        lengths = self.lengths[rows]
        places = np.repeat(self.starts[rows], lengths) + places_in_row(lengths)
        states = None if self.states is None else self.states[rows]
        return Tokens(self.ids[places], self.segments[places], lengths, states, self.depth)

    def with_states(self, chunks: Sequence[NDArray], depth: int) -> "Tokens":
        """Attach states, without copying them. Each chunk has some whole rows, end to end."""
        states, row = np.empty(len(self), object), 0
        lengths = self.lengths.tolist()
        for chunk in chunks:
            start = 0
            while start < len(chunk):
                states[row] = chunk[start : (start := start + lengths[row])]
                row += 1
        return Tokens(self.ids, self.segments, self.lengths, states, depth)


@dataclass(frozen=True)
class Batch:
    """The rows of one training step, which an objective's `terms` receives."""

    tokens: Tokens
    labels: Tensor  # class ids, (rows,); numbers, (rows, targets); or 0 and 1, (rows, labels)


@dataclass(frozen=True)
class Examples:
    tokens: Tokens
    labels: NDArray

    def batch(self, rows: NDArray, device: torch.device) -> Batch:
        return Batch(self.tokens.take(rows), to_device(label_tensor(self.labels[rows]), device))

    def shuffled(self, size: int, seed: int, device: torch.device) -> Iterator[Batch]:
        """Yield every row once, in random batches. Grouping by length would bias the losses."""
        order = np.random.default_rng(seed).permutation(len(self.tokens))
        for start in range(0, len(order), size):
            yield self.batch(order[start : start + size], device)


@dataclass(frozen=True)
class TrainingData:
    """All that training may see of a task. It has no place for the test split."""

    target: Target
    train: Examples
    validation: Examples

    def with_tokens(self, train: Tokens, validation: Tokens) -> "TrainingData":
        parts = Examples(train, self.train.labels), Examples(validation, self.validation.labels)
        return TrainingData(self.target, *parts)


def label_tensor(labels: NDArray) -> Tensor:
    return torch.tensor(labels, dtype=torch.long if labels.ndim == 1 else torch.float32)


def to_device(values: NDArray | Tensor, device: torch.device) -> Tensor:
    """Copy values to the device, through pinned memory so that the host need not wait for a GPU."""
    tensor = torch.as_tensor(values)
    if device.type != "cuda":  # elsewhere a copy that is not waited for may read freed memory
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def places_in_row(lengths: NDArray) -> NDArray:
    """Number the tokens of each row from 0, for rows laid end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def tokenize(
    tokenizer: PreTrainedTokenizerBase, split: Split, max_tokens: int, keep_tail: bool = False
) -> Tokens:
    ids, segments, lengths = [], [], []
    for start in range(0, len(split), _ROWS_PER_CALL):
        part = split.take(np.arange(start, min(start + _ROWS_PER_CALL, len(split))))
        encoded = _encode(tokenizer, part, max_tokens)
        if keep_tail:
            _put_in_tails(tokenizer, part, max_tokens, encoded["input_ids"])
        lengths.append(np.array([len(row) for row in encoded["input_ids"]]))
        ids.append(np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32))
        if "token_type_ids" in encoded:
            segments.append(np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8))
        else:
            segments.append(np.zeros(len(ids[-1]), np.int8))
    return Tokens(np.concatenate(ids), np.concatenate(segments), np.concatenate(lengths))


def _encode(tokenizer: PreTrainedTokenizerBase, split: Split, limit: int, **options: Any) -> Any:
    options |= {"truncation": True, "max_length": limit, "return_attention_mask": False}
    return tokenizer(split.texts, split.pairs, **options)


def _put_in_tails(
    tokenizer: PreTrainedTokenizerBase, split: Split, limit: int, heads: list[list[int]]
) -> None:
    """Let each cut text keep a quarter of its start, and then its end (Sun et al., 2019)."""
    if not (full := [row for row, ids in enumerate(heads) if len(ids) == limit]):
        return
    side, tokenizer.truncation_side = tokenizer.truncation_side, "left"
    try:
        tails = _encode(
            tokenizer, split.take(np.array(full)), limit, return_special_tokens_mask=True
        )
    finally:
        tokenizer.truncation_side = side
    for row, tail, special in zip(
        full, tails["input_ids"], tails["special_tokens_mask"], strict=True
    ):
        for _, run in groupby(range(limit), special.__getitem__):  # each text of a pair is a run
            places = list(run)
            for place in places[len(places) // 4 :]:
                heads[row][place] = tail[place]


class Cut(NamedTuple):
    """What cutting rows at a limit leaves out."""

    rows: int
    tokens: int


def count_cut(tokenizer: PreTrainedTokenizerBase, split: Split, tokens: Tokens, limit: int) -> Cut:
    """Count the rows that were truncated at `limit` tokens, and the tokens that they lost."""
    full, lost = np.flatnonzero(tokens.lengths == limit), []
    for start in range(0, len(full), _LONG_ROWS_PER_CALL):
        whole = tokenize(tokenizer, split.take(full[start : start + _LONG_ROWS_PER_CALL]), 2**30)
        lost += (whole.lengths - limit).tolist()
    return Cut(int(np.count_nonzero(lost)), sum(lost))
