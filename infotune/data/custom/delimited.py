"""CSV and TSV, fastText's format, and a text on each line."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from infotune.data.custom.table import (
    HEADER_ROWS,
    MAX_CELL_CHARACTERS,
    NO_HEADER,
    Records,
    Table,
    positions,
)
from infotune.data.text_files import lines_of

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\x1f"  # for one column, where a comma can only be part of a text
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_QUOTE_IT = "put quotes around a text that holds the separator"


def read_delimited(file: Path, table: Table) -> Records:
    options, table.has_types = table.options, False
    rest = lines_of(file, options.encoding, table.source)
    top = list(islice(rest, HEADER_ROWS))
    lines, first = chain(top, rest), next(filter(str.strip, top), "")
    is_plain = file.suffix.lower() not in (".csv", ".tsv") and not options.delimiter
    if is_plain and _FASTTEXT_LABEL.search(first):
        yield from table.under(["text", "label"], enumerate(map(_fasttext_row, lines), 1))
        return
    if options.no_header:
        start, delimiter = 0, options.delimiter or _sniffed(top)
    elif found := _header(top, table):
        start, delimiter = found
    elif is_plain and table.wanted == ["text"] and "\t" not in first:
        yield from enumerate(zip(lines), 1)
        return
    else:  # for the error, which lists the columns that the file has
        delimiter = options.delimiter or max(_DELIMITERS, key="".join(top).count)
        start = next((n for n, line in enumerate(top) if delimiter in line), 0)
    table.is_sheet = True
    rows = _rows(islice(lines, start, None), start + 1, delimiter, table)
    header, cure = (row := next(rows, (0, [])))[1], NO_HEADER
    if options.no_header:
        header, rows = positions(len(header)), chain([row], rows)
        cure = "Or name the --delimiter that separates them, such as a tab."
    yield from table.under(header, rows, cure)
    table.note_title(start)


def _fasttext_row(line: str) -> list[object]:
    return [_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line) or ""] * bool(line.strip())


def _header(top: list[str], table: Table) -> tuple[int, str] | None:
    """Find the header's line, and the delimiter that parts the wanted names in it."""
    found = []
    for mark in table.options.delimiter or _DELIMITERS:
        rows = [
            next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True))
            for line in top
        ]
        if (start := table.header_in(rows)) is not None:
            found.append((start, mark if len(rows[start]) > 1 else _NO_DELIMITER))
    return min(found, key=lambda each: (each[0], each[1] == _NO_DELIMITER), default=None)


def _sniffed(top: list[str]) -> str:
    try:
        return csv.Sniffer().sniff("".join(top)[:20_000], _DELIMITERS).delimiter
    except csv.Error:
        return _NO_DELIMITER


def _rows(
    lines: Iterable[str], place: int, delimiter: str, table: Table
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its first line's number. All have the fields that the first names."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARACTERS))
    quoting: Any = csv.QUOTE_NONE if table.options.quoting == "none" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    top, width, doubt, quotes_are_meant = place, 0, None, bool(table.options.quoting)
    try:
        for row in reader:
            after, joined = top + reader.line_num, "".join(row)
            if not width:
                named = (
                    n for n, name in enumerate(row, 1) if name.strip() or table.options.no_header
                )
                width = max(named, default=0)
            elif not joined.strip() and (width > 1 or not row):
                row = []
            elif len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                cure = "Name every column in the header" if row[width:] else "Add what is missing"
                raise table.error(
                    place,
                    f"the first row names {width} fields and this row has {len(row)}. "
                    f"{cure}, delete any second header, and {_QUOTE_IT}.",
                )
            elif after == place + 1:
                quotes_are_meant = quotes_are_meant or delimiter in joined
            elif _could_be_rows(row, delimiter, place - top):
                doubt = doubt or (place, after - 1)
            else:
                quotes_are_meant = True
            yield place, row
            place = after
    except csv.Error as error:
        problem = "a quote is not closed where its field ends. Close it, or pass --quoting none"
        if "field limit" in str(error):
            problem = (
                f"a field is over the limit of {MAX_CELL_CHARACTERS:,} characters, or {problem}"
            )
        raise table.error(place, f"{problem}.") from None
    if doubt and not quotes_are_meant:
        raise table.error(
            doubt[0],
            f"a quote takes in the rows up to line {doubt[1]}. "
            "Pass --quoting none if each line is a row, or --quoting csv if they are one text.",
        )


def _could_be_rows(row: list[str], delimiter: str, number: int) -> bool:
    """Tell whether each line of this row is as good a row, as when two stray quotes meet."""
    lines = [line.split(delimiter) for line in delimiter.join(row).split("\n")]
    # In a file of numbered rows, the second line would have the next number.
    if number > 10 and row[0] in (str(number), str(number - 1)):
        return lines[1][0] == str(int(row[0]) + 1)
    return all(len(line) == len(row) and line != [""] for line in lines)
