"""Parquet, and the Arrow tables of `datasets`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from infotune.data.custom.table import (
    MAX_CELL_CHARACTERS,
    Table,
    TextStream,
    check_unpacked,
    find_columns,
)
from infotune.errors import UsageError, first_line

_ROWS_TO_MEASURE, _MOST_ROWS_TO_READ = 1024, 8192
_BYTES_TO_READ = 2**26
_BYTES_A_ROW = 100  # that Python takes, however short the text


def read_parquet(file: Path, table: Table) -> None:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file) as source:
            names = source.schema_arrow.names
            chosen = [names[index] for index in find_columns(table.source, names, table.wanted)]
            longest = _measure(file, source.metadata, chosen, table)
            rows = min(_MOST_ROWS_TO_READ, _BYTES_TO_READ // longest)
            add_arrow(table, source.schema_arrow, source.iter_batches(rows, columns=chosen))
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(
            f"cannot read {table.source}: {first_line(error)}. Save it again."
        ) from error


def _measure(file: Path, metadata: Any, columns: Sequence[str], table: Table) -> int:
    """Check the size of the texts, and return the bytes of the longest.

    The size that a file states counts a repeated text once.
    """
    import pyarrow
    from pyarrow import compute, parquet

    def check(size: int) -> None:
        if not isinstance(table, TextStream):
            check_unpacked(table.source, size)

    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    chunks = [chunk for chunk in chunks if chunk.path_in_schema in columns]
    check(sum(chunk.total_uncompressed_size for chunk in chunks))
    check(size := _BYTES_A_ROW * metadata.num_rows)
    coded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    texts = list({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    longest = 1
    with parquet.ParquetFile(file, read_dictionary=list(coded)) as source:
        for batch in source.iter_batches(_ROWS_TO_MEASURE, columns=texts):
            for column in batch.columns:
                is_coded = pyarrow.types.is_dictionary(column.type)
                lengths = compute.binary_length(column.dictionary if is_coded else column)
                lengths = lengths.take(column.indices) if is_coded else lengths
                size += compute.sum(lengths).as_py() or 0
                longest = max(longest, compute.max(lengths).as_py() or 0)
            check(size)
    if longest > 4 * MAX_CELL_CHARACTERS:  # UTF-8 takes up to four bytes a character
        raise UsageError(
            f"{table.source} has a text over the limit of {MAX_CELL_CHARACTERS:,} characters. "
            "Cut it."
        )
    return longest


def add_arrow(table: Table, schema: Any, batches: Iterable[Any]) -> None:
    table.unit = "row"
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    found = [schema.names[i] for i in find_columns(table.source, schema.names, table.wanted)]
    for name, column in zip(table.wanted, found, strict=True):
        if names := _class_names(features.get(column)):
            table.class_names[name] = names
    place = 0
    for batch in batches:
        columns = [batch.column(column).to_pylist() for column in found]
        for index, name in enumerate(table.wanted):
            if classes := dict(enumerate(table.class_names.get(name, []))):
                columns[index] = [_named(label, classes) for label in columns[index]]
        for row in zip(*columns, strict=True):
            place += 1
            table.add(place, row)


def _class_names(feature: Any) -> list[str]:
    """Return the names of a `ClassLabel`, or of a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    is_class = feature.get("_type") == "ClassLabel"
    return feature["names"] if is_class else _class_names(feature.get("feature"))


def _named(label: Any, classes: dict[int, str]) -> Any:
    if isinstance(label, list):
        return None if -1 in label else [classes.get(each, each) for each in label]
    return classes.get(label)  # -1 is no label
