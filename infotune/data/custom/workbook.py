"""Excel's xlsx."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from infotune.data.custom.header import HEADER_ROWS, numbered, rank_as_header
from infotune.data.custom.table import ErrorCell, Table, check_unpacked, plain
from infotune.errors import UsageError, first_line, unknown


def read_xlsx(file: Path, table: Table) -> None:
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            check_unpacked(table.source, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(), file.open("rb") as stream:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            _read_book(openpyxl.load_workbook(stream, read_only=True, data_only=True), table)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UsageError(
            f"cannot read {table.source}: {first_line(error)}. Save it as xlsx."
        ) from error


def _read_book(book: Any, table: Table) -> None:
    tops = {sheet.title: _top(sheet) for sheet in book.worksheets}
    name, start = _find_header(tops, table)
    if others := [repr(other) for other, top in tops.items() if other != name and any(top)]:
        table.warnings.append(
            f"{table.source}: only the sheet '{name}' is read, and not {', '.join(others)}."
        )
    table.source += f", sheet '{name}'" * (len(tops) > 1)
    table.unit, header = "row", tops[name][start]
    if table.options.no_header:
        header, first = numbered(max(map(len, tops[name]))), 1
    else:
        table.note_title(start)
        first = start + 2
    # A sheet has no ragged rows: a short one ends in empty cells, and a long one in remarks.
    names = [each or "(unnamed)" for each in header]
    table.add_rows(names, _body(book[name], first, len(names)))


def _find_header(tops: dict[str, list[list[str]]], table: Table) -> tuple[str, int]:
    """Choose the sheet, and the header's row in it."""
    if asked := table.options.sheet:
        chosen = [name for name in tops if plain(name) == plain(asked)]
        if not chosen:
            raise unknown("sheet", asked, tops, owner=table.source)
        tops = {chosen[0]: tops[chosen[0]]}

    def rank(name: str, start: int) -> tuple[int, int, int]:
        if table.options.no_header:
            return len(table.wanted) * any(tops[name]), -start, 0
        return rank_as_header(tops[name], start, table.wanted)

    starts = {name: max(range(len(top)), key=partial(rank, name)) for name, top in tops.items()}
    if len(fitting := [n for n in tops if rank(n, starts[n])[0] == len(table.wanted)]) > 1:
        raise UsageError(
            f"{table.source} has these columns on several sheets ({', '.join(fitting)}). "
            "Name one with --sheet, or join them."
        )
    return max(starts.items(), key=lambda item: rank(*item))


def _top(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost
    rows = []
    for cells in sheet.iter_rows(max_row=HEADER_ROWS):
        row = ["" if cell.value is None else str(_value(cell)) for cell in cells]
        while row and not row[-1]:
            row.pop()
        rows.append(row)
    return rows or [[]]


def _body(sheet: Any, first: int, width: int) -> Iterator[tuple[int, list[Any]]]:
    """Yield the numbered rows up to the last filled one. A colour alone may reach far beyond."""
    done = first
    for number, cells in enumerate(sheet.iter_rows(min_row=first, max_col=width), first):
        if any(cell.value is not None for cell in cells):
            yield from ((empty, [None] * width) for empty in range(done, number))
            yield number, [_value(cell) for cell in cells]
            done = number + 1


def _value(cell: Any) -> Any:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        return ErrorCell(cell.coordinate, value)
    if isinstance(value, str):
        return unescape(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # shown as 007
    return value
