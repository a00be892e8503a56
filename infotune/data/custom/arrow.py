"""Typed tables: Parquet files, pandas' DataFrames, and the Arrow tables of `datasets`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from infotune.data.custom.table import Records, Table, check_unpacked
from infotune.errors import UsageError, first_line


def read_parquet(file: Path, table: Table) -> Records:
    import pyarrow
    from pyarrow import parquet

    try:
        about, names = parquet.read_metadata(file), parquet.read_schema(file).names
        chosen = [names[index] for each in table.find(names) for index in each]
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(about.num_columns))
        sizes = (each.total_uncompressed_size for each in chunks if each.path_in_schema in chosen)
        check_unpacked(table.source, sum(sizes))
        # As a dictionary, a text that is repeated takes its memory once.
        flat = [name for name in chosen if name in about.schema.names]
        with parquet.ParquetFile(file, read_dictionary=flat) as source:
            yield from _arrow_rows(
                table, source.schema_arrow, source.iter_batches(4096, columns=chosen)
            )
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(
            f"cannot read {table.source}: {first_line(error)}. Save it again."
        ) from error


def read_frame(frame: Any, table: Table) -> Records:
    """Read a DataFrame, or a `datasets.Dataset`."""
    if not hasattr(frame, "iloc"):
        arrow = frame.with_format("arrow")[:]
        return _arrow_rows(table, arrow.schema, arrow.to_batches())
    table.unit = "position"  # as for `iloc`
    found = table.find([str(name) for name in frame.columns])
    for name, (place, *others) in zip(table.wanted, found, strict=True):
        if others:
            raise UsageError(
                f"{table.source} has {len(others) + 1} columns named '{name}'. Rename one."
            )
        if (column := frame.iloc[:, place]).dtype == "category":
            table.class_names[name] = [str(each) for each in column.cat.categories]
    part = frame.iloc[:, [each[0] for each in found]]
    rows = part.astype(object).where(part.notna(), None).itertuples(index=False, name=None)
    return enumerate(map(_plain, rows))


def _arrow_rows(table: Table, schema: Any, batches: Iterable[Any]) -> Records:
    table.unit = "row"
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    found = [schema.names[each[0]] for each in table.find(schema.names)]
    for name, column in zip(table.wanted, found, strict=True):
        if names := _class_names(features.get(column)):
            table.class_names[name] = names

    def values(column: Any, name: str) -> Iterator[Any]:
        cells, classes = (cell.as_py() for cell in column), table.class_names.get(name)
        return (_named(cell, classes) for cell in cells) if classes else cells

    parts = (
        zip(*map(values, batch.select(found).columns, table.wanted), strict=True)
        for batch in batches
    )
    return enumerate((row for part in parts for row in part), 1)


def _class_names(feature: Any) -> list[str]:
    """Return the names of a `ClassLabel`, or of a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    is_class = feature.get("_type") == "ClassLabel"
    return feature["names"] if is_class else _class_names(feature.get("feature"))


def _named(label: Any, classes: list[str]) -> Any:
    if isinstance(label, list):
        return None if -1 in label else [_named(each, classes) for each in label]
    return classes[label] if label in range(len(classes)) else None  # -1 is no label


def _plain(cell: Any) -> Any:
    """Turn NumPy's values into Python's, and any collection into a list."""
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    if isinstance(cell, dict):
        return {str(name): _plain(value) for name, value in cell.items()}
    return [_plain(each) for each in cell] if isinstance(cell, list | tuple | set) else cell
