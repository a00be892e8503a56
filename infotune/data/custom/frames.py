"""Read data that a program holds: a pandas DataFrame, a `datasets.Dataset`, or splits of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from infotune.data.custom.arrow import add_arrow
from infotune.data.custom.table import Table, check_unpacked, find_columns
from infotune.errors import UsageError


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


def read_frame(part: Any, table: Table) -> None:
    if isinstance(part, pd.DataFrame):
        _add_frame(table, part)
    else:
        check_unpacked(table.source, part.data.nbytes)
        arrow = part.with_format("arrow")[:]
        add_arrow(table, arrow.schema, arrow.to_batches())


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
    """Turn NumPy's values into Python's, and any collection into a list."""
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    if isinstance(cell, dict):
        return {str(name): _plain(value) for name, value in cell.items()}
    return [_plain(each) for each in cell] if isinstance(cell, list | tuple | set) else cell
