"""Build a dataset from the user's files."""

import re
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.data.custom import labels as labelling
from infotune.data.custom.corrections import apart_from_corrections, corrected
from infotune.data.custom.giveaways import giveaways
from infotune.data.custom.held_out import split_rows
from infotune.data.custom.label_lists import flattened, lists_in, may_be_unfinished, read_lists
from infotune.data.custom.rows import Rows
from infotune.data.custom.sources import HUB_PREFIX, SPLIT_NAMES, paths_in, read_tables
from infotune.data.custom.table import first_that_fits, plain
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.folds import first_fold_apart
from infotune.data.inputs import InputBuilder, Inputs, first_unmarked
from infotune.data.spec import DataSpec, FramesSpec, column_readings
from infotune.errors import UsageError
from infotune.messages import counted, user_log
from infotune.scoring.kinds import KINDS, kind_of


def load_custom(
    spec: DataSpec, test_only: bool = False, old: Dataset | None = None, folds: int | None = 1
) -> Dataset:
    """Read the user's data, and cut any missing splits out of it.

    With `test_only` nothing is cut, and data that has no test split is all used as one.
    Texts that are in the `old` data keep their splits. If `folds` is None, the data decides.
    """
    given, (spec, corrections) = spec.data, apart_from_corrections(spec)
    readings = product(column_readings(spec.text), column_readings(spec.label))
    specs = (spec.model_copy(update={"text": text, "label": label}) for text, label in readings)
    spec, rows = first_that_fits(specs, _read_rows)
    if spec.split_column:
        _follow_split_column(rows, spec.split_column)
    joining = Joining(
        text=tuple(spec.text),
        pair=spec.text_pair,
        context=spec.context,
        group=spec.group if spec.context else None,
        whole_numbers=True,
    )
    texts, pairs = inputs_of(rows, joining)  # a row without a label is still the next one's context
    target, labels = _read_labels(rows, spec, _require_labels(rows, spec))
    ids = rows.column(spec.id) if spec.id else None
    whole = Split(rows.kept_of(texts), pairs and rows.kept_of(pairs), labels, rows.kept, ids=ids)
    markers = tuple(spec.markers or ())
    if markers and (row := first_unmarked(markers, whole.texts, whole.pairs)) is not None:
        problem = "this row needs exactly one span between {} and {}. Mark it, or change --markers."
        raise rows.error(row, problem.format(*map(repr, markers)))
    whole, target = corrected(whole, target, corrections)
    if test_only:
        test = whole.take(rows.of("test")) if rows.of("test").size else whole
        return Dataset(_task_name(spec), target, {"test": test}, custom=True)
    found, labels = split_rows(rows, whole, joining, target, spec, old, folds), whole.labels
    (train, pool), count = found["train"], 1
    splits = {name: split.renumbered() for name, (_, split) in found.items()}
    if pool.folds is not None:
        splits, count = splits | first_fold_apart(pool), int(pool.folds.max()) + 1
    if target.kind == "regression":
        target = target.scaled_to(labels[train])
    else:
        _check_unseen_labels(rows, labels, train, target, bool(spec.time))
    read = [*spec.text, *filter(None, [spec.text_pair])]
    columns = {
        name: np.array(rows.column(name), object)[train].tolist() for name in read if read[1:]
    }
    return Dataset(
        _task_name(spec),
        target,
        splits,
        markers=markers,
        custom=True,
        columns=joining.inputs,
        joining=None if joining.is_plain else joining,
        source=_source(spec.model_copy(update={"data": given})),
        label_columns=tuple(spec.label),
        id_column=spec.id,
        group_column=spec.group,
        giveaways=tuple(giveaways(columns, labels[train], target)) if columns else (),
        folds=count,
    )


def inputs_of(rows: Rows, joining: Joining) -> Inputs:
    """Context stays within a table, since each file may number its groups anew."""
    for name in joining.text:
        if not any(cells := rows.column(name)) and len(joining.text) == 1:
            raise rows.error(0, f"the column '{name}' is empty throughout. Name another --text.")
        if empty := cells.count(""):
            user_log.info(f"{counted(empty, 'row has', 'rows have')} no '{name}'.")
    if joining.group:
        rows.filled(joining.group)
    built = [InputBuilder(joining)(table.columns) for _, table in rows.tables]
    texts = [text for own, _ in built for text in own]
    return texts, [pair for _, own in built for pair in own or []] or None


def _require_labels(rows: Rows, spec: DataSpec) -> str | None:
    """Refuse or skip the rows without a label. Returns what joins several labels in a cell."""
    separator = spec.label_separator or rows.separator(spec.label, spec.kind)
    if not (spec.kind or spec.no_header or separator):
        rows.refuse_second_header(spec.label[0])
    cells, unclear = rows.column(spec.label[0]), list[str]()
    if not (spec.label_separator or spec.kind == "multilabel"):
        unclear = [""] * bool(separator) + ["[]"] * may_be_unfinished(cells)
    if not spec.skip_unlabelled and (found := [cells.index(e) for e in unclear if e in cells]):
        cure = "Pass --kind multilabel if it has none, or --skip-unlabelled if they are unknown."
        raise rows.error(min(found), f"this row's labels are empty. {cure}")
    for name in spec.label:
        rows.require_label(name, spec.skip_unlabelled, bool(separator), unclear)
    return separator


def _check_unseen_labels(
    rows: Rows, labels: NDArray, train: NDArray, target: Target, by_time: bool
) -> None:
    counts = kind_of(target).counts(labels[train])
    if not (unseen := np.flatnonzero(counts == 0)).size:
        return
    if by_time and len(target.names) - len(unseen) > 1:
        names = ", ".join(f"'{target.names[index]}'" for index in unseen[:8])
        user_log.warning(
            f"{counted(len(unseen), 'label is', 'labels are')} too recent for any training row, so "
            f"the model cannot learn to give it, and those rows count as wrong: {names}."
        )
        return
    has_it = labels == unseen[0] if labels.ndim == 1 else labels[:, unseen[0]]
    cure = (
        "Give earlier rows of it, or leave out --time."
        if by_time
        else "Fix it, or add it to train."
    )
    problem = f"the label '{target.names[unseen[0]]}' is not in the train split. {cure}"
    raise rows.error(int(has_it.argmax()), problem)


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
        kind = kind or labelling.kind_of_several(columns)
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
    return Target(
        kind=kind, names=names, metrics=KINDS[kind].default_metrics, values=values
    ), labels


def _task_name(spec: DataSpec) -> str:
    """Name the task, in a form that is safe for a folder and for an MLflow key."""
    stem = paths_in(spec.data)[0].resolve().stem
    if spec.data.startswith(HUB_PREFIX):
        stem = spec.data.removeprefix(HUB_PREFIX).rpartition("/")[2]
    return re.sub(r"\W+", "-", spec.name or stem)[:40].strip("-") or "data"
