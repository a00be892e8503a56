"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from infotune.data.custom.table import Table, check_unpacked, find_columns, likeness
from infotune.data.text_files import TextFile
from infotune.errors import UsageError

_SPACE = re.compile(r"\s*")


class _Object(dict[str, Any]):
    """A JSON object that remembers its keys, since a dict drops one that is repeated."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.names = tuple(name for name, _ in pairs)


# Numbers stay as typed.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_Object)


def read_json(file: Path, table: Table) -> None:
    """Read JSON Lines, a list of objects, an object that holds such a list, or columns."""
    lines, source, wanted = table.lines_of(file), table.source, table.wanted
    values: Iterable[tuple[int, Any]]
    if _has_a_value_a_line(lines):
        values = (v for n, line in enumerate(lines, 1) for v in _json_values(table, line, n))
    else:
        check_unpacked(source, file.stat().st_size)
        values = found_values = _json_values(table, "".join(lines), 1)
        if len(found_values) == 1:
            table.unit = "record"
            values = enumerate(_records_in(table, found_values[0][1]), 1)
    columns: dict[tuple[str, ...], list[str]] = {}
    for place, record in values:
        if not isinstance(record, _Object):
            raise table.error(place, 'this is no object. Give each row as {"text": ..., ...}.')
        if record.names not in columns:
            found = find_columns(f"{source}, {table.unit} {place}", record.names, wanted)
            columns[record.names] = [record.names[index] for index in found]
        table.add(place, [record[name] for name in columns[record.names]])


def _has_a_value_a_line(lines: TextFile) -> bool:
    first_two = list(islice(filter(str.strip, lines), 2))
    try:
        return len(first_two) == 2 and isinstance(json.loads(first_two[0]), dict)
    except (ValueError, RecursionError):
        return False


def _json_values(table: Table, text: str, top: int) -> list[tuple[int, Any]]:
    text = text.rstrip()
    values, line, counted, end = [], top, 0, 0
    while (start := end + len(_SPACE.match(text, end)[0])) < len(text):  # type: ignore[index]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = top + error.lineno - 1
            raise table.error(line, f"not valid JSON ({error.msg}). Fix it.") from None
        except RecursionError:
            raise table.error(line, "the JSON is nested too deeply. Flatten it.") from None
        values.append((line, value))
    return values


def _records_in(table: Table, value: Any) -> list[Any]:
    file, wanted = table.source, table.wanted
    if not isinstance(value, _Object):
        return value if isinstance(value, list) else [value]
    if likeness(value.names, wanted)[0] < len(wanted):
        lists = [name for name, part in value.items() if isinstance(part, list)]
        tables = [name for name in lists if value[name] and isinstance(value[name][0], _Object)]
        if len(tables) > 1:
            raise UsageError(f"{file} holds several lists ({', '.join(tables)}). Give each a file.")
        if tables:
            return list(value[tables[0]])
    columns = [value[value.names[i]] for i in find_columns(file, value.names, wanted)]
    if not all(isinstance(column, list | dict) for column in columns):
        return [value]
    # pandas writes each column as an object from index to value.
    columns = [part if isinstance(part, dict) else dict(enumerate(part)) for part in columns]
    if any(column.keys() != columns[0].keys() for column in columns):
        raise UsageError(f"{file}: its columns do not have the same rows. Add what is missing.")
    return [
        _Object([(name, column[key]) for name, column in zip(wanted, columns, strict=True)])
        for key in columns[0]
    ]
