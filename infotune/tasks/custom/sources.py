"""Read what `--data` names into tables, each with the split that it belongs to."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from infotune.errors import UsageError, first_line
from infotune.messages import user_log
from infotune.tasks.custom.delimited import read_delimited
from infotune.tasks.custom.structured import read_json, read_parquet, read_xlsx
from infotune.tasks.custom.table import MAX_FILE_BYTES, Table
from infotune.tasks.spec import DataSpec, FramesSpec

HUB_PREFIX = "hf:"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
}
_SHARD = re.compile(r"-\d+-of-\d+")

Tables = list[tuple[str, Table]]


def read_tables(spec: DataSpec, wanted: Sequence[str]) -> Tables:
    """Read frames, a file, a folder or a Hub data set. Data that names no splits is all `train`."""
    data, path = spec.data, Path(spec.data).expanduser()
    saved = (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()
    if isinstance(spec, FramesSpec):
        tables = _read_parts(data, spec.frames, wanted)
    elif saved or data.startswith(HUB_PREFIX):
        tables = _read_parts(data, _load_with_datasets(data), wanted)
    elif path.is_dir():
        tables = [(split, read_table(file, wanted)) for split, file in _split_files(path)]
    elif path.is_file():
        tables = [("train", read_table(path, wanted))]
    else:
        raise UsageError(f"{path} does not exist. Name a file, a folder or hf:NAME.")
    for _, table in tables:
        if not len(table):
            raise UsageError(f"{table.source} has no rows. Add some, or leave it out.")
        for note in table.notes:
            user_log.info(note)
    return tables


def read_file(file: Path, table: Table) -> None:
    if not file.is_file():
        raise UsageError(f"{file} does not exist, or is no file. Check the path.")
    if file.suffix.lower() not in _READERS:
        raise UsageError(f"cannot read {file}. Save it as one of: {', '.join(_READERS)}.")
    _READERS[file.suffix.lower()](file, table)


def read_table(file: Path, wanted: Sequence[str]) -> Table:
    if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample.")
    table = Table(str(file), wanted)
    read_file(file, table)
    return table


def _split_files(folder: Path) -> list[tuple[str, Path]]:
    found: list[tuple[str, Path]] = []
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() not in _READERS or file.name.startswith((".", "~$")):
            continue
        words = re.findall("[a-z]+", file.stem.lower())
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if len(splits) != 1:
            user_log.info(
                f"{file} is not read: its name does not say one of train, validation or test."
            )
            continue
        split = splits.pop()
        for other in (other for name, other in found if name == split):
            if _SHARD.sub("-", other.name) != _SHARD.sub("-", file.name):
                raise UsageError(f"{other} and {file} are both the {split} split. Move one away.")
        found.append((split, file))
    if "train" not in dict(found):
        raise UsageError(f"{folder} has no train file, such as train.csv. Add one, or name a file.")
    return found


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


def _read_parts(data: str, loaded: Any, wanted: Sequence[str]) -> Tables:
    from infotune.tasks.custom.frames import parts_of, table_of

    parts, tables = parts_of(loaded), []
    for name, part in parts.items():
        if name.lower() not in SPLIT_NAMES:
            user_log.info(f"{data}: the split '{name}' ({len(part):,} rows) is not used.")
        else:
            source = f"{data}, split '{name}'" if isinstance(loaded, Mapping) else data
            tables.append((SPLIT_NAMES[name.lower()], table_of(part, source, wanted)))
    if "train" not in dict(tables):
        raise UsageError(f"{data} has no train split, only: {', '.join(parts)}. Use other data.")
    return tables
