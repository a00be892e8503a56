"""The wanted columns of one file, as text, and how columns are found by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from infotune.errors import UsageError

MAX_FILE_BYTES = 2 * 2**30
MAX_CELL_CHARACTERS = 1_000_000
# How far down a file its header is looked for.
HEADER_ROWS = 50


@dataclass
class Table:
    source: str
    wanted: Sequence[str]
    unit: str = "line"  # what `places` count
    places: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # declared, by column

    def __post_init__(self) -> None:
        self.columns: dict[str, list[str]] = {name: [] for name in self.wanted}
        self._keys = [plain(name) for name in self.wanted]

    def __len__(self) -> int:
        return len(self.places)

    def error(self, place: int, message: str) -> UsageError:
        return UsageError(f"{self.source}, {self.unit} {place}: {message}")

    def add(self, place: int, values: Sequence[Any]) -> None:
        """A row, with a value for each wanted column."""
        cells = [self._text(place, *pair) for pair in zip(self.wanted, values, strict=True)]
        if all(
            len(cell) < 99 and plain(cell) == key
            for cell, key in zip(cells, self._keys, strict=True)
        ):
            raise self.error(place, "the header is repeated. Delete it here.")
        self.places.append(place)
        for column, cell in zip(self.columns.values(), cells, strict=True):
            column.append(cell)

    def add_rows(self, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any]]]) -> None:
        """The rows of a grid, each with its place."""
        indices = find_columns(self.source, header, self.wanted)
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        empty = 0
        for place, row in rows:
            if all(map(_blank, row)):
                empty += 1
            elif len(row) < width or not all(map(_blank, row[width:])):
                raise self.error(
                    place,
                    f"the header has {width} fields and this row has {len(row)}. "
                    "Add what is missing, or put quotes around a text that holds the separator.",
                )
            else:
                self.add(place, [row[index] for index in indices])
        if empty:
            self.notes.append(f"{self.source}: passed over {empty:,} empty {self.unit}(s).")

    def note_title(self, count: int) -> None:
        if count:
            self.notes.append(
                f"{self.source}: passed over {count} {self.unit}(s) above the header."
            )

    def _text(self, place: int, column: str, value: Any) -> str:
        if isinstance(value, list | dict | bytes):
            kind = type(value).__name__
            raise self.error(place, f"'{column}' holds a {kind}. Give each row one text or number.")
        if isinstance(value, bool):
            return str(value).lower()
        text = "" if value is None or value != value else str(value).strip()  # NaN is not itself
        if len(text) > MAX_CELL_CHARACTERS:
            raise self.error(
                place,
                f"'{column}' is over the limit of {MAX_CELL_CHARACTERS:,} characters. Cut it.",
            )
        if not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError:
                raise self.error(place, f"'{column}' holds half a character. Remove it.") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")


def _blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def plain(name: str) -> str:
    """What stays the same when a name's case or spacing changes."""
    return " ".join(name.replace("\ufeff", "").split()).casefold()


def likeness(header: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: the wanted names in it, then its filled cells."""
    names = {plain(name) for name in header} - {""}
    return sum(plain(name) in names for name in wanted), len(names)


def find_columns(source: str, header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    indices = []
    for name in wanted:
        alike = [i for i, found in enumerate(header) if plain(found) == plain(name)]
        matches = [i for i in alike if header[i] == name] or alike
        if not matches:
            found = ", ".join(repr(name.strip()[:40]) for name in header[:30] if name.strip())
            raise UsageError(
                f"{source} has no column '{name}'. Its columns: {found or 'none'}. "
                "Name yours with --text and --label."
            )
        if len(matches) > 1:
            raise UsageError(f"{source} has {len(matches)} columns named '{name}'. Rename one.")
        indices.append(matches[0])
    return indices
