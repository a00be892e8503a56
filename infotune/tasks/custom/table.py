"""The wanted columns of one file, as text, and how columns are found by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from infotune.errors import UsageError

MAX_FILE_BYTES = 2 * 2**30
MAX_CELL_CHARACTERS = 1_000_000
# How far down a file its header is looked for.
HEADER_ROWS = 50


class MissingColumnError(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Name yours with --text and --label.")
        self.cause = cause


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
        """Add a row, with a value for each wanted column."""
        cells = [self._text(place, *pair) for pair in zip(self.wanted, values, strict=True)]
        # With one column, a text may well be the word that heads it.
        if len(cells) > 1 and all(
            len(cell) < 99 and plain(cell) == key
            for cell, key in zip(cells, self._keys, strict=True)
        ):
            raise self.error(place, "the header is repeated. Delete it here.")
        self.places.append(place)
        for column, cell in zip(self.columns.values(), cells, strict=True):
            column.append(cell)

    def add_rows(self, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any]]]) -> None:
        """Add the rows under `header`, each with its line or row number."""
        indices = find_columns(self.source, header, self.wanted)
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        empty = 0
        for place, row in rows:
            if all(map(_blank, row)) and width == 1:
                self.add(place, [""])  # the only way to write an empty text
            elif all(map(_blank, row)):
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

    def for_checking(self) -> "Table":
        """Return a table that refuses the same rows as this one, and keeps none."""
        return TextStream(self.source, self.wanted, lambda columns: None, size=1000)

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


class TextStream(Table):
    """Hands its rows on, `size` at a time, and so holds a file of any length."""

    def __init__(
        self,
        source: str,
        wanted: Sequence[str],
        take: Callable[[dict[str, list[str]]], None],
        size: int,
    ) -> None:
        super().__init__(source, wanted)
        self._take, self._size = take, size
        self.count = 0

    def add(self, place: int, values: Sequence[Any]) -> None:
        super().add(place, values)
        self.count += 1
        if len(self) >= self._size:
            self.flush()

    def flush(self) -> None:
        self._take(self.columns)
        self.places, self.columns = [], {name: [] for name in self.wanted}


def _blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def plain(name: str) -> str:
    """Normalise a name's case and spacing."""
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
            raise MissingColumnError(
                f"{source} has no column '{name}'. Its columns: {found or 'none'}."
            )
        if len(matches) > 1:
            raise UsageError(f"{source} has {len(matches)} columns named '{name}'. Rename one.")
        indices.append(matches[0])
    return indices
