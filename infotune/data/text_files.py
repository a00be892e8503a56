"""Read a user's text file, however their editor or spreadsheet encoded it."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import chardet

from infotune.errors import UsageError

_BYTES_TO_DETECT = 2**26
_MOST_LINE_CHARACTERS = 2**29
# What Windows and spreadsheets save. Each further candidate would make wrong guesses likelier.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "koi8-r"),
]
_ESCAPE = "surrogateescape"
_UNDECODED = re.compile("[\udc80-\udcff]")  # what `_ESCAPE` leaves of a byte that is no text
_BEYOND_ASCII = re.compile(r".{0,15}[^\x00-\x7f].{0,15}")


class TextFile:
    """Iterates over a file's lines, any number of times, without holding them all.

    Messages call the file `source`, which differs from `path` if it was compressed.
    """

    def __init__(self, path: Path, encoding: str | None = None, source: str = "") -> None:
        self._path, self._source = path, source or str(path)
        try:
            with path.open("rb") as stream:
                start = stream.read(_BYTES_TO_DETECT)
        except OSError as error:
            raise UsageError(f"cannot read {path} ({error.strerror}). Check the path.") from error
        found = encoding or chardet.detect(
            start, max_bytes=_BYTES_TO_DETECT, prefer_superset=False, include_encodings=_ENCODINGS
        ).get("encoding")
        name = codecs.lookup(str(found or "ascii")).name
        self._encoding = "utf-8" if name == "ascii" else name
        self.warnings = [] if encoding or self._encoding.startswith("utf") else self._doubt(found)

    def __iter__(self) -> Iterator[str]:
        number = 0
        with self._path.open(encoding=self._encoding, errors=_ESCAPE) as stream:
            try:
                lines = iter(partial(stream.readline, _MOST_LINE_CHARACTERS), "")
                for number, line in enumerate(lines, 1):
                    if "\0" in line:
                        raise self._fault(number, "binary data, not text")
                    if len(line) == _MOST_LINE_CHARACTERS:
                        raise UsageError(f"{self._source}, line {number} is too long. Split it.")
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self._fault(number, f"not valid {self._encoding}")
                    line = line.removeprefix("\ufeff") if number == 1 else line
                    if line.endswith("\n"):
                        yield line
                    elif line := line.removesuffix("\x1a"):  # old DOS tools end with Ctrl-Z
                        yield line + "\n"
            except UnicodeError:
                raise self._fault(number + 1, f"not valid {self._encoding}") from None

    def _doubt(self, name: object) -> list[str]:
        """Quote a passage, since only a reader can tell whether a code page is the right one."""
        for number, line in enumerate(self, 1):
            if not line.isascii() and (found := _BEYOND_ASCII.search(line)):
                if not _UNDECODED.search(line.encode(self._encoding).decode(errors=_ESCAPE)):
                    self._encoding = "utf-8"  # with a damaged line, which reading will name
                    break
                return [
                    f"{self._source} is not UTF-8, and is read as {name}, so that line {number} "
                    f"has {found[0]!r}. If that is garbled, pass --encoding."
                ]
        return []

    def _fault(self, line: int, problem: str) -> UsageError:
        cure = "Save it as UTF-8 text, or pass --encoding."
        return UsageError(f"{self._source}, line {line}: {problem}. {cure}")
