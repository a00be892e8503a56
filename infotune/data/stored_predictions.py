"""Write and read the test predictions of a seed or of the model to use."""

import csv
import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.dataset import Split
from infotune.scoring.answers import Answers
from infotune.scoring.calibration import calibration_error
from infotune.scoring.kinds import kind_of
from infotune.scoring.kinds.base import Columns
from infotune.study.damage import DamagedFileError
from infotune.study.files import Id, write_csv
from infotune.study.folder import Study, Tested


def prediction_columns(
    target: Target, rows: NDArray, labels: NDArray, guesses: NDArray, ids: list[str] | None = None
) -> Columns:
    columns = kind_of(target).columns
    place: Columns = {"row": rows.tolist()} | ({} if ids is None else {"id": ids})
    return place | columns("label", labels) | columns("prediction", guesses)


def save_answers(study: Study, model: Tested, scored: Split, answers: Answers) -> float | None:
    """Save the predictions and the probabilities. Returns a classifier's calibration error."""
    target, arrays, error = study.plan.tasks[model.task].target, {}, None
    save_predictions(study, model, scored.rows, scored.labels, answers.predictions, scored.ids)
    if answers.confidence is not None:
        arrays["confidence"] = answers.confidence
        error = calibration_error(answers.confidence, answers.predictions == scored.labels)
    if kind_of(target).needs_probabilities:
        arrays["logs"] = answers.scorable[:, : len(target.names)]
    if target.kind != "regression":
        study.save_probabilities(model, arrays)
    return error


def stored_answers(study: Study, models: Sequence[Tested]) -> tuple[NDArray, NDArray, Answers]:
    """Read the rows' numbers, their labels and the answers, for one model after the other."""
    stored = [stored_predictions(study, model) for model in models]
    answers = [
        Answers(each, stored_scorable(study, m, each), study.probabilities(m).get("confidence"))
        for m, (*_, each) in zip(models, stored, strict=True)
    ]
    rows, labels, _ = map(np.concatenate, zip(*stored, strict=True))
    return rows, labels, Answers.joined(answers, [np.arange(len(rows))])


def stored_scorable(study: Study, model: Tested, guesses: NDArray) -> NDArray:
    """Give what the metrics need: a model's stored `guesses`, with any log-probabilities."""
    if (logs := study.probabilities(model).get("logs")) is None:
        return guesses
    return np.column_stack([logs, guesses]) if guesses.ndim == 1 else logs


def save_predictions(
    study: Study,
    run: Tested,
    rows: NDArray,
    labels: NDArray,
    guesses: NDArray,
    ids: list[str] | None = None,
) -> None:
    columns = prediction_columns(
        study.plan.tasks[run.task].target, rows, labels, guesses, ids and [*map(Id, ids)]
    )
    write_csv(study.predictions_file(run), list(columns), zip(*columns.values(), strict=True))


def stored_predictions(study: Study, run: Tested) -> tuple[NDArray, NDArray, NDArray]:
    """Read the rows, labels and predictions that `save_predictions` wrote."""
    record, file = study.plan.tasks[run.task], study.predictions_file(run)
    try:
        text = file.read_bytes().decode()
        header, *lines = csv.reader(io.StringIO(text, newline=""))
        if len(lines) != (run.scored_rows or record.rows["test"]) or not text.endswith("\n"):
            raise ValueError("rows are missing")
        first = 1 + (header[1] == "id")
        middle, read = (len(header) + first) // 2, kind_of(record.target).from_cells
        return (
            np.array([int(line[0]) for line in lines]),
            read([line[first:middle] for line in lines]),
            read([line[middle:] for line in lines]),
        )
    except (OSError, ValueError, LookupError, TypeError, csv.Error) as error:
        raise DamagedFileError(file, study.path) from error
