"""Unpack a compressed file, up to the limit on size."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infotune.data.custom.table import check_unpacked
from infotune.errors import UsageError, first_line

_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")
_BLOCK_BYTES = 2**22


@contextmanager
def unpacked(file: Path) -> Iterator[Path]:
    """Give the file itself, or a temporary copy with the suffix of what it holds."""
    if file.suffix.lower() not in COMPRESSIONS:
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            name, stream = _open(file)
            copy = Path(folder, "content").with_suffix(Path(name).suffix)
            with stream, copy.open("wb") as out:
                while block := stream.read(_BLOCK_BYTES):
                    check_unpacked(str(file), out.tell() + len(block))
                    out.write(block)
        except (
            *(OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile),
            RuntimeError,  # a zip file with a password
        ) as error:
            raise UsageError(f"cannot unpack {file}: {first_line(error)}.") from error
        yield copy


def _open(file: Path) -> tuple[str, Any]:
    if opener := _OPENERS.get(file.suffix.lower()):
        return file.stem, opener(file)
    with zipfile.ZipFile(file) as archive:
        members = [
            member
            for member in archive.infolist()
            if not (member.is_dir() or Path(member.filename).name.startswith("."))
        ]
        if len(members) != 1:
            raise UsageError(f"{file} holds {len(members)} files. Unpack it, and name the folder.")
        check_unpacked(str(file), members[0].file_size)
        return members[0].filename, archive.open(members[0])
