"""Score a model on a labelled file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.custom.label_lists import flattened, lists_in, separator_in
from infotune.data.custom.labels import LabelColumn, label_key, missing_values, read_numbers
from infotune.data.custom.sources import read_whole
from infotune.data.custom.table import MissingColumnError, Table, plain
from infotune.data.spec import label_readings
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.predictor.choice import study_of
from infotune.predictor.files import input_columns, tell_of_cut_rows
from infotune.predictor.predictor import Predictor
from infotune.request.data import ReadOptions
from infotune.request.results import EvaluateRequest
from infotune.scoring.calibration import calibration_error
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import choose_metrics, measure_outputs, overall
from infotune.study.files import inert


def evaluate_file(model: Predictor, request: EvaluateRequest) -> dict[str, Any]:
    """Score every row, and return what `--json` prints."""
    file, options = request.file, request.part(ReadOptions)
    target = model.about.target
    if request.metric:
        chosen = choose_metrics(request.metric, target.kind, target.names)
        target = target.model_copy(update={"metrics": chosen})
    inputs = input_columns(model, request.text, request.text_pair)
    labelled = _label_columns(model, request.label)
    table = _read(file, options, [(a, b) for a in inputs for b in labelled])
    texts, names = table.wanted[: len(inputs[0])], table.wanted[len(inputs[0]) :]
    whole = LabelColumn(names[0], table.columns[names[0]], table.error_in_row)
    separator, empty_is_none = options.label_separator, False
    if target.kind == "multilabel" and len(names) == 1:
        known = set(map(label_key, target.names))
        if not known.issuperset(map(label_key, set(whole.cells) - {""})):
            separator = separator or separator_in(whole, target.kind)
        empty_is_none = not any(cell.startswith(("[", "{")) for cell in whole.cells)
    rows = _labelled_rows(table, names, target, request.skip_unlabelled, empty_is_none)
    cells = {name: [column[row] for row in rows] for name, column in table.columns.items()}
    columns = [
        LabelColumn(name, cells[name], lambda at, text: table.error_in_row(rows[at], text))
        for name in names
    ]
    if not any(cells[texts[0]]):
        raise UsageError(
            f"{file}: the column '{texts[0]}' is empty throughout. Name another --text."
        )
    if empty := cells[texts[0]].count(""):
        user_log.info(f"{empty:,} row(s) have an empty text, and are scored all the same.")
    labels = _labels(columns, target, separator)
    outputs, cut = model.scores(cells[texts[0]], cells[texts[1]] if texts[1:] else None)
    tell_of_cut_rows(model, cut)
    values, more = measure_outputs(target, labels, outputs), {}
    guesses = kind_of(target).predictions(outputs)
    if (counts := kind_of(target).counts(np.concatenate([labels, guesses]))) is not None:
        values = _over_classes_present(values, target, np.flatnonzero(counts))
    if target.kind == "classification":
        confidence = model.about.rule.confidences(target, outputs)
        more["calibration_error"] = calibration_error(confidence, labels == guesses)
    return {"score": overall(values), "metrics": values, "rows": len(rows), **more}


def _label_columns(model: Predictor, given: list[str] | None) -> list[list[str]]:
    target = model.about.target
    if len(target.names) > 1 and target.kind == "regression":
        readings = label_readings(given) if given else [list(target.names)]
        if not (readings := [names for names in readings if len(names) == len(target.names)]):
            raise UsageError(f"give --label a column for each of: {', '.join(target.names)}.")
        return [list(target.names) if set(each) == set(target.names) else each for each in readings]
    if given:
        return label_readings(given)
    trained_on = list(model.about.label_columns)
    if not trained_on and (study := study_of(model.path)):
        trained_on = (study.plan.tasks[model.about.task].source or {}).get("label", [])
    return [*filter(None, [trained_on]), ["label"]]


def _read(file: Path, options: ReadOptions, candidates: list[tuple[list[str], list[str]]]) -> Table:
    faults = []
    for texts, labels in candidates:
        wanted = [*texts, *labels]
        if len(set(map(plain, wanted))) < len(wanted):
            raise UsageError(f"{', '.join(wanted)} names a column twice. Name each once.")
        try:
            read_whole(file, table := Table(str(file), wanted, options, lists=labels))
        except MissingColumnError as error:
            faults.append(error)
            continue
        if not len(table):
            raise UsageError(f"{file} has no rows. Add some labelled texts.")
        table.tell()
        return table
    raise faults[0]


def _labelled_rows(
    table: Table, names: Sequence[str], target: Target, skip: bool, empty_is_none: bool
) -> list[int]:
    if empty_is_none and not skip and any(cells := table.columns[names[0]]):
        if empty := cells.count(""):
            user_log.info(f"{empty:,} row(s) with an empty '{names[0]}' count as having no label.")
        return list(range(len(table)))
    unlabelled = np.zeros(len(table), bool)
    for name in names:
        cells = table.columns[name]
        missing = missing_values(cells) - set(target.names)
        unlabelled |= [cell in missing for cell in cells]
        if unlabelled.all() or (unlabelled.any() and not skip):
            cure = "Fill it in" + ", or pass --skip-unlabelled" * (not unlabelled.all())
            place = table.places[unlabelled.argmax()]
            raise table.error(place, f"the column '{name}' has no label. {cure}.")
    if unlabelled.any():
        user_log.info(f"skipped {unlabelled.sum():,} row(s) with no label.")
    return list(np.flatnonzero(~unlabelled))


def _labels(columns: Sequence[LabelColumn], target: Target, separator: str | None) -> NDArray:
    if target.kind == "regression":
        return np.column_stack([*map(read_numbers, columns)])
    if (lists := lists_in(columns, target.kind, separator)) is None:
        return _ids(columns[0], target)
    ids = _ids(flattened(columns[0], lists), target).astype(int)
    if target.kind == "classification":
        return ids
    labels = np.zeros((len(lists), len(target.names)), bool)
    labels[np.repeat(np.arange(len(lists)), [*map(len, lists)]), ids] = True
    return labels


def _ids(column: LabelColumn, target: Target) -> NDArray:
    known = {label_key(form): i for i, n in enumerate(target.names) for form in (inert(n), n)}
    for cell in dict.fromkeys(column.cells):
        if label_key(cell) not in known:
            names = ", ".join(target.names[:30]) + ", …" * (len(target.names) > 30)
            raise column.refuse(
                cell,
                f"is a label that the model never saw. Remove its rows, or use one of: {names}",
            )
    return np.array([known[label_key(cell)] for cell in column.cells])


def _over_classes_present(
    values: dict[str, float], target: Target, present: NDArray
) -> dict[str, float]:
    """Leave out of a macro average the classes that are neither a label nor a prediction."""
    macro = [name for name in values if name.startswith("macro_")]
    if macro and (absent := len(target.names) - len(present)):
        user_log.info(
            f"{absent:,} of the model's classes are neither a label nor a prediction here, and do "
            f"not count in {' and '.join(macro)}."
        )
    return values | {
        name: values[name] * (len(target.names) / max(len(present), 1)) for name in macro
    }
