"""Read what `--data` names into tables, each with the split that it belongs to."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from infotune.data.custom.arrow import read_parquet
from infotune.data.custom.compressed import COMPRESSIONS, unpacked
from infotune.data.custom.delimited import read_delimited
from infotune.data.custom.json_files import read_json
from infotune.data.custom.plain_text import is_text_file, read_text_files
from infotune.data.custom.table import MAX_FILE_BYTES, MissingColumnError, Table, check_unpacked
from infotune.data.custom.workbook import read_xlsx
from infotune.data.spec import DataSpec, FramesSpec
from infotune.errors import UsageError, first_line
from infotune.messages import user_log

HUB_PREFIX = "hf:"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
Reader = Callable[[Path, Table], None]
_READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
}
_SHARD = re.compile(r"-\d+-of-\d+")
_NAMES_SHOWN = 5

Tables = list[tuple[str, Table]]
# A split's name, what messages call its source, and what fills a table from it.
_Part = tuple[str, str, Callable[[Table], None]]


def read_tables(spec: DataSpec, wanted: Sequence[str]) -> Tables:
    """Read frames, a file, a folder or a Hub data set. Data that names no splits is all `train`."""
    tables = []
    for split, source, fill in _parts(spec):
        try:
            fill(table := Table(source, wanted, spec, lists=spec.label))
        except MissingColumnError as error:
            if split == "train" or error.column not in spec.label:
                raise
            if not spec.skip_unlabelled:
                cure = f"Pass --skip-unlabelled to cut a new {split} split out of train."
                raise UsageError(f"{error.cause} {cure}") from None
            user_log.info(f"{source} is not used, since it has no column '{error.column}'.")
            continue
        if not len(table):
            raise UsageError(f"{table.source} has no rows. Add some, or leave it out.")
        table.tell()
        tables.append((split, table))
    return tables


def read_file(file: Path, table: Table, readers: Mapping[str, Reader] | None = None) -> None:
    """Read a file by its suffix. `readers` replace the usual ones."""
    if not file.is_file():
        raise UsageError(f"{file} does not exist, or is no file. Check the path.")
    with unpacked(file) as content:
        if (reader := (readers or {}).get(content.suffix.lower(), _reader(content))) is None:
            raise UsageError(
                f"cannot read {file}. Save it as one of: {', '.join(_READERS)}. "
                f"{', '.join(COMPRESSIONS)} may follow."
            )
        if table.options.sheet and reader is not read_xlsx:
            table.notes.append(f"{file} is no workbook, so --sheet does nothing there.")
        reader(content, table)


def read_whole(file: Path, table: Table) -> None:
    if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample.")
    read_file(file, table)


def _reader(file: Path) -> Reader | None:
    suffix = file.suffix.lower()
    # fastText's users name their files like cooking.train.
    return read_delimited if suffix[1:] in SPLIT_NAMES else _READERS.get(suffix)


def _parts(spec: DataSpec) -> list[_Part]:
    data, path = spec.data, Path(spec.data).expanduser()
    saved = (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()
    if isinstance(spec, FramesSpec):
        return _frame_parts(data, spec.frames)
    if saved or data.startswith(HUB_PREFIX):
        return _frame_parts(data, _load_with_datasets(data))
    if path.is_dir():
        return _folder_parts(path)
    if path.is_file():
        return [("train", str(path), partial(read_whole, path))]
    raise UsageError(f"{path} does not exist. Name a file, a folder or hf:NAME.")


def _folder_parts(folder: Path) -> list[_Part]:
    files, classes = _split_files(folder), dict[str, list[Path]]()
    if "train" not in dict(files):
        files, classes = [], _class_files(folder)
    if not files and "train" not in classes:
        raise UsageError(
            f"{folder} has no train file, such as train.csv, and no folder of text files for "
            "each class. Add one, or name a file."
        )
    parts: list[_Part] = [(split, str(file), partial(read_whole, file)) for split, file in files]
    for split, texts in classes.items():
        check_unpacked(str(folder), sum(file.stat().st_size for file in texts))
        parts.append((split, str(texts[0].parents[1]), partial(read_text_files, texts)))
    read = {file for _, file in files}.union(*classes.values())
    unread = list(_unread(folder, read, {parent for file in read for parent in file.parents}))
    why = "it is no text file in a class's folder"
    if files:
        why = "it is no table whose name says one of train, validation or test"
    for path in unread[:_NAMES_SHOWN]:
        user_log.info(f"{path} is not read: {why}.")
    if rest := [str(path.relative_to(folder)) for path in unread[_NAMES_SHOWN:]]:
        more = ", …" * (len(rest) > 100)
        user_log.info(f"{len(rest):,} more are not read: {', '.join(rest[:100])}{more}.")
    return parts


def _entries(folder: Path) -> list[Path]:
    """List a folder without what systems and spreadsheets hide in it."""
    hidden = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith(hidden)]


def _unread(folder: Path, read: set[Path], entered: set[Path]) -> Iterator[Path]:
    for path in _entries(folder):
        if path in entered:
            yield from _unread(path, read, entered)
        elif path not in read:
            yield path


def _split_of(path: Path) -> str | None:
    words = re.findall("[a-z]+", path.name.lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def _split_files(folder: Path) -> list[tuple[str, Path]]:
    found: list[tuple[str, Path]] = []
    for file in _entries(folder):
        inner = Path(file.stem) if file.suffix.lower() in COMPRESSIONS else file
        is_table = _reader(inner) or file.suffix.lower() == ".zip"
        if not (file.is_file() and is_table and (split := _split_of(file))):
            continue
        if others := [other for name, other in found if name == split]:
            if inner is not file and others[0].name.startswith(inner.name):
                continue  # the archive beside its unpacked copy
            if _SHARD.sub("-", others[0].name) != _SHARD.sub("-", file.name):
                raise UsageError(
                    f"{others[0]} and {file} are both the {split} split. Move one away."
                )
        found.append((split, file))
    return found


def _class_files(folder: Path) -> dict[str, list[Path]]:
    """Find `CLASS/FILE` or `SPLIT/CLASS/FILE`, by split."""

    def folders(parent: Path) -> list[Path]:
        return [path for path in _entries(parent) if path.is_dir()]

    def texts(parent: Path) -> list[Path]:
        return [file for each in folders(parent) for file in _entries(each) if is_text_file(file)]

    found: dict[str, list[Path]] = {}
    for each in folders(folder):
        if split := SPLIT_NAMES.get(each.name.lower()):
            found.setdefault(split, []).extend(texts(each))
    found = found if "train" in found else {"train": texts(folder)}
    return {split: files for split, files in found.items() if files}


def _load_with_datasets(data: str) -> Any:
    import datasets
    import huggingface_hub.constants

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        if data.startswith(HUB_PREFIX):
            name, _, config = data.removeprefix(HUB_PREFIX).partition(":")
            return datasets.load_dataset(name, config or None)
        return datasets.load_from_disk(str(Path(data).expanduser()))
    except Exception as error:  # `datasets` raises many unrelated types
        raise UsageError(
            f"cannot load {data}: {first_line(error)}.\n"
            "Give --data hf:NAME, hf:NAME:CONFIG, or a folder that save_to_disk wrote."
        ) from error


def _frame_parts(data: str, loaded: Any) -> list[_Part]:
    from infotune.data.custom.frames import parts_of, read_frame

    frames, parts = parts_of(loaded), list[_Part]()
    for name, frame in frames.items():
        if name.lower() not in SPLIT_NAMES:
            user_log.info(f"{data}: the split '{name}' ({len(frame):,} rows) is not used.")
        else:
            source = f"{data}, split '{name}'" if isinstance(loaded, Mapping) else data
            parts.append((SPLIT_NAMES[name.lower()], source, partial(read_frame, frame)))
    if "train" not in [split for split, *_ in parts]:
        raise UsageError(f"{data} has no train split, only: {', '.join(frames)}. Use other data.")
    return parts
