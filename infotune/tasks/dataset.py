"""A task's rows in memory."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    texts: list[str]
    pairs: list[str] | None
    labels: NDArray  # class ids, (rows,); or numbers, (rows, targets)
    rows: NDArray  # each row's place in the whole split

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: NDArray) -> "Split":
        pairs = None if self.pairs is None else [self.pairs[row] for row in rows]
        return Split([self.texts[row] for row in rows], pairs, self.labels[rows], self.rows[rows])

    def renumbered(self) -> "Split":
        return replace(self, rows=np.arange(len(self)))

    def inputs(self) -> list[str] | list[tuple[str, str]]:
        """What the model is shown of each row."""
        return self.texts if self.pairs is None else list(zip(self.texts, self.pairs, strict=True))


@dataclass(frozen=True)
class Dataset:
    name: str
    target: Target
    splits: Mapping[str, Split]
    credit: str = ""  # who made the data, and its licence
    markers: tuple[str, ...] = ()  # special tokens in the texts, which the backbone must gain
    custom: bool = False  # the user's data, which a study keeps a copy of
    columns: tuple[str, ...] = ("text",)  # the names of the text and of any second text
    source: dict[str, Any] | None = None  # of the user's data, as in a task file
    label_columns: tuple[str, ...] = ()  # of the user's data

    def records(
        self, numbered: bool = False, splits: Sequence[str] = SPLITS
    ) -> Iterator[dict[str, Any]]:
        """Every row, with its class's name or its numbers."""
        for name in splits:
            split = self.splits[name]
            for row, label in enumerate(split.labels.tolist()):
                if self.target.kind == "classification":
                    label = self.target.names[label]
                elif len(label) == 1:
                    label = label[0]
                pair = None if split.pairs is None else split.pairs[row]
                record = {"split": name, "text": split.texts[row], "text_pair": pair}
                place = {"row": int(split.rows[row])} if numbered else {}
                yield record | {"label": label} | place

    def sample(self, limit: int) -> "Dataset":
        """At most `limit` rows of each split: always the same ones, in their own order."""
        splits = {}
        for name, split in self.splits.items():
            rows = np.random.default_rng(0).permutation(len(split))[:limit]
            splits[name] = split.take(np.sort(rows))
        return replace(self, splits=splits)

    def fingerprint(self) -> str:
        """SHA-256 of the label names and of every row."""
        digest = hashlib.sha256(json.dumps(self.target.names).encode())
        for split in (self.splits[name] for name in SPLITS if name in self.splits):
            digest.update(json.dumps([split.texts, split.pairs, split.labels.tolist()]).encode())
        return digest.hexdigest()
