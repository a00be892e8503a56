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
from infotune.study.files import as_typed

MAX_CLASSES = 10_000
# Whole numbers with no more distinct values than this are taken for ratings or class ids.
_MOST_RATINGS = 20

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
# With both marks, it is plain which is for thousands.
_GROUPED = re.compile(r"[+-]?\d{1,3}((,\d{3})+\.|(\.\d{3})+,)\d+", re.ASCII)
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
    """Normalise a label, so that its case, its spacing, a full stop and `1.0` for `1` are alike."""
    key = plain(unicodedata.normalize("NFKC", _whole(as_typed(cell))))
    return key.removesuffix(".") if key[-2:-1].isalpha() else key


def _whole(cell: str) -> str:
    return re.sub(r"^([+-]?\d+)(\.0+|,00?)$", r"\1", cell)


def _ungrouped(cell: str) -> str:
    return cell.replace(found[1][0], "") if (found := _GROUPED.fullmatch(cell)) else cell


def as_number(cell: str) -> float | None:
    cell = _ungrouped(cell)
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
    if words := [cell for cell in counts if as_number(cell) is None]:
        are_many = len(counts) > _MOST_RATINGS
        has_letters = any(character.isalpha() for word in words for character in word)
        if sum(counts[w] for w in words) < 0.1 * len(column.cells) or (
            are_many and not has_letters
        ):
            cure = "Write all numbers like 1234.5, or pass --kind classification."
            raise column.refuse(words[0], f"is not a number, as most labels are. {cure}")
        if are_many and len(counts) > len(column.cells) / 2:
            cure = "Name another --label, or pass --kind classification."
            raise column.refuse(words[0], f"is one of {len(counts):,} different labels. {cure}")
        return "classification"
    if _are_quantities(column):
        return "regression"
    if (count := len(set(map(as_number, counts)))) > _MOST_RATINGS:
        cure = "Pass --kind classification or --kind regression."
        problem = f"is one of {count:,} whole numbers, which may be codes or quantities."
        raise column.refuse(column.cells[0], f"{problem} {cure}")
    return "classification"


def kind_of_several(columns: Sequence[LabelColumn]) -> Kind:
    """Several columns that are not of 0 and 1 can only be numbers to predict."""
    one = "A model predicts one column of classes, so give --label only one."
    for column in columns:
        if as_number(cell := Counter(column.cells).most_common(1)[0][0]) is None:
            raise column.refuse(cell, f"is not a number. {one}")
    values = [{as_number(cell) for cell in set(column.cells)} for column in columns]
    are_wide = (len(each) > _MOST_RATINGS and not each & {0, 1} for each in values)  # unlike ids
    if not (any(are_wide) or any(map(_are_quantities, columns))):
        problem = "may be a code or a quantity. For quantities, pass --kind regression."
        raise columns[0].refuse(columns[0].cells[0], f"{problem} {one}")
    return "regression"


def _are_quantities(column: LabelColumn) -> bool:
    """Fractions are, and so are numbers that repeat too seldom for classes."""
    values = {number for cell in set(column.cells) if (number := as_number(cell)) is not None}
    are_distinct = len(values) > max(_MOST_RATINGS, len(column.cells) / 2)
    return are_distinct or not all(value.is_integer() for value in values)


def read_numbers(column: LabelColumn) -> NDArray:
    numbers = {}
    for cell in dict.fromkeys(column.cells):
        if (number := as_number(cell)) is None:
            raise column.refuse(cell, "is not a number. Write it like 1234.5.")
        numbers[cell] = number
    commas, dots = ([cell for cell in numbers if mark in _ungrouped(cell)] for mark in ",.")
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
