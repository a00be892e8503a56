"""Score a model on a labelled file."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support

from infotune.config import Joining, Target
from infotune.data.copies import count_shared
from infotune.data.custom.files import read_whole
from infotune.data.custom.label_lists import MAX_LABELS, flattened, lists_in
from infotune.data.custom.labels import LabelColumn, label_key, read_numbers
from infotune.data.custom.load import inputs_of
from infotune.data.custom.rows import Rows
from infotune.data.custom.table import Table, first_that_fits
from infotune.data.dataset import Split
from infotune.data.spec import column_readings
from infotune.data.stored import stored_dataset
from infotune.errors import UsageError, first_line
from infotune.messages import counted, user_log
from infotune.predictor.choice import study_of
from infotune.predictor.drift import Kept, Tally
from infotune.predictor.predictor import Predictor
from infotune.request.data import FileOptions
from infotune.request.results import EvaluateRequest
from infotune.scoring.calibration import calibration_error
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import (
    measure,
    measure_outputs,
    other_metrics,
    overall,
    resampled_scores,
    score_interval,
    with_metrics,
)

_MOST_SLICES = 500
_FEWEST_ROWS = 10  # of a slice, for an interval. Resamples of fewer say too little.
_NEVER = -1e4  # the logit of a class that a model does not know


def evaluate_file(model: Predictor, request: EvaluateRequest) -> dict[str, Any]:
    """Score every row, and return what `--json` prints."""
    least = model.least_confidence(request.min_accuracy) if request.min_accuracy else None
    target, split, slices = _read(model, request, own := model.about.target)
    # The class that the model's own metric is of stays positive, whatever this file's shares.
    of_one = [metric.partition(":")[2] for metric in own.metrics if len(own.names) == 2]
    positive = request.positive or (of_one[0] if of_one and own.kind == "classification" else None)
    metrics = with_metrics(own, request.metric, positive, split.labels).metrics
    target = target.model_copy(update={"metrics": metrics})
    outputs = (answered := model.scores(split.texts, split.pairs)).outputs
    model.warn_of_cut_rows(answered.rows_cut)
    scores, labels = with_unknown_classes(outputs, len(target.names)), split.labels
    logits = with_unknown_classes(model.rule.calibrated_logits(outputs), len(target.names))
    values = measure_outputs(target, labels, scores, logits)
    guesses = kind_of(target).predictions(scores)
    found = {"score": overall(values), "metrics": values, "rows": len(split)}
    found |= {
        "other_metrics": other_metrics(target, labels, guesses),
        "seen_rows": _seen(model, split),
    }
    if target.kind == "classification":
        confidence = model.rule.confidences(target, outputs)
        found["calibration_error"] = calibration_error(confidence, labels == guesses)
    if target.kind != "regression":
        figures = precision_recall_fscore_support(
            labels, guesses, labels=range(len(target.names)), average=None, zero_division=0
        )
        found["classes"] = {
            name: {
                "precision": 100 * precision,
                "recall": 100 * recall,
                "f1": 100 * f1,
                "rows": int(rows),
            }
            for name, precision, recall, f1, rows in zip(target.names, *figures, strict=True)
        }
    if request.by:
        found["slices"] = _slices(target, labels, kind_of(target).scorable(scores, logits), slices)
    if least is not None:
        kept, review = Kept(target.names), model.flags(answered, least)["review"]
        kept.add(labels, review)
        kept.report("true class")
        right = (labels == guesses)[~review]
        accuracy = 100 * float(right.mean()) if len(right) else None
        found["kept"] = {"rows": len(right), "accuracy": accuracy, "classes": kept.shares}
    (tally := Tally(model.about)).add(answered)
    unfamiliar = tally.unfamiliar if model.about.familiarity else None
    return found | {"unfamiliar_rows": unfamiliar, "drifted": tally.report_drift()}


def _slices(
    target: Target, labels: NDArray, given: NDArray, slices: dict[str, list[int]]
) -> list[dict[str, Any]]:
    """Score each slice, and put the worst first."""
    found: list[dict[str, Any]] = []
    for value, rows in slices.items():
        score = overall(measure(target, labels[rows], given[rows]))
        [resampled] = resampled_scores(target, labels[rows], [given[rows]])
        interval = score_interval(target, score, resampled, len(rows))
        found.append({"value": value, "rows": len(rows), "score": score, "interval": interval})
        if len(rows) < _FEWEST_ROWS:
            found[-1]["interval"] = None
    return sorted(found, key=lambda each: (target.merit(each["score"]), -each["rows"]))


def with_unknown_classes(outputs: NDArray, count: int) -> NDArray:
    return np.pad(outputs, ((0, 0), (0, count - outputs.shape[1])), constant_values=_NEVER)


def _read(
    model: Predictor, request: EvaluateRequest, target: Target
) -> tuple[Target, Split, dict[str, list[int]]]:
    """The target gains any classes that the model does not know. Last come each slice's rows."""

    def read(candidate: tuple[Joining, list[str]]) -> tuple[Joining, Sequence[str], Rows]:
        joining, names = candidate
        wanted = [*joining.columns, *names]
        wanted += [request.by] if request.by and request.by not in wanted else []
        table = Table(str(request.file), wanted, request.part(FileOptions), names)
        return joining, names, Rows([("train", table.fill(partial(read_whole, request.file)))])

    joinings = model.about.joinings(request.text, request.text_pair)
    joining, names, rows = first_that_fits(
        product(joinings, _label_columns(model, request.label)), read
    )
    texts, pairs = inputs_of(rows, joining)
    separator, cells = request.label_separator, set(rows.column(names[0])) - {""}
    is_joined = target.kind == "multilabel" and len(names) == 1
    if is_joined and not set(map(label_key, target.names)).issuperset(map(label_key, cells)):
        separator = separator or rows.separator(names, target.kind)
    is_joined &= not any(cell.startswith(("[", "{")) for cell in cells)
    unlabelled = ["[]"] * (target.kind == "classification")
    for name in names:
        rows.require_label(name, request.skip_unlabelled, is_joined, unlabelled)
    target, labels = _labels([*map(rows.labels, names)], target, separator)
    slices: dict[str, list[int]] = {}
    for place, value in enumerate(rows.column(request.by) if request.by else []):
        slices.setdefault(value, []).append(place)
    if len(slices) > _MOST_SLICES:
        raise UsageError(
            f"the column '{request.by}' has {len(slices):,} values, and --by takes at most "
            f"{_MOST_SLICES}. Give it a column of categories."
        )
    inputs = rows.kept_of(texts), pairs and rows.kept_of(pairs)
    return target, Split(*inputs, labels, rows.kept), slices


def _label_columns(model: Predictor, given: list[str] | None) -> list[list[str]]:
    target = model.about.target
    if len(target.names) > 1 and target.kind == "regression":
        readings = column_readings(given) if given else [list(target.names)]
        if not (readings := [names for names in readings if len(names) == len(target.names)]):
            raise UsageError(f"give --label a column for each of: {', '.join(target.names)}.")
        return [list(target.names) if set(each) == set(target.names) else each for each in readings]
    if given:
        return column_readings(given)
    trained_on = list(model.about.label_columns)
    if not trained_on and (study := study_of(model.path)):
        trained_on = (study.plan.tasks[model.about.task].source or {}).get("label", [])
    return [*filter(None, [trained_on]), ["label"]]


def _labels(
    columns: Sequence[LabelColumn], target: Target, separator: str | None
) -> tuple[Target, NDArray]:
    if target.kind == "regression":
        return target, np.column_stack([*map(read_numbers, columns)])
    lists = lists_in(columns, target.kind, separator)
    target, ids = _ids(columns[0] if lists is None else flattened(columns[0], lists), target)
    if lists is None or target.kind == "classification":
        return target, ids
    labels = np.zeros((len(lists), len(target.names)), bool)
    labels[np.repeat(np.arange(len(lists)), [*map(len, lists)]), ids] = True
    return target, labels


def _ids(column: LabelColumn, target: Target) -> tuple[Target, NDArray]:
    known = {label_key(name): index for index, name in enumerate(target.names)}
    keys, count = {cell: label_key(cell) for cell in dict.fromkeys(column.cells)}, len(target.names)
    new = {key: cell for cell, key in keys.items() if key not in known}
    if (keys and len(new) == len(set(keys.values()))) or len(new) > MAX_LABELS:
        names = ", ".join(target.names[:30]) + ", …" * (count > 30)
        problem = f"is a label that the model never saw, as are most here. Its labels: {names}"
        raise column.refuse(next(iter(new.values())), problem)
    known |= {key: index for index, key in enumerate(new, count)}
    ids = np.array([known[keys[cell]] for cell in column.cells], int)
    if new:
        rows = counted(np.sum(ids >= count), "row has", "rows have")
        user_log.warning(
            f"{rows} a label that the model never saw, which counts as "
            f"wrong: {', '.join(each[:40] for each in list(new.values())[:30])}."
        )
    return target.model_copy(update={"names": (*target.names, *new.values()), "values": ()}), ids


def _seen(model: Predictor, split: Split) -> int | None:
    """Count the rows that the model trained on. Only its study knows them."""
    if not (study := study_of(model.path)):
        return None
    try:
        trained_on = stored_dataset(study, model.about.task).trained_on
    except UsageError as error:
        user_log.info(f"cannot tell which rows the model trained on: {first_line(error)}.")
        return None
    if count := count_shared(split, trained_on, model.about.joining, model.about.target):
        user_log.warning(
            f"the model trained on {count:,} of these {len(split):,} rows, which raises its score."
        )
    return count
