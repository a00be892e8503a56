"""JSON and JSON Lines, also as Label Studio and Prodigy write them."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from infotune.data.custom.table import (
    MissingColumnError,
    Records,
    Table,
    Untyped,
    check_unpacked,
    plain,
)
from infotune.data.text_files import lines_of
from infotune.errors import UsageError
from infotune.messages import counted, user_log

_DECODER = json.JSONDecoder(parse_int=Untyped, parse_float=Untyped)  # numbers stay as typed
_ANSWERS = ("choices", "rating", "number")  # the kinds of Label Studio's results that are labels
_MISSING = object()
Json = dict[str, Any]


def read_json(file: Path, table: Table) -> Records:
    unaccepted = 0
    for place, record in _records(file, table):
        if not isinstance(record, dict):
            raise table.error(place, 'this is no object. Give each row as {"text": ..., ...}.')
        if table.labels and "answer" in record and record.keys() & {"_input_hash", "_task_hash"}:
            if record["answer"] != "accept":  # Prodigy's rejected label is one that does not apply
                unaccepted += 1
                continue
            record = {"label": record.get("accept")} | record
        elif isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
            record = _label_studio_task(record, place, table)
        values = [_value_at(record, name) for name in table.wanted]
        if _MISSING in values:
            name = table.wanted[values.index(_MISSING)]
            cause = f"{table.source}, {table.unit} {place} has no column '{name}'."
            known = ", ".join(map(repr, islice(_paths(record), 30)))
            raise MissingColumnError(cause, name, f"Name one of its own: {known}.")
        yield place, values
    if unaccepted:
        rows = counted(unaccepted, "row that was", "rows that were")
        user_log.info(f"{table.source}: left out {rows} not accepted.")


def _records(file: Path, table: Table) -> Iterator[tuple[int, Any]]:
    """Read JSON Lines, a list of objects, an object that holds such a list, or columns."""
    numbered = enumerate(lines_of(file, table.options.encoding, table.source), 1)
    filled = (each for each in numbered if each[1].strip())
    top = [each for _, each in zip(range(2), filled, strict=False)]
    if len(top) == 2 and all(line.lstrip()[0] + line.rstrip()[-1] == "{}" for _, line in top[:1]):
        yield from ((number, _parsed(line, number, table)) for number, line in chain(top, filled))
    elif top:
        check_unpacked(table.source, file.stat().st_size)
        text = "".join(lines_of(file, table.options.encoding, table.source))
        value, table.unit = _parsed(text, 1, table), "record"
        yield from enumerate(_records_in(value, table), 1)


def _parsed(text: str, top: int, table: Table) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        raise table.error(
            top + error.lineno - 1, f"not valid JSON ({error.msg}). Fix it."
        ) from None
    except RecursionError:
        raise table.error(top, "the JSON is nested too deeply. Flatten it.") from None


def _records_in(value: Any, table: Table) -> Iterable[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    columns = [_value_at(value, name) for name in table.wanted]
    if all(isinstance(column, list | dict) for column in columns):
        # pandas writes each column as an object from index to value.
        columns = [each if isinstance(each, dict) else dict(enumerate(each)) for each in columns]
        if any(column.keys() != columns[0].keys() for column in columns):
            raise UsageError(f"{table.source}: its columns have different rows. Add the missing.")
        named = dict(zip(table.wanted, columns, strict=True))
        return ({name: column[key] for name, column in named.items()} for key in columns[0])
    if _MISSING in columns and (records := _as_pandas_writes(value)):
        return records
    lists = [n for n, e in value.items() if isinstance(e, list) and e and isinstance(e[0], dict)]
    if _MISSING not in columns or not lists:
        return [value]
    if lists[1:]:
        raise UsageError(
            f"{table.source} has several lists ({', '.join(lists)}). Give each a file."
        )
    return list(value[lists[0]])


def _as_pandas_writes(value: Json) -> list[Any]:
    """Read the orientations `split` and `index`, and columns that lack a wanted one."""
    names, rows = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(type(r) is list for r in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if not (value and all(isinstance(each, dict) for each in value.values())):
        return []
    are_columns = all(key.isdigit() for key in next(iter(value.values())))
    return [dict.fromkeys(value)] if are_columns else [*value.values()]


def _value_at(value: Any, path: str) -> Any:
    """Look up a name such as `text`, `data.text` or `labels.0`."""
    if isinstance(value, list):
        value = {str(index): each for index, each in enumerate(value)}
    if not isinstance(value, dict):
        return _MISSING
    if path in value:
        return value[path]
    by_name, (first, _, rest) = {plain(n): each for n, each in value.items()}, path.partition(".")
    if plain(path) in by_name or not rest:
        return by_name.get(plain(path), _MISSING)
    return _value_at(by_name.get(plain(first)), rest)


def _paths(value: Any, depth: int = 3) -> Iterator[str]:
    """List the names that reach a record's values, the shortest first."""
    inner = dict(enumerate(value)) if isinstance(value, list) else value
    nested = {
        name: each
        for name, each in inner.items()
        if depth > 1 and each and dict in map(type, [each, *(each if type(each) is list else [])])
    }
    yield from (str(name) for name in inner if name not in nested)
    for name, each in sorted(nested.items(), key=lambda item: type(item[1]) is list):
        yield from (f"{name}.{path}" for path in _paths(each, depth - 1))


def _label_studio_task(task: Json, place: int, table: Table) -> Json:
    """Add the task's data, and its answers by their name. A single answer is also `label`."""
    annotations = [
        each for each in task["annotations"] if _value_at(each, "was_cancelled") is not True
    ]
    answers = []
    for annotation in annotations:
        results = found if isinstance(found := _value_at(annotation, "result"), list) else []
        values = ((each, _value_at(each, f"value.{kind}")) for each in results for kind in _ANSWERS)
        answers.append({str(e.get("from_name")): v for e, v in values if v is not _MISSING})
    for name in table.labels:
        own = [
            each.get(name, [*each.values()][:1] if name == "label" else None) for each in answers
        ]
        if len({str(sorted(e) if isinstance(e, list) else e) for e in own}) > 1:
            raise table.error(place, "its annotations differ. Keep one of them.")
    answer = answers[0] if answers else {}
    single = {"label": next(iter(answer.values()))} if len(answer) == 1 else {}
    unanswered = {name: None for name in table.labels if not answer}
    return dict(task["data"] | task | unanswered | single | answer)
