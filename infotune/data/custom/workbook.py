"""Excel's xlsx."""

import re
import warnings
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from infotune.data.custom.table import (
    HEADER_ROWS,
    NO_HEADER,
    Records,
    Table,
    check_unpacked,
    plain,
    positions,
)
from infotune.errors import UsageError, first_line, unknown
from infotune.messages import user_log


def read_xlsx(file: Path, table: Table) -> Records:
    table.unit, table.is_sheet = "row", True
    try:
        with zipfile.ZipFile(file) as archive:
            check_unpacked(table.source, sum(member.file_size for member in archive.infolist()))
        with file.open("rb") as values, file.open("rb") as formulas:
            yield from _read(_sheets(values, True), lambda: _sheets(formulas, False), table)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UsageError(
            f"cannot read {table.source}: {first_line(error)}. Save it as xlsx."
        ) from error


def _sheets(stream: Any, data_only: bool) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state too few rows, and the rest would be lost
    return {sheet.title: sheet for sheet in book.worksheets}


def _read(sheets: dict[str, Any], with_formulas: Callable[[], Any], table: Table) -> Records:
    tops = {name: top for name, sheet in sheets.items() if any(top := _top(sheet))}
    if not tops:
        return
    name = _sheet_to_read(tops, table)
    top, start = tops[name], table.header_in(tops[name])
    start = max(range(len(top)), key=lambda row: len(top[row])) if start is None else start
    header, first = top[start], start + 2
    if table.options.no_header:
        header, first, start = positions(max(map(len, top))), 1, 0
    wanted = {index for each in table.find(header, NO_HEADER) for index in each}

    @cache
    def formulas() -> set[str]:
        rows = with_formulas()[name].iter_rows(max_col=len(header))
        return {cell.coordinate for row in rows for cell in row if cell.data_type == "f"}

    merged, above = cache(lambda: _merged_cells(sheets[name])), dict[int, tuple[int, Any]]()

    def values(number: int, cells: list[Any]) -> tuple[int, list[Any]]:
        for cell in (cells[index] for index in wanted if hasattr(cells[index], "coordinate")):
            if cell.data_type == "e":
                raise table.error(
                    number, f"the cell {cell.coordinate} holds {cell.value}. Correct it."
                )
            if (cell.value, cell.data_type) == (None, "n") and cell.coordinate in formulas():
                cure = "Open and save the file in a spreadsheet, which computes it."
                raise table.error(number, f"the formula in {cell.coordinate} has no value. {cure}")
        if all(cell.value is None for cell in cells):
            return number, []
        row = [*map(_value, cells)]
        for index in wanted:
            if row[index] is not None:
                above[index] = number, row[index]
            elif index in above and merged().get((index + 1, above[index][0]), 0) >= number:
                row[index] = above[index][1]
        return number, row

    rows = enumerate(sheets[name].iter_rows(min_row=first, max_col=len(header)), first)
    yield from table.under(header, (values(*row) for row in rows))
    table.note_title(start)
    if others := ", ".join(repr(other) for other in tops if other != name):
        user_log.warning(f"{table.source}: only the sheet '{name}' is read, and not {others}.")


def _merged_cells(sheet: Any) -> dict[tuple[int, int], int]:
    """Give the last row of each merged range, by its first cell's column and row."""
    found = {}
    with sheet._get_source() as source:  # openpyxl gives them only for a sheet that it holds whole
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, row, _, last = range_boundaries(element.attrib["ref"])
                found[column, row] = last
            element.clear()
    return found


def _sheet_to_read(tops: dict[str, list[list[str]]], table: Table) -> str:
    if asked := table.options.sheet:
        if not (chosen := [name for name in tops if plain(name) == plain(asked)]):
            raise unknown("sheet", asked, tops, owner=table.source)
        return chosen[0]
    fitting = [n for n in tops if table.options.no_header or table.header_in(tops[n]) is not None]
    if fitting[1:]:
        raise UsageError(
            f"{table.source} has these columns on several sheets ({', '.join(fitting)}). "
            "Name one with --sheet, or join them."
        )
    return [*fitting, *tops][0]


def _top(sheet: Any) -> list[list[str]]:
    rows = []
    for cells in sheet.iter_rows(max_row=HEADER_ROWS):
        width = max((n for n, cell in enumerate(cells, 1) if cell.value is not None), default=0)
        rows.append(["" if cell.value is None else str(_value(cell)) for cell in cells[:width]])
    return rows


def _value(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # shown as 007
    return unescape(cell.value) if isinstance(cell.value, str) else cell.value
