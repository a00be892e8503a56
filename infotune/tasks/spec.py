"""The user's description of their own data, from flags or from a task file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from infotune.config import Frozen, Kind, read_yaml
from infotune.errors import UsageError, unknown

_COLUMN_OPTIONS = ("text", "text_pair", "label", "split_column", "kind", "skip_unlabelled")


class DataSpec(Frozen, coerce_numbers_to_str=True):
    data: str = Field(min_length=1)
    name: str | None = None
    text: str = "text"
    text_pair: str | None = None
    label: list[str] = Field(default=["label"], min_length=1)
    split_column: str | None = None
    kind: Kind | None = None
    metric: list[str] = []
    skip_unlabelled: bool = False

    @field_validator("label", "metric", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class FramesSpec(DataSpec):
    """Data that the calling program holds. `data` is only what messages call it."""

    frames: Any = Field(exclude=True, repr=False)


def column_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that say how to read the user's data, if they were given."""
    return {name: options[name] for name in _COLUMN_OPTIONS if options.get(name)}


def tasks_or_data(
    tasks: Sequence[str] | None, data: object, columns: Mapping[str, Any]
) -> list[str | DataSpec]:
    """Return the named tasks, or else the description of the user's data."""
    if not isinstance(data, str | None):
        return [FramesSpec(data="data", frames=data, **columns)]
    if data:
        return [DataSpec(data=data, **columns)]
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
        raise UsageError(f"{file}, '{fault['loc'][0]}': {fault['msg']}. Fix it.") from None
    if spec.data.startswith("hf:"):
        return spec
    return spec.model_copy(update={"data": str(file.parent / Path(spec.data).expanduser())})
