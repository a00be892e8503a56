"""Texts outside a table: a text on each line, fastText's format, and a folder for each class."""

import re
from collections.abc import Iterable
from pathlib import Path

from infotune.data.custom.table import Table, find_columns
from infotune.data.text_files import TextFile

_COLUMNS = ("text", "label")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|eml|\d+))?", re.IGNORECASE)


def is_fasttext(lines: Iterable[str]) -> bool:
    first = next(filter(str.strip, lines), "")
    return _FASTTEXT_LABEL.search(first) is not None


def read_fasttext(lines: TextFile, table: Table) -> None:
    places, empty = find_columns(table.source, _COLUMNS, table.wanted), 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            empty += 1
            continue
        row = (_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line) or None)
        table.add(number, [row[place] for place in places])
    table.note_empty(empty)


def read_lines(file: Path, table: Table) -> None:
    lines = table.lines_of(file)
    if is_fasttext(lines):
        return read_fasttext(lines, table)
    for number, line in enumerate(lines, 1):
        table.add(number, [line])
    return None


def is_text_file(path: Path) -> bool:
    return path.is_file() and _TEXT_SUFFIX.fullmatch(path.suffix) is not None


def read_text_files(files: Iterable[Path], table: Table) -> None:
    """Read each file as one text, whose label is the name of its folder."""
    places, doubts = find_columns(table.source, _COLUMNS, table.wanted), []
    for number, file in enumerate(files):
        lines = TextFile(file, table.options.encoding)
        doubts += lines.warnings
        table.files.append(str(file))
        row = ("".join(lines), file.parent.name)
        table.add(number, [row[place] for place in places])
    if doubts:
        table.warnings.append(f"{len(doubts):,} file(s) have a guessed encoding. {doubts[0]}")
