"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from infotune.errors import UsageError
from infotune.tasks.custom.table import HEADER_ROWS, MAX_CELL_CHARACTERS, Table, likeness
from infotune.tasks.text_files import TextFile

_DELIMITERS = ",;\t|"
# A quoted field with a doubled quote in it, which shows that a TSV file does use quoting.
_ESCAPED_QUOTE = re.compile(r'(^|\t)"[^\t"]*""([^\t"]|"")*"(\t|$)')
_MOST_SUSPECTS = 10_000


def read_delimited(file: Path, table: Table) -> None:
    lines = TextFile(file)
    table.notes += lines.notes
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARACTERS))
    top = list(islice(lines, HEADER_ROWS)) or [""]
    start, delimiter = _find_header(top, table.wanted)
    if delimiter not in top[start]:  # one column, so a comma can only be part of a text
        delimiter = "\x1f"
    table.note_title(start)

    def parse(into: Table, quotes: bool) -> None:
        records = _Records(into, lines, start, delimiter, quotes).checked()
        into.add_rows(next(records, (0, []))[1], records)

    quotes = True
    if delimiter == "\t" and not any(map(_ESCAPED_QUOTE.search, lines)):
        try:
            parse(table.for_checking(), quotes=True)
        except UsageError as fault:
            # Many TSV files know no quoting. That reading holds only if every line is a whole row.
            try:
                parse(table.for_checking(), quotes=False)
            except UsageError:
                raise fault from None
            table.notes.append(f"{file}: its quotes do not enclose fields, and are kept as text.")
            quotes = False
    parse(table, quotes)


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    def rank(candidate: tuple[int, str]) -> tuple[int, int, int]:
        start, delimiter = candidate
        try:
            header = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return 0, 0, 0  # too long for a header; reading it will say so
        found, filled = likeness(header, wanted)
        # The first line with every name; failing that, the first with several fields.
        return found, -start if found == len(wanted) else 0, min(filled, 2)

    return max(((start, mark) for start in range(len(lines)) for mark in _DELIMITERS), key=rank)


class _Records:
    def __init__(
        self, table: Table, lines: TextFile, start: int, delimiter: str, quotes: bool
    ) -> None:
        self._table, self._lines, self._start, self._delimiter = table, lines, start, delimiter
        self._quotes = quotes

    def checked(self) -> Iterator[tuple[int, list[str]]]:
        """Each record, with the number of its first line."""
        # A stray quote that meets another makes valid CSV of several rows. It shows in that each
        # line is a whole row by itself, with a value that the first or last column has elsewhere.
        suspects: dict[tuple[int, str], tuple[int, int]] = {}
        for place, lines, record in self._all():
            if len(lines) > 1 and len(record) > 1 and len(suspects) < _MOST_SUSPECTS:
                rows = [line.split(self._delimiter) for line in lines]
                if all(len(row) == len(record) for row in rows):
                    for column, row in ((-1, rows[0]), (0, rows[1])):
                        span = (place, place + len(lines) - 1)
                        suspects.setdefault((column, row[column].strip()), span)
            yield place, record
        spans = {
            suspects[column, value]
            for _, _, record in (self._all() if suspects else ())
            for column in ((0, -1) if record else ())
            if (value := record[column].strip()) and (column, value) in suspects
        }
        if spans:
            place, end = min(spans)
            raise self._table.error(
                place, f"a quote is not closed, and takes in the rows up to line {end}. Close it."
            )

    def _all(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield each record with its place and its lines, except for empty lines at the end."""
        taken: list[str] = []

        def feed() -> Iterator[str]:
            empty = 0
            for line in islice(self._lines, self._start, None):
                if line == "\n":
                    empty += 1
                    continue
                for held in [*"\n" * empty, line]:
                    taken.append(held)
                    yield held
                empty = 0

        reader = csv.reader(
            feed(),
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        place = self._start + 1
        try:
            for record in reader:
                yield place, taken, record
                place += len(taken)
                taken.clear()
        except csv.Error as error:
            problem = (
                "a quote is not closed where its field ends. Close it, or double a quote in a text"
            )
            if "field limit" in str(error):
                problem = (
                    f"a field is over the limit of {MAX_CELL_CHARACTERS:,} characters, "
                    "or a quote is not closed. Cut or close it"
                )
            raise self._table.error(place, f"{problem}.") from None
