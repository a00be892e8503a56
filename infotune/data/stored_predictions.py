"""Write and read a seed's predictions for the test rows."""

import csv
import io

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.scoring.kinds import kind_of
from infotune.scoring.kinds.base import Columns
from infotune.study.damage import DamagedFileError
from infotune.study.files import Id, write_csv
from infotune.study.folder import Study
from infotune.study.runs import Run


def prediction_columns(
    target: Target, rows: NDArray, labels: NDArray, guesses: NDArray, ids: list[str] | None = None
) -> Columns:
    columns = kind_of(target).columns
    place: Columns = {"row": rows.tolist()} | ({} if ids is None else {"id": ids})
    return place | columns("label", labels) | columns("prediction", guesses)


def save_predictions(
    study: Study,
    run: Run,
    rows: NDArray,
    labels: NDArray,
    guesses: NDArray,
    ids: list[str] | None = None,
) -> None:
    columns = prediction_columns(
        study.plan.tasks[run.task].target, rows, labels, guesses, ids and [*map(Id, ids)]
    )
    write_csv(study.predictions_file(run), list(columns), zip(*columns.values(), strict=True))


def stored_predictions(study: Study, run: Run) -> tuple[NDArray, NDArray, NDArray]:
    """Read the rows, labels and predictions that `save_predictions` wrote."""
    record, file = study.plan.tasks[run.task], study.predictions_file(run)
    try:
        text = file.read_bytes().decode()
        header, *lines = csv.reader(io.StringIO(text, newline=""))
        if len(lines) != record.rows["test"] or not text.endswith("\n"):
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
