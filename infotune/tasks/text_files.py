"""Read a user's text file, however their editor or spreadsheet encoded it."""

import codecs
from collections.abc import Callable
from pathlib import Path

from infotune.errors import UsageError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(file: Path, notify: Callable[[str], None]) -> str:
    """The content, with line feeds for line ends."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file} ({error.strerror}). Check the path.") from error
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise UsageError(f"{file}, line {line}: not valid {encoding}. Save it as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{file}, line {line}: binary data, not text. Save it as UTF-8 text.")
    if encoding == "cp1252":
        notify(f"{file} is not UTF-8, and is read as Windows-1252.")
    # Old DOS tools end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    if content[:4].count(0) == 2:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    if content.isascii():
        return "utf-8"
    # Windows-1252 is seldom valid UTF-8 by chance, so a mix of the two is refused as bad UTF-8.
    valid = content.decode("utf-8", "ignore").encode()
    bad = len(content) - len(valid)
    good = len(valid) - len(valid.decode().encode("ascii", "ignore"))
    return "cp1252" if good < bad / 10 else "utf-8"
