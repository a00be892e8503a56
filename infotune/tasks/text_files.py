"""Read a user's text file, however their editor or spreadsheet encoded it."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from infotune.errors import UsageError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What the error handler `surrogateescape` puts in place of a byte that it cannot decode.
_UNDECODED = re.compile("[\udc80-\udcff]")
_BLOCK_BYTES = 2**20


class TextFile:
    """Iterates over a file's lines, any number of times, without holding them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        try:
            self._encoding = _encoding(path)
        except OSError as error:
            raise UsageError(f"cannot read {path} ({error.strerror}). Check the path.") from error
        if self._encoding == "cp1252":
            self.notes.append(f"{path} is not UTF-8, and is read as Windows-1252.")

    def __iter__(self) -> Iterator[str]:
        number = 0
        with self.path.open(encoding=self._encoding, errors="surrogateescape") as stream:
            try:
                for number, line in enumerate(stream, 1):
                    if "\0" in line:
                        raise self._fault(number, "binary data, not text")
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self._fault(number, f"not valid {self._encoding}")
                    if line.endswith("\n"):
                        yield line
                    elif line := line.removesuffix("\x1a"):  # old DOS tools end with Ctrl-Z
                        yield line + "\n"
            except UnicodeError:
                raise self._fault(number + 1, f"not valid {self._encoding}") from None

    def _fault(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.path}, line {line}: {problem}. Save it as UTF-8 text.")


def _encoding(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(4)
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        if start.count(0) == 2:
            return "utf-16-be" if start[0] == 0 else "utf-16-le"
        stream.seek(0)
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        good = bad = 0
        while block := stream.read(_BLOCK_BYTES):
            text = decoder.decode(block)
            valid = len(text.encode())
            good += valid - len(text.encode("ascii", "ignore"))
            bad += len(block) - valid
    # Windows-1252 is seldom valid UTF-8 by chance, so a mix of the two is refused as bad UTF-8.
    return "cp1252" if good < bad / 10 else "utf-8"
