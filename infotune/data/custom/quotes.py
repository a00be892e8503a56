"""Find a stray quote that meets another one, which makes valid CSV of several rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_KEPT = 10_000
_FEW_VALUES = 20
_NUMBER = re.compile(r"-?\d+")


class Span(NamedTuple):
    """The lines of a record, each of which could be a row by itself."""

    first: int
    last: int
    has_even_rows: bool  # no line has more fields than the header
    cells: dict[int, set[str]]  # that the quotes enclose, by the column that they would have


class QuoteCheck:
    """Is shown each record, and then tells which ones have taken in other rows."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._spans: list[Span] = []
        self._values: dict[int, set[str]] = defaultdict(set)
        self._uses_quotes = False

    def see(self, place: int, lines: Sequence[str], record: Sequence[str]) -> None:
        if len(record) == 1:
            quoted = lines[0].startswith('"')
            self._uses_quotes |= quoted and (len(lines) == 1 or '"' in record[0])
        for column, cell in enumerate(record):
            if "\n" in cell:
                self._see_span(place, lines, column, len(record))
            elif len(self._values[column]) < _MOST_KEPT and len(cell) < 100:
                self._values[column].add(cell.strip())

    def stray(self) -> Span | None:
        """Return the first span that encloses values such as another column has."""
        shapes = {
            column: set(map(_shape, values)) if len(values) > _FEW_VALUES else set()
            for column, values in self._values.items()
        }
        for span in self._spans:
            if not span.cells and not self._uses_quotes:  # the file has one column
                return span
            for column, cells in span.cells.items():
                known, like = self._values[column], shapes.get(column, ())
                if any(cells) and all(cell in known or _shape(cell) in like for cell in cells):
                    return span
        return None

    def doubtful(self) -> Iterator[Span]:
        return (span for span in self._spans if span.has_even_rows)

    def _see_span(self, place: int, lines: Sequence[str], column: int, width: int) -> None:
        rows = [line.split(self._delimiter) for line in lines if line.strip()]
        if len(self._spans) >= _MOST_KEPT or any(len(row) < width for row in rows):
            return
        cells = {other: {row[other].strip() for row in rows[1:]} for other in range(column)}
        for other in range(column + 1, width):
            cells[other] = {row[other - width].strip() for row in rows[:-1]}
        even = all(len(row) == width for row in rows)
        self._spans.append(Span(place, place + len(lines) - 1, even, cells))


def _shape(cell: str) -> str:
    return _NUMBER.sub("0", cell)
