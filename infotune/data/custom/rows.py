"""The rows of several tables end to end, and which of them have a label."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from infotune.config import Kind
from infotune.data.custom.label_lists import separator_in
from infotune.data.custom.labels import LabelColumn, as_number, label_key, missing_values
from infotune.data.custom.sources import Tables
from infotune.data.dataset import SPLITS
from infotune.errors import UsageError
from infotune.messages import counted, user_log

_FEWEST_ROWS, _BY_CHANCE = 30, 0.02  # the share of rows whose label no other has


class Rows:
    """`kept` are the rows that have not been skipped, and `splits` their places in `SPLITS`."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._starts = [0, *accumulate(len(table) for _, table in tables)]
        self.kept = np.arange(self._starts[-1])
        self.splits = np.repeat([SPLITS.index(name) for name, _ in tables], np.diff(self._starts))

    def column(self, name: str) -> list[str]:
        return self.kept_of([cell for _, table in self.tables for cell in table.columns[name]])

    def kept_of(self, cells: list[str]) -> list[str]:
        return cells if len(cells) == len(self.kept) else [cells[row] for row in self.kept.tolist()]

    def filled(self, name: str) -> list[str]:
        if "" in (cells := self.column(name)):
            raise self.error(cells.index(""), f"the column '{name}' is empty. Fill it in.")
        return cells

    def labels(self, name: str) -> LabelColumn:
        return LabelColumn(name, self.column(name), self.error)

    def skip(self, unwanted: NDArray) -> None:
        self.kept, self.splits = self.kept[~unwanted], self.splits[~unwanted]

    def of(self, split: str) -> NDArray:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def table_numbers(self) -> NDArray:
        return np.searchsorted(self._starts, self.kept, "right") - 1

    def error(self, row: int, message: str) -> UsageError:
        index = bisect_right(self._starts, self.kept[row]) - 1
        table = self.tables[index][1]
        return table.error(table.places[self.kept[row] - self._starts[index]], message)

    def separator(self, names: Sequence[str], kind: Kind | None) -> str | None:
        """Find what joins several labels in a cell, if anything does."""
        if len(names) > 1 or self.tables[0][1].class_names.get(names[0]):
            return None
        return separator_in(self.labels(names[0]), kind)

    def refuse_second_header(self, name: str) -> None:
        """Survey tools write one. It shows as a label that only a sheet's first row has."""
        cells, sheets = self.column(name), zip(self._starts, self.tables, strict=False)
        firsts = [row for row, (_, t) in sheets if t.is_sheet and len(t) >= _FEWEST_ROWS]
        counts = Counter(cells)
        counts.subtract(cells[row] for row in firsts)
        if [*counts.values()].count(1) > _BY_CHANCE * len(cells):
            return
        others = {label_key(cell) for cell in (*+counts, *missing_values(cells))}
        for row in firsts:
            if cells[row][:1].isalpha() and label_key(cells[row]) not in others:
                raise self.error(
                    row,
                    f"no other row has the label '{cells[row][:40]}', so this looks like a second "
                    "header. Delete it, or pass --kind if it is a row.",
                )

    def require_label(
        self, name: str, skip: bool, empty_is_none: bool, also_missing: Collection[str] = ()
    ) -> None:
        """Refuse or `skip` the rows without one. Of several labels, an empty cell may say none."""
        cells = self.column(name)
        missing = missing_values(cells).union(also_missing)
        if empty_is_none and not skip and any(cells):
            missing.discard("")
            if count := cells.count(""):
                user_log.info(f"an empty '{name}' means no labels, in {counted(count, 'row')}.")
        unlabelled = np.array([cell in missing for cell in cells], dtype=bool)
        for split in SPLITS[1:]:
            found = {cells[row] for row in self.of(split)}
            # The Hub marks a split whose labels are secret with -1.
            if found and all(not c or c in missing or as_number(c) == -1 for c in found):
                unlabelled[self.of(split)] = True
                if not skip:
                    raise self.error(
                        self.of(split)[0],
                        f"the {split} split is unlabelled: every '{name}' is -1 or empty. "
                        "Pass --skip-unlabelled to cut a new one out of train.",
                    )
        if unlabelled.all() or (unlabelled.any() and not skip):
            first = int(unlabelled.argmax())
            state = f"is '{cells[first]}'" if cells[first] else "is empty"
            cure = (
                "Name another --label"
                if unlabelled.all()
                else "Fill it in, or pass --skip-unlabelled"
            )
            raise self.error(first, f"the column '{name}' {state}. {cure}.")
        if unlabelled.any():
            user_log.info(f"skipped {counted(unlabelled.sum(), 'row')} with no '{name}'.")
            self.skip(unlabelled)
