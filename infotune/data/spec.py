"""The user's description of their own data, from flags or from a task file."""

import csv
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from infotune.config import read_yaml
from infotune.data.names import builtin_named, is_task_file
from infotune.errors import UsageError, unknown
from infotune.request.data import Columns, TaskFlags
from infotune.request.training import AnalysisRequest
from infotune.request.values import listed, split


class DataSpec(Columns):
    data: str = Field(min_length=1)
    name: str | None = None
    metric: Annotated[list[str], BeforeValidator(listed)] = []
    positive: str | None = None


class FramesSpec(DataSpec):
    """Data that the calling program holds. `data` is only what messages call it."""

    frames: Any = Field(exclude=True, repr=False)


def column_readings(given: list[str]) -> list[list[str]]:
    """List what the names may mean. `a,b` is one column if the data has it, and else two."""
    lines = csv.reader((" ".join(name.splitlines()) for name in given), skipinitialspace=True)
    parts = [name.strip() for names in lines for name in names]
    return [given, parts] if any("," in name for name in given) else [[n.strip() for n in given]]


def tasks_of(request: TaskFlags) -> list[str | DataSpec]:
    """Return the named tasks, or else the description of the user's data."""
    if request.task:
        return list(request.task)
    if isinstance(request.data, str):
        return [DataSpec(data=request.data, **request.given(Columns))]
    return [FramesSpec(data="data", frames=request.data, **request.given(Columns))]


def targets_of(request: AnalysisRequest) -> list[str | DataSpec]:
    """Read `--target`. A benchmark's name wins over a folder's, so a folder may need `./NAME`."""
    columns, targets = request.given(Columns), list[str | DataSpec]()
    for name in filter(None, request.target):
        is_task = builtin_named(name) or is_task_file(name)
        is_data = any(sign in name for sign in "./:") or Path(name).is_dir()
        targets.append(DataSpec(data=name, **columns) if is_data and not is_task else name)
    if columns and all(isinstance(target, str) for target in targets):
        flag = request.spelled(next(iter(columns)))
        raise UsageError(f"{flag} goes with a --target that is your own data. Leave it out.")
    return targets


def read_task_file(file: Path) -> DataSpec:
    content = read_yaml(file)
    if not isinstance(content, dict):
        raise UsageError(f"{file} describes no task. Give it at least a line `data: FILE`.")
    values = {str(key).replace("-", "_"): value for key, value in content.items()}
    for key in values:
        if key not in DataSpec.model_fields:
            raise unknown("key", key, DataSpec.model_fields, owner=str(file))
    spec = DataSpec.checked({"name": file.stem} | values, lambda name: f"{file}, '{name}'")
    if spec.data.startswith("hf:"):
        return spec
    whole = file.parent / Path(spec.data).expanduser()
    parts = (
        [whole]
        if whole.exists()
        else [file.parent / Path(p).expanduser() for p in split(spec.data)]
    )
    return spec.model_copy(update={"data": ",".join(map(str, parts))})
