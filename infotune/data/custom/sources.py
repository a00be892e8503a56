"""Read what `--data` names into tables, each with the split that it belongs to."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from infotune.data.custom.arrow import read_frame
from infotune.data.custom.files import COMPRESSIONS, READERS, read_text_files, read_whole
from infotune.data.custom.table import MissingColumnError, Records, Table
from infotune.data.spec import DataSpec, FramesSpec
from infotune.errors import UsageError, first_line
from infotune.messages import user_log
from infotune.request.values import split as listed_paths

HUB_PREFIX = "hf:"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|eml|\d+))?", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-\d+")
_NAMES_SHOWN = 30

Tables = list[tuple[str, Table]]
# A split's name, what messages call its source, and what reads it.
_Part = tuple[str, str, Callable[[Table], Records]]


def read_tables(spec: DataSpec, wanted: Sequence[str]) -> Tables:
    """Read frames, a file, a folder or a Hub data set. Data that names no splits is all `train`."""
    tables = []
    for split, source, read in _parts(spec):
        try:
            tables.append((split, Table(source, wanted, spec, spec.label).fill(read)))
        except MissingColumnError as error:
            if split == "train" or error.column not in spec.label:
                raise
            if not spec.skip_unlabelled:
                cure = f"Pass --skip-unlabelled to cut a new {split} split out of train."
                raise UsageError(f"{error.cause} {cure}") from None
            user_log.info(f"{source} is not used, since it has no column '{error.column}'.")
    return tables


def _parts(spec: DataSpec) -> list[_Part]:
    data, path = spec.data, Path(spec.data).expanduser()
    saved = (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()
    if isinstance(spec, FramesSpec):
        return _frame_parts(data, spec.frames)
    if saved or data.startswith(HUB_PREFIX):
        return _frame_parts(data, _load_with_datasets(data))
    if path.is_dir():
        return _folder_parts(path)
    if missing := [file for file in paths_in(data) if not file.is_file()]:
        raise UsageError(f"{missing[0]} does not exist. Name a file, a folder or hf:NAME.")
    return [("train", str(file), partial(read_whole, file)) for file in paths_in(data)]


def paths_in(data: str) -> list[Path]:
    """List what `--data` names, which may be several files with commas between them."""
    return [Path(each).expanduser() for each in listed_paths(str(Path(data).expanduser()))]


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
        parts.append((split, str(texts[0].parents[1]), partial(read_text_files, texts)))
    read = {file for _, file in files}.union(*classes.values())
    entered = {parent for file in read for parent in file.parents}
    if unread := [str(path.relative_to(folder)) for path in _unread(folder, read, entered)]:
        why = "table whose name says train, validation or test" if files else "class's text file"
        names = ", ".join(unread[:_NAMES_SHOWN]) + ", …" * (len(unread) > _NAMES_SHOWN)
        user_log.info(f"{folder}: what is no {why} is not read ({len(unread):,}): {names}.")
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
        is_table = inner.suffix.lower() in READERS or file.suffix.lower() == ".zip"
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
        files = (file for each in folders(parent) for file in _entries(each))
        return [file for file in files if file.is_file() and _TEXT_SUFFIX.fullmatch(file.suffix)]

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
    frames, parts = loaded if isinstance(loaded, Mapping) else {"train": loaded}, list[_Part]()
    for name, frame in ((str(name), frame) for name, frame in frames.items()):
        if not (
            hasattr(frame, "itertuples")
            or (hasattr(frame, "num_rows") and hasattr(frame, "features"))
        ):
            what = f"data['{name}']" if frames is loaded else "data"
            raise UsageError(
                f"{what} is a {type(frame).__name__}. Give data= a path, a pandas DataFrame, a "
                "datasets.Dataset, or a dict of either by split."
            )
        if name.lower() not in SPLIT_NAMES:
            user_log.info(f"{data}: the split '{name}' ({len(frame):,} rows) is not used.")
        else:
            source = f"{data}, split '{name}'" if isinstance(loaded, Mapping) else data
            parts.append((SPLIT_NAMES[name.lower()], source, partial(read_frame, frame)))
    if "train" not in [split for split, *_ in parts]:
        raise UsageError(
            f"{data} has no train split, only: {', '.join(map(str, frames))}. Use other data."
        )
    return parts
