"""From cells with several labels, or columns of 0 and 1, to each row's list of labels."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Kind
from infotune.data.custom.labels import LabelColumn, as_number, label_key, read_classes
from infotune.errors import UsageError
from infotune.messages import user_log

MAX_LABELS = 1000
_SEPARATORS = ",;|"
_RARE_SEPARATORS = "+/& "  # which the names of classes often hold
_COMMON = 0.02  # the share of rows with several labels that is no slip of the hand
_SWITCHES = {
    **dict.fromkeys(["1", "true", "yes"], True),
    **dict.fromkeys(["0", "false", "no"], False),
}
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d*)?|True|False"""
# As Python and NumPy print a list, a tuple or a set. NumPy leaves out the commas.
_PRINTED = re.compile(rf"[\[({{]\s*(?:(?:{_ITEM})(?:\s*,\s*|\s+|(?=[\])}}])))*+[\])}}]")

Lists = list[list[str]]


def as_list(cell: str) -> list[Any]:
    return value if isinstance(value := _parsed(cell), list) else _split(cell, ",")


def may_be_unfinished(cells: Sequence[str]) -> bool:
    """Tell whether `[]` may mark rows that nobody has labelled yet, as doccano writes them.

    So it is if they end the file, or if the other rows have one class each.
    """
    if "[]" not in cells:
        return False
    ends_the_file = cells.count("[]") == len(cells) - cells.index("[]")
    return ends_the_file or all(len(as_list(cell)) < 2 for cell in set(cells) if cell)


def lists_in(
    columns: Sequence[LabelColumn], kind: Kind | None, separator: str | None
) -> Lists | None:
    """Give each row's labels. Returns None if the cells are plain classes or numbers."""
    if kind == "regression":
        if separator:
            raise UsageError("--label-separator is for several labels. Leave out --kind.")
        return None
    if len(columns) > 1:
        lists = _from_switches(columns, required=kind is not None)
    else:
        lists = _from_cells(columns[0], kind, separator)
    for row, names in enumerate(lists or [] if kind == "classification" else []):
        if len(names) != 1:
            raise columns[0].error(row, f"this row has {len(names)} labels, and not one class.")
    return lists


def _from_cells(column: LabelColumn, kind: Kind | None, separator: str | None) -> Lists | None:
    distinct = [cell for cell in dict.fromkeys(column.cells) if cell]
    parsed = {cell: _parsed(cell) for cell in distinct}
    if collections := {cell: value for cell, value in parsed.items() if value is not None}:
        by_cell = {cell: _split(cell, separator) if separator else [cell] for cell in distinct}
        by_cell |= _from_collections(column, collections, kind)
    elif separator:
        by_cell = {cell: _split(cell, separator) for cell in distinct}
    elif kind == "multilabel":
        by_cell = {cell: [cell] for cell in distinct}
    else:
        return None
    return [by_cell.get(cell, []) for cell in column.cells]


def separator_in(column: LabelColumn, kind: Kind | None) -> str | None:
    """Find what joins several labels in a cell: its parts are labels by themselves elsewhere."""
    counts = Counter(cell for cell in column.cells if cell)
    if kind not in (None, "multilabel") or any(_parsed(cell) is not None for cell in counts):
        return None
    if kind and (used := [mark for mark in _SEPARATORS if any(mark in cell for cell in counts)]):
        if used[1:]:
            cell = next(cell for cell in counts if used[1] in cell)
            problem = f"may be split at {' or '.join(map(repr, used))}."
            raise column.refuse(cell, f"{problem} Name one with --label-separator.")
        return used[0]
    alone, are_numbers = set(map(label_key, counts)), None not in map(as_number, counts)
    for mark in _SEPARATORS + _RARE_SEPARATORS:
        parts = {cell: [*map(label_key, _split(cell, mark))] for cell in counts if mark in cell}
        joined = [cell for cell, keys in parts.items() if len(keys) > 1 and alone.issuperset(keys)]
        is_common = sum(counts[cell] for cell in joined) > max(2, _COMMON * counts.total())
        if joined and (kind or (is_common and mark in _SEPARATORS and not are_numbers)):
            return mark
        if are_numbers:  # decimals would also have `3,3`, or only `,5`
            pairs = [parts[cell] for cell in joined if 2 * len(joined) > len(parts)]
            joined *= len({b for _, b in pairs}) > 1 and all(a != b for a, b in pairs)
        elif mark in _SEPARATORS and not joined:
            uses = Counter(key for keys in parts.values() for key in set(keys))
            joined = [cell for cell, keys in parts.items() if any(uses[key] > 1 for key in keys)]
        if joined:
            other = "regression" if are_numbers else "classification"
            cure = f"Pass --label-separator '{mark}' if it is, or else --kind {other}."
            raise column.refuse(joined[0], f"may be several labels. {cure}")
    return None


def read_lists(
    column: LabelColumn, lists: Lists, declared: Sequence[str]
) -> tuple[tuple[str, ...], NDArray]:
    """Return the labels' names, and which ones each row has, (rows, labels)."""
    rows = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
    if not rows.size:
        raise column.error(0, f"no row has any label in '{column.name}'. Name another --label.")
    names, ids = read_classes(flattened(column, lists), declared)
    if len(names) > MAX_LABELS:
        raise UsageError(
            f"'{column.name}' has {len(names):,} labels, which is over the limit of "
            f"{MAX_LABELS:,} for multi-label data. Remove the rare ones."
        )
    labels = np.zeros((len(lists), len(names)), bool)
    labels[rows, ids] = True
    return names, labels


def flattened(column: LabelColumn, lists: Lists) -> LabelColumn:
    """Make a column of every row's labels, one after another."""
    rows = [row for row, names in enumerate(lists) for _ in names]
    cells = [name for names in lists for name in names]
    return replace(column, cells=cells, error=lambda at, text: column.error(rows[at], text))


def _switch(cell: str) -> bool | None:
    number = as_number(cell)
    return bool(number) if number in (0, 1) else _SWITCHES.get(label_key(cell))


def _split(cell: str, separator: str) -> list[str]:
    inside = cell[1:-1] if cell[0] + cell[-1] in ("[]", "{}") else cell
    return [part.strip() for part in inside.split(separator) if part.strip()]


def _parsed(cell: str) -> Any:
    """Read a list or a mapping, as JSON or Python writes it. Anything else gives None."""
    if not cell.startswith(("[", "(", "{")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _PRINTED.fullmatch(cell) and (cell[0] != "(" or "," in cell or cell == "()"):
            items = re.findall(_ITEM, cell)
            return [ast.literal_eval(item) if item[0] in "'\"" else item for item in items]
        return value if isinstance(value := ast.literal_eval(cell), dict) else None
    return None


def _from_collections(
    column: LabelColumn, parsed: dict[str, Any], kind: Kind | None
) -> dict[str, list[str]]:
    by_cell = {}
    for cell, value in parsed.items():
        if isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's
            value = value["choices"] if isinstance(value["choices"], list) else [value["choices"]]
        elif isinstance(value, dict):
            switches = {name: _switch(str(v)) for name, v in value.items()}
            if None in switches.values():
                raise column.refuse(cell, "maps a label to something other than 0 or 1. Fix it.")
            value = [name for name, on in switches.items() if on]
        if not all(isinstance(each, str | int | float) and str(each).strip() for each in value):
            raise column.refuse(cell, "is no plain list of labels. Give names or ids.")
        by_cell[cell] = [str(each).strip() for each in value]
    keys = {cell: [label_key(each) for each in names] for cell, names in by_cell.items()}
    every = {key for each in keys.values() for key in each}
    if every <= _SWITCHES.keys() and len(widths := set(map(len, keys.values()))) == 1 < min(widths):
        user_log.info(f"the lists in '{column.name}' are read as a 0 or 1 for each label.")
        return {c: [str(i) for i, k in enumerate(each) if _SWITCHES[k]] for c, each in keys.items()}
    fractions = {key for key in every if not (as_number(key) or 0.0).is_integer()}
    if fractions and kind is None:
        cell = next(cell for cell, each in keys.items() if fractions.intersection(each))
        raise column.refuse(cell, "is a list of numbers. Give each target a column of its own.")
    if kind is None and (votes := [c for c, each in keys.items() if len(set(each)) < len(each)]):
        cure = "Give each row the label that won, or pass --kind multilabel to take them all."
        raise column.refuse(votes[0], f"names a label twice, as votes would. {cure}")
    return by_cell


def _from_switches(columns: Sequence[LabelColumn], required: bool) -> Lists | None:
    lists: Lists = [[] for _ in columns[0].cells]
    for column in columns:
        switches = {cell: _switch(cell) for cell in dict.fromkeys(column.cells)}
        if others := [cell for cell, on in switches.items() if on is None]:
            if required:
                problem = "is not 0 or 1, as a column for each label needs."
                raise column.refuse(others[0], f"{problem} For classes, give --label one column.")
            return None
        for names, cell in zip(lists, column.cells, strict=True):
            names += [column.name] * bool(switches[cell])
    return lists
