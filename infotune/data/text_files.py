"""Read the lines of a user's text file, without holding them all."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import chardet

from infotune.errors import UsageError
from infotune.messages import user_log

_BYTES_TO_DETECT = 2**26
_MOST_LINE_CHARACTERS = 2**29
# What Windows and spreadsheets save. Each further candidate would make wrong guesses likelier.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "koi8-r"),
]
_BEYOND_ASCII = re.compile(r".{0,15}[^\x00-\x7f].{0,15}")


def lines_of(file: Path, encoding: str | None = None, source: str = "") -> Iterator[str]:
    """Messages call the file `source`, which differs from `file` if it was compressed."""
    source, passage, cure = source or str(file), "", "Save it as UTF-8 text, or pass --encoding."
    try:
        if not (name := encoding or _detected(file)):
            raise UsageError(f"{source} is binary data. {cure}")
        with file.open(encoding=name, errors="surrogateescape") as stream:
            lines = iter(partial(stream.readline, _MOST_LINE_CHARACTERS), "")
            for number, line in enumerate(lines, 1):
                if len(line) == _MOST_LINE_CHARACTERS:
                    raise UsageError(f"{source}, line {number} is too long. Split it.")
                if not line.isascii():
                    line.encode()  # which fails on a byte that is no text
                    line = line.removeprefix("\ufeff")
                    passage = passage or "".join(_BEYOND_ASCII.findall(line[:100_000])[:1])
                yield line
    except UnicodeError as error:
        where = f", line {number}" if isinstance(error, UnicodeEncodeError) else ""
        raise UsageError(f"{source}{where}: not valid {name}. {cure}") from None
    except OSError as error:
        raise UsageError(f"cannot read {source} ({error.strerror}). Check the path.") from error
    if passage and not encoding and not name.lower().startswith("utf"):
        if "\ufffd" not in passage.encode(name).decode(errors="replace"):
            raise UsageError(f"{source} is only partly UTF-8, which garbles {passage!r}. {cure}")
        user_log.warning(
            f"{source} is not UTF-8, and is read as {name}, so that it has {passage!r}. "
            "If that is garbled, pass --encoding."
        )


def _detected(file: Path) -> str | None:
    with file.open("rb") as stream:
        start = stream.read(_BYTES_TO_DETECT)
    name = chardet.detect(
        start,
        max_bytes=_BYTES_TO_DETECT,
        prefer_superset=False,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
    )["encoding"]
    return "utf-8" if name == "ascii" else name
