"""Build a dataset from the user's files."""

import re
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.custom import labels as labelling
from infotune.data.custom.label_lists import flattened, lists_in, read_lists, separator_in
from infotune.data.custom.sources import HUB_PREFIX, SPLIT_NAMES, Tables, read_tables
from infotune.data.custom.splitting import HELD_OUT_SHARE, cut, joined, numbered
from infotune.data.custom.table import MissingColumnError, plain
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.spec import DataSpec, FramesSpec, label_readings
from infotune.errors import UsageError
from infotune.messages import collected_messages, user_log
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import choose_metrics

_FEWEST_ROWS = 2


class _Rows:
    """Several tables end to end, less the rows that have been skipped."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._starts = [0, *accumulate(len(table) for _, table in tables)]
        self.kept = np.arange(self._starts[-1])
        self.splits = np.repeat([SPLITS.index(name) for name, _ in tables], np.diff(self._starts))

    def column(self, name: str) -> list[str]:
        cells = [cell for _, table in self.tables for cell in table.columns[name]]
        return [cells[row] for row in self.kept.tolist()]

    def skip(self, unwanted: NDArray) -> None:
        self.kept, self.splits = self.kept[~unwanted], self.splits[~unwanted]

    def of(self, split: str) -> NDArray:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def error(self, row: int, message: str) -> UsageError:
        index = bisect_right(self._starts, self.kept[row]) - 1
        return self.tables[index][1].error_in_row(self.kept[row] - self._starts[index], message)


def load_custom(spec: DataSpec, test_only: bool = False) -> Dataset:
    """Read the user's data, and cut any missing splits out of it.

    With `test_only` nothing is cut, and data that has no test split is all used as one.
    """
    spec, rows = _read_rows(spec)
    if spec.split_column:
        _follow_split_column(rows, spec.split_column)
    spec = _with_separator(rows, spec)
    _require_labels(rows, spec)
    target, labels = _read_labels(rows, spec)
    pairs = rows.column(spec.text_pair) if spec.text_pair else None
    whole = Split(rows.column(spec.text), pairs, labels, rows.kept, _groups(rows, spec))
    if not any(whole.texts):
        raise rows.error(0, f"the column '{spec.text}' is empty throughout. Name another --text.")
    if empty := whole.texts.count(""):
        user_log.info(f"{empty:,} row(s) have an empty text, and are kept.")
    if test_only:
        test = whole.take(rows.of("test")) if rows.of("test").size else whole
        return Dataset(_task_name(spec), target, {"test": test}, custom=True)
    _complete_splits(rows, whole, target, spec)

    train = labels[rows.of("train")]
    if target.kind == "regression":
        target = target.scaled_to(train)
    elif (unseen := np.flatnonzero(kind_of(target).counts(train) == 0)).size:
        has_it = labels == unseen[0] if labels.ndim == 1 else labels[:, unseen[0]]
        problem = "is not in the train split. Fix it, or add it to train."
        raise rows.error(int(has_it.argmax()), f"the label '{target.names[unseen[0]]}' {problem}")
    splits = {name: whole.take(rows.of(name)).renumbered() for name in SPLITS}
    columns = (spec.text, *filter(None, [spec.text_pair]))
    return Dataset(
        _task_name(spec),
        target,
        splits,
        custom=True,
        columns=columns,
        source=_source(spec),
        label_columns=tuple(spec.label),
    )


def _source(spec: DataSpec) -> dict[str, Any] | None:
    """Say how to read the data again. For frames, there is only the study's own copy."""
    if isinstance(spec, FramesSpec):
        return None
    if spec.data.startswith(HUB_PREFIX):
        return spec.model_dump()
    return spec.model_dump() | {"data": str(Path(spec.data).expanduser().resolve())}


def _read_rows(spec: DataSpec) -> tuple[DataSpec, _Rows]:
    *whole, spec = (spec.model_copy(update={"label": each}) for each in label_readings(spec.label))
    for each in whole:
        with suppress(MissingColumnError):
            with collected_messages() as notes:
                rows = _read_columns(each)
            for note in notes:
                user_log.handle(note)
            return each, rows
    return spec, _read_columns(spec)


def _read_columns(spec: DataSpec) -> _Rows:
    wanted = [spec.text, *filter(None, [spec.text_pair, spec.split_column]), *spec.label]
    wanted += [spec.group] if spec.group and spec.group not in wanted else []
    if len({plain(name) for name in wanted}) < len(wanted):
        raise UsageError(f"a column is named twice in: {', '.join(wanted)}. Name each once.")
    return _Rows(read_tables(spec, wanted))


def _follow_split_column(rows: _Rows, column: str) -> None:
    if {split for split, _ in rows.tables} != {"train"}:
        raise UsageError("the data already comes in splits. Leave out --split-column.")
    for row, cell in enumerate(rows.column(column)):
        if cell.lower() not in SPLIT_NAMES:
            problem = f"'{cell[:40]}' in '{column}' is no split. Use train, validation or test."
            raise rows.error(row, problem)
        rows.splits[row] = SPLITS.index(SPLIT_NAMES[cell.lower()])


def _require_labels(rows: _Rows, spec: DataSpec) -> None:
    for name in spec.label:
        cells = rows.column(name)
        missing = labelling.missing_values(cells)
        unlabelled = np.array([cell in missing for cell in cells], dtype=bool)
        if spec.label_separator and not spec.skip_unlabelled and not unlabelled.all():
            if unlabelled.any():
                user_log.info(
                    f"{unlabelled.sum():,} row(s) with an empty '{name}' are taken to have none of "
                    "the labels. --skip-unlabelled leaves them out."
                )
            unlabelled[:] = False
        for split in ("validation", "test"):
            members = rows.of(split)
            found = {cells[row] for row in members}
            # The Hub marks a split whose labels are secret with -1.
            if found and all(cell in missing or labelling.as_number(cell) == -1 for cell in found):
                unlabelled[members] = True
                if not spec.skip_unlabelled:
                    raise rows.error(
                        members[0],
                        f"the {split} split is unlabelled: every '{name}' is -1 or empty. "
                        "Pass --skip-unlabelled to cut a new one out of train.",
                    )
        if not unlabelled.any():
            continue
        first = int(unlabelled.argmax())
        if unlabelled.all() or not spec.skip_unlabelled:
            state = f"is '{cells[first]}'" if cells[first] else "is empty"
            cure = (
                "Name another --label"
                if unlabelled.all()
                else "Fill it in, or pass --skip-unlabelled"
            )
            raise rows.error(first, f"the column '{name}' {state}. {cure}.")
        user_log.info(f"skipped {unlabelled.sum():,} row(s) with no '{name}'.")
        rows.skip(unlabelled)


def _with_separator(rows: _Rows, spec: DataSpec) -> DataSpec:
    """Find out early whether labels are joined, since an empty cell then stands for none."""
    if (
        spec.label_separator
        or len(spec.label) > 1
        or rows.tables[0][1].class_names.get(spec.label[0])
    ):
        return spec
    column = labelling.LabelColumn(spec.label[0], rows.column(spec.label[0]), rows.error)
    return spec.model_copy(update={"label_separator": separator_in(column, spec.kind)})


def _read_labels(rows: _Rows, spec: DataSpec) -> tuple[Target, NDArray]:
    columns = [labelling.LabelColumn(n, rows.column(n), rows.error) for n in spec.label]
    declared = rows.tables[0][1].class_names.get(spec.label[0], [])
    column, kind = columns[0], spec.kind
    if len(columns) == 1 and not spec.no_header and column.name in column.cells:
        user_log.warning(
            f"'{column.name}' is both the label column's name and a label. "
            "If the first row is no header, pass --no-header."
        )
    if (lists := lists_in(columns, kind, spec.label_separator)) is not None:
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
        found = f"{len(names):,} labels, and several in {(labels.sum(axis=1) > 1).sum():,} row(s)"
    else:
        names, labels = labelling.read_classes(column, declared)
        found = f"{len(names):,} classes"
    if len(names) < len(columns):
        unused = [name for name in spec.label if plain(name) not in map(plain, names)]
        user_log.warning(f"no row has the label(s) {', '.join(unused)}, which are left out.")
    if spec.kind is None:
        user_log.info(f"inferred {kind}, with {found}. Pass --kind to choose.")
    are_names = len(columns) > 1 or any(column.name in table.strings for _, table in rows.tables)
    values = () if are_names or kind == "regression" else labelling.typed_classes(names)
    metrics = choose_metrics(spec.metric, kind, names)
    return Target(kind=kind, names=names, metrics=metrics, values=values), labels


def _groups(rows: _Rows, spec: DataSpec) -> NDArray | None:
    if not spec.group:
        return None
    cells = rows.column(spec.group)
    if "" in cells:
        raise rows.error(cells.index(""), f"the column '{spec.group}' is empty. Fill it in.")
    keys = {cell: labelling.label_key(cell) for cell in set(cells)}
    return numbered([keys[cell] for cell in cells])


def _shares(rows: _Rows, spec: DataSpec) -> dict[str, float]:
    """Give each missing split its share of the training rows."""
    shares, total = {}, len(rows.of("train"))
    for name, size in {"validation": spec.validation_size, "test": spec.test_size}.items():
        if not rows.of(name).size:
            shares[name] = size / total if size and size > 1 else size or HELD_OUT_SHARE
        elif size:
            raise UsageError(f"the data has a {name} split of its own. Leave out --{name}-size.")
    if sum(shares.values()) >= 1:
        raise UsageError(
            f"--validation-size and --test-size leave none of the {total:,} rows to train on. "
            "Lower them."
        )
    return shares


def _units(part: Split, shares: dict[str, float]) -> NDArray:
    """Number the rows so that those of one group, and those with one text, stay together."""
    texts = numbered(part.keys)
    if part.groups is None:
        return texts
    both = joined(part.groups, texts)
    # A text such as "Yes." can link most groups into one. The overlap then gets its warning.
    most = max(np.bincount(part.groups).max(), min(shares.values()) * len(part) / 2)
    return both if np.bincount(both).max() <= most else part.groups


def _complete_splits(rows: _Rows, whole: Split, target: Target, spec: DataSpec) -> None:
    train = rows.of("train")
    if train.size and (shares := _shares(rows, spec)):
        part = whole.take(train)
        strata = kind_of(target).strata(part.labels)
        labels = part.labels if target.kind == "multilabel" else None
        chosen = cut(
            _units(part, shares), strata, shares, spec.split_seed, labels, bool(spec.group)
        )
        rows.splits[train] = [SPLITS.index(name) for name in chosen]
        sizes = (f"{name} ({len(rows.of(name)):,} rows)" for name in shares)
        whole_groups = f", with the rows of each '{spec.group}' together" * bool(spec.group)
        user_log.info(f"cut {' and '.join(sizes)} out of the data{whole_groups}.")
    for name in SPLITS:
        if (count := len(rows.of(name))) < _FEWEST_ROWS:
            raise UsageError(
                f"{spec.data} leaves {count} row(s) for the {name} split, too few to use. "
                f"Add rows with different {'groups' if spec.group else 'texts'}."
            )


def _task_name(spec: DataSpec) -> str:
    """Name the task, in a form that is safe for a folder and for an MLflow key."""
    stem = Path(spec.data).resolve().stem
    if spec.data.startswith(HUB_PREFIX):
        stem = spec.data.removeprefix(HUB_PREFIX).rpartition("/")[2]
    return re.sub(r"\W+", "-", spec.name or stem)[:40].strip("-") or "data"
