"""Read data that a program holds: a pandas DataFrame, a `datasets.Dataset`, or splits of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from infotune.errors import UsageError
from infotune.tasks.custom.structured import add_arrow
from infotune.tasks.custom.table import MAX_FILE_BYTES, Table, find_columns


def parts_of(data: Any) -> dict[str, Any]:
    """Name the data's parts by their split. Data without splits is all `train`."""
    import datasets

    parts = dict(data) if isinstance(data, Mapping) else {"train": data}
    for name, part in parts.items():
        if not isinstance(part, pd.DataFrame | datasets.Dataset):
            what = f"data['{name}']" if isinstance(data, Mapping) else "data"
            raise UsageError(
                f"{what} is a {type(part).__name__}. Give data= a path, a pandas DataFrame, a "
                "datasets.Dataset, or a dict of either by split."
            )
    return {str(name): part for name, part in parts.items()}


def table_of(part: Any, source: str, wanted: Sequence[str]) -> Table:
    table = Table(source, wanted)
    if isinstance(part, pd.DataFrame):
        _add_frame(table, part)
    elif part.data.nbytes > MAX_FILE_BYTES:
        raise UsageError(f"{source} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample.")
    else:
        arrow = part.with_format("arrow")[:]
        add_arrow(table, arrow.schema, arrow.to_batches())
    return table


def _add_frame(table: Table, frame: pd.DataFrame) -> None:
    table.unit = "position"  # as for `iloc`
    places = find_columns(table.source, [str(name) for name in frame.columns], table.wanted)
    columns = []
    for name, place in zip(table.wanted, places, strict=True):
        column = frame.iloc[:, place]
        if isinstance(column.dtype, pd.CategoricalDtype):
            table.class_names[name] = [str(each) for each in column.cat.categories]
        columns.append([_plain(cell) for cell in column.astype(object).where(column.notna(), None)])
    for position, row in enumerate(zip(*columns, strict=True)):
        table.add(position, row)


def _plain(cell: Any) -> Any:
    """Turn NumPy's values into Python's, and any collection into a list, which a table refuses."""
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple | set) else cell
