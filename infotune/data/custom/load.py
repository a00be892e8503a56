"""Build a dataset from the user's files."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.data.custom import labels as labelling
from infotune.data.custom.label_lists import flattened, lists_in, read_lists
from infotune.data.custom.rows import Rows
from infotune.data.custom.sources import HUB_PREFIX, SPLIT_NAMES, paths_in, read_tables
from infotune.data.custom.splitting import (
    FEWEST_ROWS,
    OPEN,
    TRAIN,
    Size,
    cut_by_hash,
    cut_by_time,
    hashed,
)
from infotune.data.custom.table import first_that_fits, plain
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.inputs import InputBuilder, Inputs
from infotune.data.spec import DataSpec, FramesSpec, column_readings
from infotune.errors import UsageError
from infotune.messages import counted, user_log
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import choose_metrics


def load_custom(
    spec: DataSpec, test_only: bool = False, earlier: Mapping[str, str] | None = None
) -> Dataset:
    """Read the user's data, and cut any missing splits out of it.

    With `test_only` nothing is cut, and data that has no test split is all used as one.
    Rows whose key is in `earlier` keep the split that it gives them.
    """
    readings = product(column_readings(spec.text), column_readings(spec.label))
    specs = (spec.model_copy(update={"text": text, "label": label}) for text, label in readings)
    spec, rows = first_that_fits(specs, _read_rows)
    if spec.split_column:
        _follow_split_column(rows, spec.split_column)
    group = spec.group if spec.context else None
    joining = Joining(text=tuple(spec.text), pair=spec.text_pair, context=spec.context, group=group)
    texts, pairs = inputs_of(rows, joining)  # a row without a label is still the next one's context
    is_said = bool(spec.label_separator) or spec.kind == "multilabel"
    separator = spec.label_separator or rows.separator(spec.label, spec.kind)
    if (
        separator
        and not (is_said or spec.skip_unlabelled)
        and "" in (cells := rows.column(spec.label[0]))
    ):
        cure = "Pass --kind multilabel if it has none, or --skip-unlabelled if they are unknown."
        raise rows.error(cells.index(""), f"this row's labels are empty. {cure}")
    for name in spec.label:
        rows.require_label(name, spec.skip_unlabelled, empty_is_none=bool(separator))
    target, labels = _read_labels(rows, spec, separator)
    groups = np.unique(_group_draws(rows, spec), return_inverse=True)[1] if spec.group else None
    ids = rows.column(spec.id) if spec.id else None
    whole = Split(
        rows.kept_of(texts), pairs and rows.kept_of(pairs), labels, rows.kept, groups, ids
    )
    if test_only:
        test = whole.take(rows.of("test")) if rows.of("test").size else whole
        return Dataset(_task_name(spec), target, {"test": test}, custom=True)
    _complete_splits(rows, whole, target, spec, earlier or {})
    members = {name: rows.of(name) for name in SPLITS}
    if not spec.keep_overlap:
        members["train"] = _without_overlap(members["train"], whole.keys, rows.splits != TRAIN)
    for name, each in members.items():
        if len(each) < FEWEST_ROWS:
            raise UsageError(
                f"{spec.data} leaves {counted(len(each), 'row')} for the {name} split, too few to "
                f"use. Add rows with different {'groups' if spec.group else 'texts'}."
            )

    train = labels[members["train"]]
    if target.kind == "regression":
        target = target.scaled_to(train)
    elif (unseen := np.flatnonzero(kind_of(target).counts(train) == 0)).size:
        has_it = labels == unseen[0] if labels.ndim == 1 else labels[:, unseen[0]]
        cure = "It is too recent for --time." if spec.time else "Fix it, or add it to train."
        problem = f"the label '{target.names[unseen[0]]}' is not in the train split. {cure}"
        raise rows.error(int(has_it.argmax()), problem)
    return Dataset(
        _task_name(spec),
        target,
        {name: whole.take(each).renumbered() for name, each in members.items()},
        custom=True,
        columns=joining.inputs,
        joining=None if joining.is_plain else joining,
        source=_source(spec),
        label_columns=tuple(spec.label),
        id_column=spec.id,
    )


def inputs_of(rows: Rows, joining: Joining) -> Inputs:
    columns = {n: rows.filled(n) if n == joining.group else rows.column(n) for n in joining.columns}
    for name in joining.text:
        if not any(columns[name]) and len(joining.text) == 1:
            raise rows.error(0, f"the column '{name}' is empty throughout. Name another --text.")
        if empty := columns[name].count(""):
            user_log.info(f"{counted(empty, 'row has', 'rows have')} no '{name}'.")
    return InputBuilder(joining)(columns)


def _source(spec: DataSpec) -> dict[str, Any] | None:
    """Say how to read the data again. For frames, there is only the study's own copy."""
    if isinstance(spec, FramesSpec):
        return None
    if spec.data.startswith(HUB_PREFIX):
        return spec.model_dump()
    return spec.model_dump() | {"data": ",".join(str(p.resolve()) for p in paths_in(spec.data))}


def _read_rows(spec: DataSpec) -> tuple[DataSpec, Rows]:
    if spec.context and (spec.text_pair or not spec.group):
        raise UsageError("--context needs --group, and a row with no --text-pair.")
    wanted = [*spec.text, *filter(None, [spec.text_pair, spec.split_column]), *spec.label]
    more = (name for name in dict.fromkeys([spec.group, spec.time, spec.id]) if name)
    return spec, Rows(read_tables(spec, wanted + [name for name in more if name not in wanted]))


def _follow_split_column(rows: Rows, column: str) -> None:
    if {split for split, _ in rows.tables} != {"train"}:
        raise UsageError("the data already comes in splits. Leave out --split-column.")
    for row, cell in enumerate(rows.column(column)):
        if cell.lower() not in SPLIT_NAMES:
            problem = f"'{cell[:40]}' in '{column}' is no split. Use train, validation or test."
            raise rows.error(row, problem)
        rows.splits[row] = SPLITS.index(SPLIT_NAMES[cell.lower()])


def _read_labels(rows: Rows, spec: DataSpec, separator: str | None) -> tuple[Target, NDArray]:
    columns = [rows.labels(name) for name in spec.label]
    declared = rows.tables[0][1].class_names.get(spec.label[0], [])
    column, kind = columns[0], spec.kind
    if len(columns) == 1 and not spec.no_header and column.name in column.cells:
        user_log.warning(
            f"'{column.name}' is both the label column's name and a label. "
            "If the first row is no header, pass --no-header."
        )
    if (lists := lists_in(columns, kind, separator)) is not None:
        declared = spec.label if len(columns) > 1 else declared
        kind = kind or ("classification" if set(map(len, lists)) == {1} else "multilabel")
        column = flattened(column, lists) if kind == "classification" else column
    elif len(columns) > 1:
        kind = "regression"
    kind = kind or ("classification" if declared else labelling.infer_kind(column))
    if kind == "regression":
        names = tuple(spec.label)
        labels = np.column_stack([labelling.read_numbers(each) for each in columns])
        found = f"values from {labels.min():g} to {labels.max():g}"
    elif kind == "multilabel" and lists is not None:
        names, labels = read_lists(column, lists, declared)
        several = counted((labels.sum(axis=1) > 1).sum(), "row")
        found = f"{len(names):,} labels, and several in {several}"
    else:
        names, labels = labelling.read_classes(column, declared)
        found = f"{len(names):,} classes"
    if len(names) < len(columns):
        unused = [name for name in spec.label if plain(name) not in map(plain, names)]
        listed = ", ".join(unused)
        user_log.warning(f"left out {counted(len(unused), 'label')} that no row has: {listed}.")
    if spec.kind is None:
        user_log.info(f"inferred {kind}, with {found}. Pass --kind to choose.")
    are_names = len(columns) > 1 or any(column.name in table.strings for _, table in rows.tables)
    values = () if are_names or kind == "regression" else labelling.typed_classes(names)
    metrics = choose_metrics(spec.metric, kind, names)
    return Target(kind=kind, names=names, metrics=metrics, values=values), labels


def _group_draws(rows: Rows, spec: DataSpec) -> NDArray:
    cells = rows.filled(spec.group or "")
    keys = {cell: labelling.label_key(cell) for cell in set(cells)}
    return hashed(map(keys.__getitem__, cells), spec.split_seed)


def _times(rows: Rows, column: str) -> NDArray:
    import pandas as pd

    cells = rows.filled(column)
    if None not in (numbers := [labelling.as_number(cell) for cell in cells]):
        return np.array(numbers)
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:
        row = int(times.isna().argmax())
        cure = "Write it as 2026-12-31 or 2026-12-31 23:59, or give numbers."
        raise rows.error(row, f"'{cells[row][:40]}' in '{column}' is no clear time. {cure}")
    return np.asarray(times.asi8, float)


def _sizes(rows: Rows, spec: DataSpec, groups: int) -> dict[int, Size]:
    """Size each missing split."""
    sizes, total = {}, len(rows.of("train"))
    for name, asked in {"validation": spec.validation_size, "test": spec.test_size}.items():
        if not rows.of(name).size:
            sizes[SPLITS.index(name)] = Size.of(SPLITS.index(name), asked, total, groups)
        elif asked:
            raise UsageError(f"the data has a {name} split of its own. Leave out --{name}-size.")
    if sum(size.share for size in sizes.values()) >= 1:
        raise UsageError(f"these sizes leave none of the {total:,} rows for train. Lower them.")
    return sizes


def _complete_splits(
    rows: Rows, whole: Split, target: Target, spec: DataSpec, earlier: Mapping[str, str]
) -> None:
    train, times = rows.of("train"), _times(rows, spec.time) if spec.time else None
    if times is not None and spec.context and whole.groups is not None:
        order = np.argsort(whole.groups, kind="stable")
        if (back := (np.diff(times[order]) < 0) & (np.diff(whole.groups[order]) == 0)).any():
            problem = f"--context needs each group's rows in order. Sort them by '{spec.time}'."
            raise rows.error(order[back.argmax() + 1], problem)
    groups = len(train) if whole.groups is None else len(np.unique(whole.groups[train]))
    if not (train.size and (sizes := _sizes(rows, spec, groups))):
        return
    keys = [whole.keys[row] for row in train.tolist()]
    draws = _group_draws(rows, spec)[train] if spec.group else hashed(keys, spec.split_seed)
    places = {SPLITS[split]: split for split in (TRAIN, *sizes)}
    splits = np.array([places.get(earlier.get(key, ""), OPEN) for key in keys])
    known = dict(zip(draws[splits != OPEN], splits[splits != OPEN], strict=True))
    if known and spec.group:  # a new row of an old group joins it
        splits = np.where(splits == OPEN, [known.get(draw, OPEN) for draw in draws], splits)
    if times is None:
        labels = None if target.kind == "regression" else whole.labels[train]
        rows.splits[train] = cut_by_hash(splits, draws, sizes, labels)
    else:
        rows.splits[train] = cut_by_time(splits, times[train], draws, sizes)
    counts = (f"{SPLITS[split]} ({np.sum(rows.splits == split):,} rows)" for split in sizes)
    how = f" by '{spec.time}'" * bool(spec.time)
    how += f", with the rows of each '{spec.group}' together" * bool(spec.group)
    user_log.info(f"cut {' and '.join(counts)} out of the data{how}.")


def _without_overlap(train: NDArray, keys: list[str], is_held_out: NDArray) -> NDArray:
    held_out = {keys[row] for row in np.flatnonzero(is_held_out).tolist()}
    kept = train[[keys[row] not in held_out for row in train.tolist()]]
    if train.size and not kept.size:
        raise UsageError(
            "every training row's text is also in validation or test, so a score would say "
            "nothing of new texts. Give other splits, or pass --keep-overlap."
        )
    if count := len(train) - len(kept):
        user_log.warning(
            f"left out {count:,} of {len(train):,} training rows, whose text is also in validation "
            "or test. --keep-overlap trains on them."
        )
    return kept


def _task_name(spec: DataSpec) -> str:
    """Name the task, in a form that is safe for a folder and for an MLflow key."""
    stem = paths_in(spec.data)[0].resolve().stem
    if spec.data.startswith(HUB_PREFIX):
        stem = spec.data.removeprefix(HUB_PREFIX).rpartition("/")[2]
    return re.sub(r"\W+", "-", spec.name or stem)[:40].strip("-") or "data"
