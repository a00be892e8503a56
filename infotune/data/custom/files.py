"""The one reader of a user's files, for every command."""

import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from fsspec.compression import compr
from fsspec.utils import infer_compression

from infotune.data.custom.arrow import read_parquet
from infotune.data.custom.delimited import read_delimited
from infotune.data.custom.json_files import read_json
from infotune.data.custom.table import Records, Table, check_unpacked
from infotune.data.custom.workbook import read_xlsx
from infotune.data.text_files import lines_of
from infotune.errors import UsageError, first_line

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
READERS: dict[str, Callable[[Path, Table], Records]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
    # fastText's users name their files like cooking.train.
    **dict.fromkeys([".train", ".val", ".valid", ".validation", ".dev", ".test"], read_delimited),
}
_UNLABELLED_FOLDERS = ("unsup", "unsupervised", "unlabelled", "unlabeled")
_BLOCK_BYTES = 2**22


def read_file(file: Path, table: Table) -> Records:
    """Yield the rows of a file of any length, by its suffix."""
    if not file.is_file():
        raise UsageError(f"{file} does not exist, or is no file. Check the path.")
    with tempfile.TemporaryDirectory() as folder:
        content = _unpacked(file, Path(folder)) if file.suffix.lower() in COMPRESSIONS else file
        if (reader := READERS.get(content.suffix.lower())) is None:
            raise UsageError(
                f"cannot read {file}. Save it as one of: {', '.join(list(READERS)[:8])}. "
                f"{', '.join(COMPRESSIONS)} may follow."
            )
        yield from reader(content, table)


def read_whole(file: Path, table: Table) -> Records:
    """Yield the rows of a file that is to be held in memory."""
    check_unpacked(str(file), file.stat().st_size if file.is_file() else 0)
    return read_file(file, table)


def read_text_files(files: Sequence[Path], table: Table) -> Records:
    """Read each file as one text, whose label is the name of its folder."""
    check_unpacked(table.source, sum(file.stat().st_size for file in files))
    table.files, table.has_types = [*map(str, files)], False
    texts = ("".join(lines_of(file, table.options.encoding)) for file in files)
    labels = (f.parent.name * (f.parent.name.lower() not in _UNLABELLED_FOLDERS) for f in files)
    return table.under(["text", "label"], enumerate(zip(texts, labels, strict=True)))


def _unpacked(file: Path, folder: Path) -> Path:
    try:
        with ExitStack() as stack:
            raw, name = stack.enter_context(file.open("rb")), file.stem
            if file.suffix.lower() == ".zip":
                archive = zipfile.ZipFile(raw)
                names = [n for n in archive.namelist() if n[-1] != "/" and Path(n).name[0] != "."]
                if len(names) != 1:
                    raise UsageError(
                        f"{file} holds {len(names)} files. Unpack it, and name the folder."
                    )
                name, stream = names[0], archive.open(names[0])
            else:
                stream = compr[infer_compression(file.name.lower())](raw, mode="rb")
            copy = (folder / "content").with_suffix(Path(name).suffix)
            out = stack.enter_context(copy.open("wb"))
            while block := stream.read(_BLOCK_BYTES):
                check_unpacked(f"{file}, once unpacked,", out.tell() + out.write(block))
    # A zip file with a password raises a RuntimeError.
    except (
        OSError,
        EOFError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        raise UsageError(f"cannot unpack {file}: {first_line(error)}.") from error
    return copy
