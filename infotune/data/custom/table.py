"""The wanted columns of one file, as text, and how columns are found by name."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from infotune.data.text_files import TextFile
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.request.data import ReadOptions

MAX_FILE_BYTES = 2 * 2**30
MAX_CELL_CHARACTERS = 1_000_000
_CHARACTERS_HELD = 2**26
_FEW_VALUES = 100
_CURE = "Put quotes around a text that holds the separator."


class MissingColumnError(UsageError):
    def __init__(self, cause: str, column: str) -> None:
        self.cause, self.column = cause, column
        super().__init__(self.advising("--text and --label"))

    def advising(self, flags: str) -> str:
        return (
            f"{self.cause} Name yours with {flags}. If the file has no header, pass --no-header, "
            "and name them by position, as in --text 2."
        )


class ErrorCell(NamedTuple):
    """A spreadsheet's cell whose formula has failed."""

    place: str
    code: str


@dataclass
class Table:
    source: str
    wanted: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)
    lists: Sequence[str] = ()  # the columns that may hold lists and mappings, which become JSON
    unit: str = "line"  # what `places` count
    places: list[int] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # if each place is a file
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # declared, by column

    def __post_init__(self) -> None:
        self.columns: dict[str, list[str]] = {name: [] for name in self.wanted}
        self._keys = [plain(name) for name in self.wanted]

    def __len__(self) -> int:
        return len(self.places)

    def error(self, place: int, message: str) -> UsageError:
        where = self.files[place] if self.files else f"{self.source}, {self.unit} {place}"
        return UsageError(f"{where}: {message}")

    def error_in_row(self, row: int, message: str) -> UsageError:
        return self.error(self.places[row], message)

    def lines_of(self, file: Path) -> TextFile:
        lines = TextFile(file, self.options.encoding, self.source)
        self.warnings += lines.warnings
        return lines

    def tell(self) -> None:
        for note in self.notes:
            user_log.info(note)
        for warning in self.warnings:
            user_log.warning(warning)

    def add(self, place: int, values: Sequence[Any]) -> None:
        """Add a row, with a value for each wanted column."""
        cells = [self._text(place, *pair) for pair in zip(self.wanted, values, strict=True)]
        # With one column, a text may well be the word that heads it.
        if (
            len(cells) > 1
            and not self.options.no_header
            and all(
                len(cell) < 99 and plain(cell) == key
                for cell, key in zip(cells, self._keys, strict=True)
            )
        ):
            raise self.error(place, "the header is repeated. Delete it here.")
        self.places.append(place)
        for column, cell in zip(self.columns.values(), cells, strict=True):
            column.append(cell)

    def add_rows(self, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any]]]) -> None:
        """Add the rows under `header`, each with its line or row number."""
        indices = find_columns(self.source, header, self.wanted)
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        empty, spilled, lasts = 0, dict[int, str](), set[str]()
        for place, row in rows:
            if all(map(_blank, row)) and width == 1:
                self.add(place, [""])  # the only way to write an empty text
            elif all(map(_blank, row)):
                empty += 1
            elif len(row) < width or not all(map(_blank, row[len(header) :])):
                raise self._ragged(place, len(header), len(row))
            else:
                self.add(place, [row[index] for index in indices])
                if not all(map(_blank, row[width:])):
                    spilled[place] = plain(str(row[width - 1]))
                elif len(header) > width and len(lasts) <= _FEW_VALUES:
                    lasts.add(plain(str(row[width - 1])))
        self.note_empty(empty)
        if spilled:
            # A label that no other row has shows that the fields have moved to the right.
            moved = [place for place, last in spilled.items() if last not in lasts]
            if moved and width - 1 in indices[1:] and 0 < len(lasts) <= _FEW_VALUES:
                raise self.error(moved[0], f"its fields run into the unnamed columns. {_CURE}")
            self.warnings.append(
                f"{self.source}: {len(spilled):,} row(s) have fields in unnamed columns, which are "
                f"not read. The first is {self.unit} {min(spilled)}."
            )

    def for_checking(self) -> "Table":
        """Return a table that refuses the same rows as this one, and keeps none."""
        return TextStream(self.source, self.wanted, self.options, lambda columns: None, size=1000)

    def note_empty(self, count: int) -> None:
        if count:
            self.notes.append(f"{self.source}: passed over {count:,} empty {self.unit}(s).")

    def note_title(self, count: int) -> None:
        if count:
            self.notes.append(
                f"{self.source}: passed over {count} {self.unit}(s) above the header."
            )

    def _ragged(self, place: int, wanted: int, found: int) -> UsageError:
        first = "the first row" if self.options.no_header else "the header"
        return self.error(
            place,
            f"{first} has {wanted} fields and this row has {found}. "
            "Add what is missing, or put quotes around a text that holds the separator.",
        )

    def _text(self, place: int, column: str, value: Any) -> str:
        if isinstance(value, ErrorCell):
            raise self.error(place, f"the cell {value.place} holds {value.code}. Correct it.")
        if column in self.lists and isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False, default=str)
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
        options: ReadOptions,
        take: Callable[[dict[str, list[str]]], None],
        size: int,
    ) -> None:
        super().__init__(source, wanted, options)
        self._take, self._size = take, size
        self.count = self._characters = 0

    def add(self, place: int, values: Sequence[Any]) -> None:
        super().add(place, values)
        self.count += 1
        self._characters += sum(len(column[-1]) for column in self.columns.values())
        if len(self) >= self._size or self._characters > _CHARACTERS_HELD:
            self.flush()

    def flush(self) -> None:
        self._take(self.columns)
        self.places, self.columns = [], {name: [] for name in self.wanted}
        self._characters = 0


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{source} unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample."
        )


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
                f"{source} has no column '{name}'. Its columns: {found or 'none'}.", name
            )
        if len(matches) > 1:
            raise UsageError(f"{source} has {len(matches)} columns named '{name}'. Rename one.")
        indices.append(matches[0])
    return indices
