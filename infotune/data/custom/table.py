"""The wanted columns of one source as text, how they are found by name, and the limits on size."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from infotune.errors import UsageError
from infotune.messages import collected_messages, counted, user_log
from infotune.request.data import FileOptions
from infotune.study.files import as_typed

MAX_FILE_BYTES = 2 * 2**30
MAX_ROWS, MAX_CHARACTERS, MAX_CELL_CHARACTERS = 4_000_000, 10**9, 1_000_000
NO_HEADER = "If the file has no header, pass --no-header, and name columns as in --text 2."
HEADER_ROWS = 50  # how far down a header is looked for
_HELD_UNMEASURED = 0.15  # the share of a limit from which a source is measured before it is held

# Each row's line or position, and its values.
Records = Iterable[tuple[int, Sequence[Any]]]
Given = TypeVar("Given")
Found = TypeVar("Found")


class MissingColumnError(UsageError):
    def __init__(self, cause: str, column: str, cure: str) -> None:
        self.cause, self.column = cause, column
        super().__init__(f"{cause} {cure}")


class Untyped(str):
    """A value as it is written, where that does not tell a name from a number."""


@dataclass
class Table:
    source: str
    wanted: Sequence[str]
    options: FileOptions = field(default_factory=FileOptions)
    labels: Sequence[str] = ()  # those of the wanted columns, whose lists and mappings become JSON
    unit: str = "line"  # what `places` count
    has_types: bool = True  # or else a value is text, whatever it stands for
    is_sheet: bool = False  # so an apostrophe may keep a cell from being a formula
    files: Sequence[str] = ()  # if each place is a file
    strings: set[str] = field(default_factory=set)  # the label columns that are typed as text
    class_names: dict[str, list[str]] = field(default_factory=dict)  # declared, by column

    def __post_init__(self) -> None:
        if len(set(map(plain, self.wanted))) < len(self.wanted):
            raise UsageError(f"{', '.join(self.wanted)} names a column twice. Name each once.")
        self.places: list[int] = []
        self.columns: dict[str, list[str]] = {name: [] for name in self.wanted}

    def __len__(self) -> int:
        return len(self.places)

    def error(self, place: int, message: str) -> UsageError:
        where = self.files[place] if self.files else f"{self.source}, {self.unit} {place}"
        return UsageError(f"{where}: {message}")

    def fill(self, read: Callable[[Self], Records]) -> Self:
        """Hold every row. A large source is first measured, in a pass that holds none."""
        rows, characters = _HELD_UNMEASURED * MAX_ROWS, _HELD_UNMEASURED * MAX_CHARACTERS
        for place, cells in self.as_text(read(self)):
            self.places.append(place)
            for column, cell in zip(self.columns.values(), cells, strict=True):
                column.append(cell)
                characters -= len(cell)
            if characters < 0 or len(self.places) > rows:
                with collected_messages():
                    self._check_size(read(replace(self)))
                rows, characters = MAX_ROWS, float("inf")
        return self

    def as_text(self, records: Records) -> Iterator[tuple[int, list[str]]]:
        names, place = [plain(name) for name in self.wanted], None
        # With one column, a text may well be the word that heads it.
        may_repeat = len(names) > 1 and not self.options.no_header
        for place, values in records:
            cells = [self._text(place, *each) for each in zip(self.wanted, values, strict=True)]
            if may_repeat and cells[0].casefold() == names[0] and [*map(plain, cells)] == names:
                raise self.error(place, "the header is repeated. Delete it here.")
            yield place, cells
        if place is None:
            raise UsageError(f"{self.source} has no rows. Add some.")

    def header_in(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Find the first row with every wanted name. One name alone may be a row's text."""
        widest = 0
        for start, row in enumerate(rows):
            names, filled = set(map(plain, row)), sum(bool(cell.strip()) for cell in row)
            is_clear = len(self.wanted) > 1 or filled > widest
            if is_clear and names.issuperset(map(plain, self.wanted)):
                return start
            widest = max(widest, filled)
        return None

    def find(self, header: Sequence[str], cure: str = "") -> list[list[int]]:
        """List the places of each wanted column, which may repeat."""
        found = []
        for name in self.wanted:
            alike = [i for i, each in enumerate(header) if plain(each) == plain(name)]
            found.append([i for i in alike if header[i] == name] or alike)
            if not alike:
                known = ", ".join(repr(each.strip()[:40]) for each in header[:30] if each.strip())
                cause = f"{self.source} has no column '{name}'. Its columns: {known or 'none'}."
                flag = "--label" if name in self.labels else "its flag, such as --text"
                raise MissingColumnError(cause, name, f"Name yours with {flag}. {cure}".strip())
        return found

    def under(self, header: Sequence[str], records: Records, cure: str = "") -> Records:
        """Pick the wanted values out of whole rows. A row without any values is an empty one."""
        found, empty, passed = self.find(header, cure), list[int](), 0
        is_single = sum(bool(name.strip()) for name in header) == 1
        repeated = [name for name, each in zip(self.wanted, found, strict=True) if each[1:]]
        firsts = [each[0] for each in found]
        for place, row in records:
            if not row:
                empty += [place] * is_single  # there, it is the only way to write an empty text
                passed += not is_single
                continue
            while empty:
                yield empty.pop(0), [""]
            if repeated:
                pairs = zip(self.wanted, found, strict=True)
                yield place, [self._merged(name, [row[i] for i in each]) for name, each in pairs]
            else:
                yield place, [row[index] for index in firsts]
        if passed:
            user_log.info(f"{self.source}: passed over {counted(passed, 'empty ' + self.unit)}.")
        for name in repeated:
            user_log.info(f"{self.source}: the columns named '{name}' are read as one.")

    def note_title(self, count: int) -> None:
        if count:
            user_log.info(
                f"{self.source}: passed over {counted(count, self.unit)} above the header."
            )

    def _merged(self, name: str, values: Sequence[Any]) -> Any:
        filled = [*dict.fromkeys(str(each).strip() for each in values if each not in (None, ""))]
        return filled if name in self.labels and filled else "\n".join(filled)

    def _check_size(self, records: Records) -> None:
        characters = 0
        for rows, (_, values) in enumerate(records, 1):
            characters += sum(map(len, map(str, values)))
            if rows > MAX_ROWS or characters > MAX_CHARACTERS:
                limit = (
                    f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_CHARACTERS:,} characters"
                )
                raise UsageError(f"{self.source} is over the limit of {limit}. Use a sample.")

    def _text(self, place: int, column: str, value: Any) -> str:
        if self.has_types:
            value = self._typed_as_text(place, column, value)
        text: str = (value if isinstance(value, str) else json.dumps(value)).strip()
        if len(text) > MAX_CELL_CHARACTERS:
            limit = f"{MAX_CELL_CHARACTERS:,} characters"
            raise self.error(place, f"'{column}' is over the limit of {limit}. Cut it.")
        return as_typed(text) if self.is_sheet and text.startswith("'") else text

    def _typed_as_text(self, place: int, column: str, value: Any) -> str:
        if column in self.labels:
            if str in map(type, value if isinstance(value, list | dict) else [value]):
                self.strings.add(column)
            if isinstance(value, list | dict):
                return json.dumps(value, default=str)
        if isinstance(value, list | dict | bytes):
            kind = type(value).__name__
            raise self.error(place, f"'{column}' holds a {kind}. Give each row one text or number.")
        text = "" if value is None or value != value else str(value)  # NaN is not itself
        if not text.isascii() and text.encode(errors="replace").decode() != text:
            raise self.error(place, f"'{column}' holds half a character. Remove it.")
        return (
            text.lower()
            if isinstance(value, bool)
            else text.replace("\r\n", "\n").replace("\r", "\n")
        )


def first_that_fits(candidates: Iterable[Given], read: Callable[[Given], Found]) -> Found:
    """Read the first of several sets of columns that the data has."""
    faults = []
    for candidate in candidates:
        try:
            return read(candidate)
        except MissingColumnError as error:
            faults.append(error)
    raise min(faults, key=lambda fault: "," in fault.column)


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{source} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample.")


def plain(name: str) -> str:
    """Normalise a name's case and spacing."""
    return " ".join(name.split()).casefold()


def positions(width: int) -> list[str]:
    """Name the columns of a file that has no header."""
    return [str(place) for place in range(1, width + 1)]
