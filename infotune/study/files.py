"""Write files so that a reader, or a crash, never meets half of one."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

_FORMULA = re.compile(r"['\s]*[=+\-@]")
# A number, or a label such as `+` or `+/-`.
_HARMLESS = re.compile(r"[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+\-/]+", re.ASCII | re.IGNORECASE)
# Without a function, a sheet or a program's name, a spreadsheet has nothing to run.
_PLAIN_ID = re.compile(r"[+-][\w .-]*")


class Id(str):
    """A cell that must come back as it was, so that tables can be joined on it."""


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not by process id, which two nodes on one shared path may have in common.
    draft, replaced = (path.with_name(f".{uuid.uuid4().hex}.partial") for _ in range(2))
    try:
        draft.touch()
        usual_mode = draft.stat().st_mode
        draft.unlink()
        yield draft
        # safetensors makes files that only their owner can read, whatever the umask.
        for file in [draft, *draft.rglob("*")]:
            if file.is_file():
                file.chmod(usual_mode)
        if path.is_dir():  # a folder cannot be renamed onto one that holds anything
            path.replace(replaced)
        draft.replace(path)
    finally:
        if replaced.exists() and not path.exists():
            replaced.replace(path)
        for leftover in (draft, replaced):
            if leftover.is_dir():
                shutil.rmtree(leftover)
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, *parts: Any) -> None:
    """Write these bytes or arrays, one after another."""
    with atomically(path) as draft, draft.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def write_arrays(path: Path, arrays: Mapping[str, NDArray]) -> None:
    """Write a safetensors file that states its own hash, for `is_whole`."""
    arrays = {name: np.ascontiguousarray(each) for name, each in arrays.items()}
    plain = safetensors.numpy.save(arrays)
    hashed = hashlib.sha256(plain[8 + int.from_bytes(plain[:8], "little") :]).hexdigest()
    write_bytes(path, safetensors.numpy.save(arrays, {"sha256": hashed}))


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, as_json(content))


def as_json(content: Any) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_text(path, csv_lines([header]) + csv_lines(rows))


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def inert(cell: Any) -> Any:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula.

    A list becomes JSON.
    """
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, Id) and _PLAIN_ID.fullmatch(cell):
        return cell
    if isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_typed(cell: str) -> str:
    """Take away the apostrophe that `inert` puts before a text."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
