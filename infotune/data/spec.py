"""The user's description of their own data, from flags or from a task file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator

from infotune.config import Frozen, Kind, read_yaml
from infotune.errors import UsageError, unknown


class ReadOptions(Frozen, coerce_numbers_to_str=True):
    """How a file is read. What is not given is found out."""

    no_header: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    quoting: Literal["csv", "none"] | None = None
    sheet: str | None = None
    label_separator: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"'{name}' is no encoding, as utf-8 and cp1251 are") from None
        return name

    @field_validator("delimiter", "label_separator")
    @classmethod
    def _one_character(cls, mark: str | None) -> str | None:
        mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(mark or "", mark)
        if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
            raise ValueError(f"'{mark}' cannot separate. Give one character, tab or space")
        return mark


class DataSpec(ReadOptions):
    data: str = Field(min_length=1)
    name: str | None = None
    text: str = "text"
    text_pair: str | None = None
    label: list[str] = Field(default=["label"], min_length=1)
    split_column: str | None = None
    kind: Kind | None = None
    metric: list[str] = []
    skip_unlabelled: bool = False
    group: str | None = None
    validation_size: float | None = None
    test_size: float | None = None
    split_seed: int = Field(default=0, ge=0)

    @field_validator("validation_size", "test_size")
    @classmethod
    def _share_or_count(cls, size: float | None) -> float | None:
        if size is not None and not (0 < size < 1 or (size >= 2 and size.is_integer())):
            raise ValueError(f"{size:g} is no share, such as 0.2, and no number of rows")
        return size

    @field_validator("label", "metric", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class FramesSpec(DataSpec):
    """Data that the calling program holds. `data` is only what messages call it."""

    frames: Any = Field(exclude=True, repr=False)


def column_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that say how to read the user's data, if they were given."""
    names = [name for name in DataSpec.model_fields if name not in ("data", "name", "metric")]
    return {n: options[n] for n in names if options.get(n) or type(options.get(n)) is float}


Options = TypeVar("Options", bound=ReadOptions)


def from_flags(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Check the values that `kind` has a field for, and name the flag of a wrong one."""
    try:
        return kind.model_validate({n: v for n, v in values.items() if n in kind.model_fields})
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise UsageError(f"--{flag}: {fault['msg'].removeprefix('Value error, ')}.") from None


def tasks_or_data(
    tasks: Sequence[str] | None, data: object, columns: Mapping[str, Any]
) -> list[str | DataSpec]:
    """Return the named tasks, or else the description of the user's data."""
    if not isinstance(data, str | None):
        return [from_flags(FramesSpec, {"data": "data", "frames": data, **columns})]
    if data:
        return [from_flags(DataSpec, {"data": data, **columns})]
    if not tasks:
        raise UsageError("--data is empty. Give it a file, a folder or hf:NAME.")
    if columns:
        flag = next(iter(columns)).replace("_", "-")
        raise UsageError(f"--{flag} goes with --data. With --task, put it in a task file.")
    return list(tasks)


def read_task_file(file: Path) -> DataSpec:
    content = read_yaml(file)
    if not isinstance(content, dict):
        raise UsageError(f"{file} describes no task. Give it at least a line `data: FILE`.")
    values = {str(key).replace("-", "_"): value for key, value in content.items()}
    for key in values:
        if key not in DataSpec.model_fields:
            raise unknown("key", key, DataSpec.model_fields, owner=str(file))
    try:
        spec = DataSpec.model_validate({"name": file.stem} | values)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = fault["msg"].removeprefix("Value error, ")
        raise UsageError(f"{file}, '{fault['loc'][0]}': {problem}. Fix it.") from None
    if spec.data.startswith("hf:"):
        return spec
    return spec.model_copy(update={"data": str(file.parent / Path(spec.data).expanduser())})
