"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from infotune.errors import UsageError
from infotune.tasks.own.table import HEADER_ROWS, MAX_CELL_CHARACTERS, Table, likeness
from infotune.tasks.text_files import read_text

_DELIMITERS = ",;\t|"
# A quoted field with a doubled quote in it, which shows that a TSV file does use quoting.
_ESCAPED_QUOTE = re.compile(r'(^|\t)"[^\t"]*""([^\t"]|"")*"(\t|$)')


def read_delimited(file: Path, wanted: Sequence[str]) -> Table:
    notes: list[str] = []
    lines = read_text(file, notes.append).rstrip("\n").split("\n")
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARACTERS))
    start, delimiter = _find_header(lines, wanted)

    def parse(quotes: bool) -> Table:
        table = Table(str(file), wanted, notes=list(notes))
        table.note_title(start)
        records = _records(table, lines, start, delimiter, quotes)
        table.add_rows(next(records, (0, []))[1], records)
        return table

    try:
        return parse(quotes=True)
    except UsageError as fault:
        if delimiter != "\t" or any(map(_ESCAPED_QUOTE.search, lines)):
            raise
        # Many TSV files know no quoting. That reading holds only if every line is a whole row.
        try:
            table = parse(quotes=False)
        except UsageError:
            raise fault from None
        table.notes.append(f"{file}: its quotes do not enclose fields, and are kept as text.")
        return table


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    def rank(candidate: tuple[int, str]) -> tuple[int, int]:
        start, delimiter = candidate
        try:
            header = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return 0, 0  # too long for a header; reading it will say so
        found, filled = likeness(header, wanted)
        return found, min(filled, 2)  # failing that, the first line with several fields

    starts = range(min(len(lines), HEADER_ROWS))
    return max(((start, mark) for start in starts for mark in _DELIMITERS), key=rank)


def _records(
    table: Table, lines: list[str], start: int, delimiter: str, quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the number of its first line."""
    reader = csv.reader(
        (line + "\n" for line in islice(lines, start, None)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    place = start + 1
    firsts, lasts, spanning = set(), set(), []
    try:
        for record in reader:
            end = start + reader.line_num
            if end > place:
                spanning.append((place, end, len(record)))
            if record:
                firsts.add(record[0].strip())
                lasts.add(record[-1].strip())
            yield place, record
            place = end + 1
    except csv.Error as error:
        problem = (
            "a quote is not closed where its field ends. Close it, or double a quote in a text"
        )
        if "field limit" in str(error):
            problem = (
                f"a field is over the limit of {MAX_CELL_CHARACTERS:,} characters, "
                "or a quote is not closed. Cut or close it"
            )
        raise table.error(place, f"{problem}.") from None
    # A stray quote that meets another makes valid CSV of several rows. It shows in that each
    # line is a whole row by itself, with a value that the first or last column has elsewhere.
    firsts.discard("")
    lasts.discard("")
    for place, end, width in spanning:
        rows = [line.split(delimiter) for line in lines[place - 1 : end]]
        known = rows[0][-1].strip() in lasts or rows[1][0].strip() in firsts
        if known and all(len(row) == width for row in rows):
            raise table.error(
                place, f"a quote is not closed, and takes in the rows up to line {end}. Close it."
            )
