"""Find the header of a text file or a sheet, which a title may precede."""

import re
from collections.abc import Sequence

from infotune.data.custom.table import likeness

HEADER_ROWS = 50  # how far down it is looked for
_ROWS_THAT_MAKE_A_TABLE = 4
_NUMBER = re.compile(r"\s*\d[\d.,]*\s*")


def rank_as_header(
    rows: Sequence[Sequence[str]], start: int, wanted: Sequence[str]
) -> tuple[int, int, int]:
    """Rank a row: highest is the first with every name, or else the first with several fields."""
    found, filled = likeness(rows[start], wanted)
    if found and _continues_a_table(rows, start, wanted):
        found = 0
    return found, -start if found == len(wanted) else 0, min(filled, 2)


def numbered(width: int) -> list[str]:
    """Name the columns of a file that has no header."""
    return [str(place) for place in range(1, width + 1)]


def _continues_a_table(rows: Sequence[Sequence[str]], start: int, wanted: Sequence[str]) -> bool:
    """Tell a row whose text happens to be a column's name from a header below a title."""
    row, above = rows[start], 0
    while above < start and _filled(rows[start - above - 1]) == _filled(row):
        above += 1
    if not above or likeness(row, wanted)[0] > 1:
        return False
    as_asked = any(cell.strip() in wanted for cell in row)
    return above >= _ROWS_THAT_MAKE_A_TABLE or not as_asked or any(map(_NUMBER.fullmatch, row))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
