"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from infotune.data.custom.header import HEADER_ROWS, numbered, rank_as_header
from infotune.data.custom.plain_text import is_fasttext, read_fasttext
from infotune.data.custom.quotes import QuoteCheck
from infotune.data.custom.table import MAX_CELL_CHARACTERS, Table
from infotune.data.text_files import TextFile
from infotune.errors import UsageError

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for one column, where a comma can only be part of a text
# A quoted field with a doubled quote in it, which shows that a TSV file does use quoting.
_ESCAPED_QUOTE = re.compile(r'(^|\t)"[^\t"]*""([^\t"]|"")*"(\t|$)')

Records = Iterator[tuple[int, list[str]]]


def read_delimited(file: Path, table: Table) -> None:
    lines, options = table.lines_of(file), table.options
    if file.suffix.lower() not in (".csv", ".tsv") and is_fasttext(lines):
        return read_fasttext(lines, table)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARACTERS))
    top = list(islice(lines, HEADER_ROWS)) or [""]
    if options.no_header:
        start, delimiter = 0, options.delimiter or _find_delimiter(top, file, table)
    else:
        start, delimiter = _find_header(top, table.wanted, options.delimiter or _DELIMITERS)
    table.note_title(start)

    def parse(into: Table, quotes: bool) -> None:
        records = _records(into, lines, start, delimiter, quotes)
        first = next(records, (0, []))
        if options.no_header:
            into.add_rows(numbered(len(first[1])), chain([first], records))
        else:
            into.add_rows(first[1], records)

    quotes = options.quoting != "none"
    if delimiter == "\t" and not options.quoting and not any(map(_ESCAPED_QUOTE.search, lines)):
        try:
            parse(table.for_checking(), quotes=True)
        except UsageError as fault:
            # Many TSV files know no quoting. That reading holds only if every line is a whole row.
            try:
                parse(table.for_checking(), quotes=False)
            except UsageError:
                raise fault from None
            table.notes.append(
                f"{table.source}: its quotes do not enclose fields, and are kept as text. "
                "Pass --quoting csv if they do."
            )
            quotes = False
    return parse(table, quotes)


def _find_header(lines: list[str], wanted: Sequence[str], delimiters: str) -> tuple[int, str]:
    rows = {mark: [_fields(line, mark) for line in lines] for mark in delimiters + _NO_DELIMITER}
    choices = (
        (start, mark if mark in line else _NO_DELIMITER)
        for start, line in enumerate(lines)
        for mark in delimiters
    )
    return max(choices, key=lambda choice: rank_as_header(rows[choice[1]], choice[0], wanted))


def _find_delimiter(lines: list[str], file: Path, table: Table) -> str:
    """With no header to go by, take what splits the first rows into equally many fields."""
    fitting = []
    for mark in _DELIMITERS:
        rows = [_fields(line, mark) for line in lines if line.strip()]
        widths = [len(row) for row in rows]
        if widths and widths[0] > 1 and widths.count(widths[0]) > len(widths) / 2:
            fitting.append(mark)
    if len(fitting) > 1 and "\t" not in fitting:
        raise UsageError(
            f"{table.source} may be separated by {' or '.join(map(repr, fitting))}. "
            "Name one with --delimiter."
        )
    if "\t" in fitting or (file.suffix.lower() == ".tsv" and not fitting):
        return "\t"
    return fitting[0] if fitting else ","


def _fields(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []  # too long; reading it will say so


def _records(table: Table, lines: TextFile, start: int, delimiter: str, quotes: bool) -> Records:
    """Yield each record with the number of its first line, except for empty lines at the end."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        empty = 0
        for line in islice(lines, start, None):
            if line == "\n":
                empty += 1
                continue
            for held in [*"\n" * empty, line]:
                taken.append(held)
                yield held
            empty = 0

    reader = csv.reader(
        feed(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    place, check = start + 1, QuoteCheck(delimiter)
    try:
        for record in reader:
            check.see(place, taken, record)
            yield place, record
            place += len(taken)
            taken.clear()
    except csv.Error as error:
        problem = (
            "a quote is not closed where its field ends. Close it, double a quote in a text, "
            "or pass --quoting none"
        )
        if "field limit" in str(error):
            problem = (
                f"a field is over the limit of {MAX_CELL_CHARACTERS:,} characters, "
                "or a quote is not closed. Cut or close it"
            )
        raise table.error(place, f"{problem}.") from None
    if not table.options.quoting:
        _tell_of_stray_quotes(table, check)


def _tell_of_stray_quotes(table: Table, check: QuoteCheck) -> None:
    cure = "Pass --quoting none if each line is a row, or --quoting csv if they are one text."
    if span := check.stray():
        problem = f"a quote is not closed, and takes in the rows up to line {span.last}."
        raise table.error(span.first, f"{problem} {cure}")
    if spans := list(check.doubtful()):
        table.warnings.append(
            f"{table.source}: {len(spans):,} quoted text(s) have several lines that could be rows, "
            f"such as lines {spans[0].first} to {spans[0].last}. Each is read as one text. {cure}"
        )
