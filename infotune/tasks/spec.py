"""The user's description of their own data, from flags or from a task file."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from infotune.config import Frozen, Kind, read_yaml
from infotune.errors import UsageError, unknown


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
        raise UsageError(f"{file}, '{fault['loc'][0]}': {fault['msg']}. Mend it.") from None
    if spec.data.startswith("hf:"):
        return spec
    return spec.model_copy(update={"data": str(file.parent / Path(spec.data).expanduser())})
