"""A task's rows in memory."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.scoring.kinds import kind_of

SPLITS = ("train", "validation", "test")
NO_FOLD = -1  # of a row that is never held out


@dataclass(frozen=True)
class Split:
    texts: list[str]
    pairs: list[str] | None
    labels: NDArray  # in the form of the task's kind
    rows: NDArray  # each row's place in the whole split, or among the rows of all folds
    groups: NDArray | None = None  # a number for each row's --group, or else for its text
    ids: list[str] | None = None  # with --id
    keys: list[str] | None = None  # from `text_keys`, if cutting the splits has needed them
    folds: NDArray | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: NDArray) -> "Split":
        rows = np.asarray(rows, int).tolist()  # a list takes Python's own numbers quicker

        def taken(column: Any) -> Any:
            return [column[row] for row in rows] if isinstance(column, list) else column[rows]

        return replace(self, **{n: taken(c) for n, c in vars(self).items() if c is not None})

    def followed_by(self, other: "Split") -> "Split":
        """It has the columns that both have."""

        def joined(ours: Any, theirs: Any) -> Any:
            if ours is None or theirs is None:
                return None
            return ours + theirs if isinstance(ours, list) else np.concatenate([ours, theirs])

        return Split(*map(joined, vars(self).values(), vars(other).values()))

    def where(self, is_wanted: Any) -> "Split":
        return self.take(np.flatnonzero(is_wanted))

    def places_of(self, rows: NDArray) -> NDArray:
        """Find rows by their numbers."""
        order = np.argsort(self.rows)
        return order[np.searchsorted(self.rows, rows, sorter=order)]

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
    pools_span: bool = False  # `z` is taken from the words between them
    custom: bool = False  # the user's data, which a study keeps a copy of
    columns: tuple[str, ...] = ("text",)  # the names of the text and of any second text
    joining: Joining | None = None  # if those are built from other columns
    id_column: str | None = None
    group_column: str | None = None
    source: dict[str, Any] | None = None  # of the user's data, as in a task file
    label_columns: tuple[str, ...] = ()  # of the user's data
    notes: tuple[str, ...] = ()  # what was passed over, merged or warned about
    giveaways: tuple[str, ...] = ()  # a sentence for each column that gives the label away
    folds: int = 1  # With several, validation is the first, and the test split may be empty.

    @cached_property
    def pool(self) -> Split:
        """Train and then validation, with each row's fold. A single split holds only one out."""
        train, validation = self.splits["train"], self.splits["validation"]
        if self.folds == 1:
            train = replace(train, folds=np.full(len(train), NO_FOLD))
            validation = replace(validation, folds=np.zeros(len(validation), int))
        return train.followed_by(validation)

    @property
    def trained_on(self) -> Split:
        return self.pool if self.folds > 1 else self.splits["train"]

    @cached_property
    def held_out(self) -> Split:
        """The rows that choose the ensemble: those of all folds, or the validation split."""
        if self.folds == 1:
            return self.splits["validation"]
        return self.pool.where(self.pool.folds != NO_FOLD)

    @property
    def has_test(self) -> bool:
        return bool(self.splits["test"])

    @property
    def scored(self) -> Split:
        """The rows that the report's scores are of."""
        return self.splits["test"] if self.has_test else self.held_out

    def records(
        self, numbered: bool = False, splits: Sequence[str] = SPLITS
    ) -> Iterator[dict[str, Any]]:
        """Every row, with its class's name, its labels' names or its numbers."""
        for name in splits:
            split = self.splits[name]
            for row, label in enumerate(kind_of(self.target).values(split.labels)):
                pair = None if split.pairs is None else split.pairs[row]
                record = {"split": name, "text": split.texts[row], "text_pair": pair}
                place = {"row": int(split.rows[row])} if numbered else {}
                group = {} if split.groups is None else {"group": int(split.groups[row])}
                own_id = {"id": split.ids[row]} if split.ids else {}
                fold = {} if split.folds is None else {"fold": int(split.folds[row])}
                yield record | {"label": label} | own_id | group | fold | place

    def sample(self, limit: int | Mapping[str, int]) -> "Dataset":
        """At most `limit` rows of each split: always the same ones, in their own order."""
        splits = {}
        for name, split in self.splits.items():
            most = limit if isinstance(limit, int) else limit.get(name)
            splits[name] = split.take(
                np.sort(np.random.default_rng(0).permutation(len(split))[:most])
            )
        return replace(self, splits=splits)

    def fingerprint(self) -> str:
        """SHA-256 of the label names and of every row."""
        digest = hashlib.sha256(json.dumps(self.target.names).encode())
        for split in filter(None, map(self.splits.get, SPLITS)):
            labels = np.argwhere(split.labels) if split.labels.dtype == bool else split.labels
            digest.update(json.dumps([split.texts, split.pairs, labels.tolist()]).encode())
        return digest.hexdigest()
