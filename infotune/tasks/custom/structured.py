"""JSON, JSON Lines, Parquet, Arrow and xlsx."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from infotune.errors import UsageError, first_line
from infotune.tasks.custom.table import (
    HEADER_ROWS,
    MAX_FILE_BYTES,
    Table,
    TextStream,
    find_columns,
    likeness,
)
from infotune.tasks.text_files import TextFile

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
    lines, wanted = TextFile(file), table.wanted
    table.notes += lines.notes
    values: Iterable[tuple[int, Any]]
    if _has_a_value_a_line(lines):
        values = (v for n, line in enumerate(lines, 1) for v in _json_values(table, line, n))
    else:
        _check_unpacked(file, file.stat().st_size)
        values = found_values = _json_values(table, "".join(lines), 1)
        if len(found_values) == 1:
            table.unit = "record"
            values = enumerate(_records_in(file, found_values[0][1], wanted), 1)
    columns: dict[tuple[str, ...], list[str]] = {}
    for place, record in values:
        if not isinstance(record, _Object):
            raise table.error(place, 'this is no object. Give each row as {"text": ..., ...}.')
        if record.names not in columns:
            found = find_columns(f"{file}, {table.unit} {place}", record.names, wanted)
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


def _records_in(file: Path, value: Any, wanted: Sequence[str]) -> list[Any]:
    if not isinstance(value, _Object):
        return value if isinstance(value, list) else [value]
    if likeness(value.names, wanted)[0] < len(wanted):
        lists = [name for name, part in value.items() if isinstance(part, list)]
        tables = [name for name in lists if value[name] and isinstance(value[name][0], _Object)]
        if len(tables) > 1:
            raise UsageError(f"{file} holds several lists ({', '.join(tables)}). Give each a file.")
        if tables:
            return list(value[tables[0]])
    columns = [value[value.names[i]] for i in find_columns(str(file), value.names, wanted)]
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


def read_parquet(file: Path, table: Table) -> None:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file) as source:
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            if not isinstance(table, TextStream):
                _check_unpacked(file, sum(group.total_byte_size for group in groups))
            names = source.schema_arrow.names
            chosen = [names[index] for index in find_columns(str(file), names, table.wanted)]
            add_arrow(table, source.schema_arrow, source.iter_batches(8192, columns=chosen))
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}. Save it again.") from error


def add_arrow(table: Table, schema: Any, batches: Iterable[Any]) -> None:
    table.unit = "row"
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    found = [schema.names[i] for i in find_columns(table.source, schema.names, table.wanted)]
    for name, column in zip(table.wanted, found, strict=True):
        feature = features.get(column)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            table.class_names[name] = feature["names"]
    place = 0
    for batch in batches:
        columns = [batch.column(column).to_pylist() for column in found]
        for index, name in enumerate(table.wanted):
            if classes := dict(enumerate(table.class_names.get(name, []))):
                columns[index] = [classes.get(label) for label in columns[index]]  # -1 is no label
        for row in zip(*columns, strict=True):
            place += 1
            table.add(place, row)


def read_xlsx(file: Path, table: Table) -> None:
    wanted = table.wanted
    try:
        with zipfile.ZipFile(file) as archive:
            _check_unpacked(file, sum(member.file_size for member in archive.infolist()))
        sheets = _sheets(file)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}. Save it as xlsx.") from error

    def rank(row: list[Any]) -> tuple[int, int]:
        found, filled = likeness(_names(row), wanted)
        return found, min(filled, 2)

    headers = {name: max(islice(rows, HEADER_ROWS), key=rank) for name, rows in sheets.items()}
    if len(fitting := [name for name in sheets if rank(headers[name])[0] == len(wanted)]) > 1:
        raise UsageError(
            f"{file} has these columns on several sheets ({', '.join(fitting)}). "
            "Save each as a file, or join them."
        )
    name = max(sheets, key=lambda name: rank(headers[name]))
    rows, header = sheets[name], headers[name]
    table.source, table.unit = f"{file}, sheet '{name}'" if len(sheets) > 1 else str(file), "row"
    table.note_title(start := rows.index(header))
    # A sheet has no ragged rows: a short one ends in empty cells, and a long one in remarks.
    width = len(header)
    body = ((row + [None] * width)[:width] for row in rows[start + 1 :])
    table.add_rows([name or "(unnamed)" for name in _names(header)], enumerate(body, start + 2))


def _sheets(file: Path) -> dict[str, list[list[Any]]]:
    import openpyxl

    with warnings.catch_warnings(), file.open("rb") as stream:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        return {sheet.title: list(_rows(sheet)) or [[]] for sheet in book.worksheets}


def _rows(sheet: Any) -> Iterator[list[Any]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost
    for cells in sheet.iter_rows():
        row = []
        for cell in cells:
            value = cell.value
            if isinstance(value, str):
                value = unescape(value)
            elif type(value) is int and re.fullmatch("00+", cell.number_format or ""):
                value = str(value).zfill(len(cell.number_format))  # shown as 007
            row.append(value)
        yield row


def _names(row: list[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in row]


def _check_unpacked(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{file} unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample."
        )
