"""From label cells to classes or numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from infotune.config import Kind, Value
from infotune.data.custom.table import plain
from infotune.errors import UsageError
from infotune.messages import user_log

MAX_CLASSES = 10_000
# Whole numbers with no more distinct values than this are taken for ratings or class ids.
_MOST_RATINGS = 20
_UNUSED_IDS = 0.1  # the share of class ids that may have no row

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{0,14}[1-9])?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none"}
_SPREADSHEET_ERRORS = {
    "#n/a",
    "#ref!",
    "#name?",
    "#value!",
    "#div/0!",
    "#num!",
    "#null!",
    "#spill!",
}


@dataclass(frozen=True)
class LabelColumn:
    name: str
    cells: list[str]
    error: Callable[[int, str], UsageError]  # names the file and line of a cell

    def refuse(self, cell: str, problem: str) -> UsageError:
        return self.error(self.cells.index(cell), f"'{cell[:40]}' in '{self.name}' {problem}")


def label_key(cell: str) -> str:
    """Normalise a label, so that its case, its spacing and `1` against `1.0` do not matter."""
    return plain(unicodedata.normalize("NFKC", _whole(cell)))


def _whole(cell: str) -> str:
    return re.sub(r"^([+-]?\d+)(\.0+|,00?)$", r"\1", cell)


def as_number(cell: str) -> float | None:
    if _NUMBER.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
        return number
    return None


def missing_values(cells: Sequence[str]) -> set[str]:
    """Find the cells that stand for no label. Among words, `None` may well be a class."""
    distinct = set(cells)
    missing = {cell for cell in distinct if plain(cell) in _NO_VALUE}
    numeric = all(as_number(cell) is not None for cell in distinct - missing - {""})
    return {"", "#N/A"} | (missing if numeric else set())


def infer_kind(column: LabelColumn) -> Kind:
    counts = Counter(column.cells)
    numbers = {cell: as_number(cell) for cell in counts}
    words = [cell for cell, number in numbers.items() if number is None]
    if words:
        if sum(counts[word] for word in words) < 0.1 * len(column.cells):
            cure = "Fix it, or pass --kind classification."
            raise column.refuse(words[0], f"is not a number, as most labels are. {cure}")
        if len(counts) > max(_MOST_RATINGS, len(column.cells) / 2):
            cure = "Name another --label, or pass --kind classification."
            raise column.refuse(words[0], f"is one of {len(counts):,} different labels. {cure}")
        return "classification"
    values = sorted({number for number in numbers.values() if number is not None})
    if not all(value.is_integer() for value in values):
        return "regression"
    if len(values) <= _MOST_RATINGS:
        return "classification"
    unused = int(values[-1] - values[0]) + 1 - len(values)
    dense = values[0] in (0, 1) and unused <= _UNUSED_IDS * len(values)
    if len(column.cells) < 5 * len(values):
        return "regression"
    if not dense:
        cure = "Pass --kind classification or --kind regression."
        problem = f"is one of {len(values):,} whole numbers, which may be codes or quantities."
        raise column.refuse(column.cells[0], f"{problem} {cure}")
    user_log.warning(
        f"the whole numbers from {values[0]:g} to {values[-1]:g} in '{column.name}' are taken for "
        "class ids. If they are quantities, pass --kind regression."
    )
    return "classification"


def read_numbers(column: LabelColumn) -> NDArray:
    numbers = {}
    for cell in dict.fromkeys(column.cells):
        if (number := as_number(cell)) is None:
            raise column.refuse(cell, "is not a number. Write it like 1234.5.")
        numbers[cell] = number
    commas, dots = ([cell for cell in numbers if mark in cell] for mark in ",.")
    marked = commas or dots
    # 1.250 is plainly a decimal, unless it stands among whole numbers such as 980.
    doubtful = commas or max(numbers.values()) > 10 * max(map(numbers.__getitem__, dots), default=0)
    if (commas and dots) or (marked and doubtful and all(map(_THOUSANDS.fullmatch, marked))):
        cure = "Write all numbers like 1234.5."
        raise column.refuse(marked[0], f"may have a mark for thousands or for decimals. {cure}")
    if commas:
        user_log.info(f"the commas in '{column.name}' are read as decimal marks.")
    if len(set(numbers.values())) < 2:
        raise column.refuse(column.cells[0], "is its only value. Name a --label that varies.")
    values = np.array([numbers[cell] for cell in column.cells])
    others, last = values[:-1], values[-1]
    if abs(last) > 2 * np.abs(others).max() and np.isclose(last, others.sum(), rtol=1e-3):
        raise column.refuse(column.cells[-1], "is the sum of the other rows. Delete this total.")
    return values


def read_classes(column: LabelColumn, declared: Sequence[str]) -> tuple[tuple[str, ...], NDArray]:
    """Return the classes' names, in their `declared` order if any, and each cell's class id."""
    spellings: dict[str, list[str]] = {}
    for cell, _ in Counter(column.cells).most_common():
        spellings.setdefault(key := label_key(cell), []).append(cell)
        if key in _SPREADSHEET_ERRORS:
            raise column.refuse(cell, "is a spreadsheet's error, and no class. Correct it.")
        if len(spellings) > MAX_CLASSES:
            cure = "Name another --label, or pass --kind regression."
            raise column.refuse(cell, f"is over the limit of {MAX_CLASSES:,} classes. {cure}")
    if len(spellings) < 2:
        raise column.refuse(column.cells[0], "is the only class. Give at least two.")
    order = {label_key(name): place for place, name in enumerate(declared)}

    def rank(key: str) -> tuple[int, float, str]:
        number = as_number(key)
        return order.get(key, len(order)), math.inf if number is None else number, key

    groups = [spellings[key] for key in sorted(spellings, key=rank)]
    names = tuple(" ".join(_whole(group[0]).split()) for group in groups)
    for name, group in zip(names, groups, strict=True):
        if len(group) > 1:
            user_log.info(f"the labels {', '.join(map(repr, group))} are merged as '{name}'.")
        if plain(name) in _NO_VALUE:
            user_log.info(f"'{name}' is taken as a class, not as a missing label.")
    ids = {cell: index for index, group in enumerate(groups) for cell in group}
    return names, np.array([ids[cell] for cell in column.cells])


def typed_classes(names: Sequence[str]) -> tuple[Value, ...]:
    """Give the classes as numbers or as truth values, if that keeps each as it is written."""
    if {name.lower() for name in names} <= {"true", "false"}:
        return tuple(name.lower() == "true" for name in names)
    if all(_PLAIN_NUMBER.fullmatch(name) for name in names):
        values = tuple(map(float if any("." in name for name in names) else int, names))
        return values if len(set(values)) == len(names) else ()
    return ()
