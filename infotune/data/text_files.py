"""Read the lines of a user's text file, without holding them all."""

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


def lines_of(file: Path, encoding: str | None = None, source: str = "") -> Iterator[str]:
    """Messages call the file `source`, which differs from `file` if it was compressed.

    A code page must be named, since a detector is as sure of a wrong one as of the right one.
    """
    source, has_utf_8 = source or str(file), False
    cure = f"Save it as UTF-8, or pass {'another ' * bool(encoding)}--encoding."
    try:
        if not (guess := encoding or _detected(file)):
            raise UsageError(f"{source} is binary data. {cure}")
        name = guess if encoding or guess.lower().startswith("utf") else "utf-8"
        with file.open(encoding=name, errors="surrogateescape") as stream:
            lines = iter(partial(stream.readline, _MOST_LINE_CHARACTERS), "")
            for number, line in enumerate(lines, 1):
                if len(line) == _MOST_LINE_CHARACTERS:
                    raise UsageError(f"{source}, line {number} is too long. Split it.")
                if not line.isascii():
                    line.encode()  # which fails on a byte that is no text
                    line, has_utf_8 = line.removeprefix("\ufeff"), True
                yield line
    except UnicodeEncodeError as error:
        problem = f"not valid {name}"
        if guess != name and has_utf_8:
            problem = "the file is only partly UTF-8"
        elif guess != name:
            around = line[max(0, error.start - 20) : error.start + 20].strip()
            passage = around.encode(errors="surrogateescape").decode(str(guess), "replace")
            cure = (
                f"If it says {passage!r}, pass --encoding {guess}. "
                "If not, name its code page, or save it as UTF-8."
            )
        raise UsageError(f"{source}, line {number}: {problem}. {cure}") from None
    except UnicodeError:
        raise UsageError(f"{source}: not valid {name}. {cure}") from None
    except OSError as error:
        raise UsageError(f"cannot read {source} ({error.strerror}). Check the path.") from error


def _detected(file: Path) -> str | None:
    with file.open("rb") as stream:
        start = stream.read(_BYTES_TO_DETECT)
    return chardet.detect(
        start,
        max_bytes=_BYTES_TO_DETECT,
        prefer_superset=False,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
    )["encoding"]
