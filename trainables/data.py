"""Tokenised rows, stored end to end with no padding, and batches of them."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from infotune.config import Reading, Target
from infotune.data.dataset import Split

# The tokenizer's own objects take far more memory than the arrays that we keep.
_CHARACTERS_PER_CALL, _CHARACTERS_FOR_A_ROW = 2**20, 100
SPAN_MARKERS = "span_markers"  # among a tokenizer's own settings, so that it is saved with them


@dataclass(frozen=True)
class Tokens:
    """Tokenised rows, end to end with no padding. `len` counts the rows."""

    ids: NDArray  # (tokens,)
    segments: NDArray  # (tokens,) BERT's token types: 1 in the second text of a pair
    lengths: NDArray  # (rows,)
    # For each row, its hidden states after the backbone's first `depth` layers, (length, width).
    states: NDArray | None = field(default=None, repr=False)
    depth: int = 0
    window: int = 0  # if given, a longer row is several windows of nearly equal length, end to end
    marked: NDArray | None = None  # (tokens,) those that were between a row's markers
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

    @cached_property
    def pooled(self) -> NDArray:
        """Which tokens `z` is taken from, (tokens,): a row's marked ones, or else all of it."""
        if self.marked is None:
            return np.ones(len(self.ids), bool)
        has_marks = np.bincount(self.rows, self.marked, len(self)) > 0
        return np.asarray(self.marked | ~has_marks[self.rows])

    @property
    def first_pooled(self) -> NDArray:
        """The place of each row's first such token, (rows,)."""
        if self.marked is None:
            return self.starts
        places = np.flatnonzero(self.pooled)
        return places[places.searchsorted(self.starts)]

    def take(self, rows: NDArray) -> "Tokens":
        lengths = self.lengths[rows]
        places = np.repeat(self.starts[rows], lengths) + places_in_row(lengths)
        states = None if self.states is None else self.states[rows]
        marked = None if self.marked is None else self.marked[places]
        own = self.ids[places], self.segments[places], lengths
        return Tokens(*own, states, self.depth, self.window, marked)

    def followed_by(self, other: "Tokens") -> "Tokens":
        names = ["ids", "segments", "lengths", "states", "marked"]
        names = [name for name in names if getattr(self, name) is not None]
        joined: Any = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names}
        return replace(self, **joined, window=max(self.window, other.window))

    def with_states(self, chunks: Iterable[NDArray | Tensor], depth: int) -> "Tokens":
        """Attach states, without copying them. Each chunk has some whole rows, end to end."""
        states, row = np.empty(len(self), object), 0
        lengths = self.lengths.tolist()
        for chunk in chunks:
            start = 0
            while start < len(chunk):
                states[row] = chunk[start : (start := start + lengths[row])]
                row += 1
        return replace(self, states=states, depth=depth)

    def windows(self) -> tuple["Tokens", NDArray]:
        """Return each window as a row of its own, and the row that each comes from."""
        if not self.window:
            return self, np.arange(len(self))
        counts = -(-self.lengths // self.window)
        rows, places = np.repeat(np.arange(len(self)), counts), places_in_row(counts)
        starts, stops = (n * self.lengths[rows] // counts[rows] for n in (places, places + 1))
        parts = Tokens(self.ids, self.segments, stops - starts, marked=self.marked)
        return parts if self.states is None else parts.with_states(self.states, self.depth), rows


@dataclass(frozen=True)
class Batch:
    """The rows of one training step, which an objective's `terms` receives."""

    tokens: Tokens
    labels: Tensor  # class ids, (rows,); numbers, (rows, targets); or 0 and 1, (rows, labels)


@dataclass(frozen=True)
class Examples:
    tokens: Tokens
    labels: NDArray
    groups: NDArray | None = None  # whose rows count as one piece of evidence
    folds: NDArray | None = None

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
        parts = replace(self.train, tokens=train), replace(self.validation, tokens=validation)
        return TrainingData(self.target, *parts)

    def for_fold(self, fold: int) -> "TrainingData":
        """Make that fold the validation split, and train on the others. No state is copied."""
        if not fold:
            return self
        both = [*vars(self.train).values()], [*vars(self.validation).values()]
        (first, second), *others = zip(*both, strict=True)
        tokens = first.followed_by(second)
        columns = [None if pair[0] is None else np.concatenate(pair) for pair in others]

        def part(rows: NDArray) -> Examples:
            taken: list[Any] = [None if each is None else each[rows] for each in columns]
            return Examples(tokens.take(rows), *taken)

        is_own = columns[-1] == fold
        return TrainingData(self.target, *map(part, map(np.flatnonzero, (~is_own, is_own))))


def label_tensor(labels: NDArray) -> Tensor:
    return torch.tensor(labels, dtype=torch.long if labels.ndim == 1 else torch.float32)


def to_device(values: NDArray | Tensor, device: torch.device) -> Tensor:
    """Copy values to the device, through pinned memory so that the host need not wait for a GPU."""
    tensor = torch.as_tensor(values)
    if device.type != "cuda":  # elsewhere a copy that is not waited for may read freed memory
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def joined_on(device: torch.device, states: NDArray) -> Tensor:
    """Lay some rows' states end to end on the device. The host copies each at most once."""
    if isinstance(states[0], Tensor):
        return torch.cat([*states])
    shape = sum(map(len, states)), states[0].shape[1]
    kind = getattr(torch, np.result_type(*{row.dtype for row in states}).name)
    joined = torch.empty(shape, dtype=kind, pin_memory=device.type == "cuda")
    np.concatenate([*states], out=joined.numpy())
    return to_device(joined, device)


def places_in_row(lengths: NDArray) -> NDArray:
    """Number the tokens of each row from 0, for rows laid end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class Cut(NamedTuple):
    """What cutting rows at a limit leaves out."""

    rows: int
    tokens: int


def tokenize(
    tokenizer: PreTrainedTokenizerBase,
    split: Split,
    max_tokens: int,
    keep_tail: bool = False,
    windows: int = 1,
) -> Tokens:
    return tokens_and_cut(tokenizer, split, Reading(max_tokens, keep_tail, windows))[0]


def whole_tokens(tokenizer: PreTrainedTokenizerBase, split: Split) -> Tokens:
    """These keep any markers, as tokens of their own."""
    return _tokenised(tokenizer, split, Reading(sys.maxsize), [])[0]


def marker_ids(tokenizer: Any) -> list[int]:
    """List the two tokens that enclose a row's marked span, if the tokenizer has such."""
    return list(tokenizer.convert_tokens_to_ids(tokenizer.init_kwargs.get(SPAN_MARKERS, [])))


def separator_of(tokenizer: PreTrainedTokenizerBase) -> int:
    """Find the token that ends a pair's first text."""
    row = tokenizer("a", "a", return_special_tokens_mask=True)
    special = row["special_tokens_mask"]
    return int(row["input_ids"][special.index(1, special.index(0))])


def tokens_and_cut(
    tokenizer: PreTrainedTokenizerBase, split: Split, reading: Reading
) -> tuple[Tokens, Cut]:
    """Tokenise whole rows and cut them here, since a tokenizer keeps a limit as shared state."""
    return _tokenised(tokenizer, split, reading, marker_ids(tokenizer))


def _tokenised(
    tokenizer: PreTrainedTokenizerBase, split: Split, reading: Reading, markers: list[int]
) -> tuple[Tokens, Cut]:
    if not split:
        return Tokens(np.zeros(0, np.int32), np.zeros(0, np.int8), np.zeros(0, int)), Cut(0, 0)
    ids, segments, lengths, marked, lost = [], [], [], [], list[int]()
    sizes = np.array([[*map(len, texts)] for texts in filter(None, (split.texts, split.pairs))])
    calls = np.cumsum(sizes.sum(axis=0) + _CHARACTERS_FOR_A_ROW) // _CHARACTERS_PER_CALL
    options: Any = {"return_attention_mask": False, "return_special_tokens_mask": True}
    template = tokenizer("a", **options)["special_tokens_mask"]
    before, after = template.index(0), template[::-1].index(0)
    room = reading.max_tokens - before - after
    for rows in np.split(np.arange(len(split)), np.flatnonzero(np.diff(calls)) + 1):
        part = split.take(rows)
        encoded = tokenizer(part.texts, part.pairs, verbose=False, **options)
        marks = _take_out_markers(encoded, markers) if markers else None
        lengths.append(counts := np.array([len(row) for row in encoded["input_ids"]]))
        places = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
        for row in np.flatnonzero(counts > reading.max_tokens):
            special = np.array(encoded["special_tokens_mask"][row])
            limit = before + reading.windows * room + after
            kept = places[row][_kept(special, limit, reading.keep_tail, marks and marks[row])]
            lost.append(int(counts[row]) - len(kept))
            places[row] = _in_windows(kept, before, after, room)
            counts[row] = len(places[row])
        chosen = np.concatenate(places)
        ids.append(np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32)[chosen])
        marked += [np.concatenate(marks)[chosen]] if marks else []
        types = encoded.get("token_type_ids")
        types = np.fromiter(chain.from_iterable(types), np.int8)[chosen] if types else 0 * chosen
        segments.append(types.astype(np.int8))
    window = reading.max_tokens if reading.windows > 1 and lost else 0
    tokens = Tokens(np.hstack(ids), np.hstack(segments), np.hstack(lengths), window=window)
    tokens = replace(tokens, marked=np.hstack(marked)) if marked else tokens
    return tokens, Cut(int(np.count_nonzero(lost)), sum(lost))


def _take_out_markers(encoded: Any, markers: list[int]) -> list[NDArray]:
    """Frozen layers read a text better without them. Returns which tokens lay between them."""
    marks = []
    for row, special in enumerate(encoded["special_tokens_mask"]):
        stays = ~np.isin(encoded["input_ids"][row], markers) | np.array(special, bool)
        marks.append(np.cumsum(~stays)[stays] % 2 == 1)
        for column in encoded.values():
            column[row] = [*compress(column[row], stays)]
    return marks


def _in_windows(row: NDArray, before: int, after: int, room: int) -> NDArray:
    """Share a row out evenly over the fewest windows, each within the row's special tokens."""
    first, body, last = np.split(row, [before, len(row) - after])
    count = -(-len(body) // room)
    parts = np.split(body, np.arange(1, count) * len(body) // count)
    return np.concatenate([each for part in parts for each in (first, part, last)])


def _kept(special: NDArray, limit: int, keep_tail: bool, marks: Any = None) -> NDArray:
    """Mark the tokens that one row keeps. Of a pair, the longer text loses first.

    With `keep_tail`, a text keeps a quarter of its start, and then its end (Sun et al., 2019).
    One that has `marks` keeps the stretch around the first of them.
    """
    kept = np.ones(len(special), bool)
    starts, stops = np.flatnonzero(np.diff(special, prepend=1, append=1)).reshape(-1, 2).T
    room, sizes = max(0, min(limit, len(special)) - special.sum()), stops - starts
    half = (room + (sizes[0] > sizes[-1])) // 2
    first = room if len(sizes) == 1 else min(sizes[0], max(room - sizes[1], half))
    for start, stop, count in zip(starts, stops, (first, room - first), strict=False):
        skipped, head = 0, count // 4 if keep_tail else count
        if marks is not None and marks[start:stop].any():
            skipped = np.clip(marks[start:stop].argmax() - count // 2, 0, stop - start - count)
            head = count
        kept[start : start + skipped] = kept[start + skipped + head : stop - count + head] = False
    return kept
