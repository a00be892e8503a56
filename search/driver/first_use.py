"""Use a model that has just been written: time it, and explain its worst mistakes."""

import statistics
import time

import numpy as np

from infotune.data.dataset import Split
from infotune.predictor.explanation import MOST_TRIES, explain
from infotune.predictor.predictor import Predictor
from infotune.reports.data.mistakes import LISTED_MISTAKES, TestedRows
from infotune.study.files import write_json
from infotune.study.folder import Study
from infotune.study.model_to_use import ModelToUse
from infotune.trainables.training.timing import torch_threads

_ROWS_TO_TIME = 7
_MOST_SECONDS = 6  # to explain, if each try came alone. In batches they take about a third.


def row_seconds(predictor: Predictor, rows: Split) -> float:
    seconds = []
    with torch_threads(1):  # whose own time is the same on a busy machine
        for place in np.random.default_rng(0).permutation(len(rows))[:_ROWS_TO_TIME]:
            row, began = rows.take(place[None]), time.thread_time()
            predictor.scored(row)
            seconds.append(time.thread_time() - began)
    return statistics.median(seconds)


def explain_mistakes(
    study: Study, model: ModelToUse, predictor: Predictor, scored: Split, seconds_a_row: float
) -> None:
    """Explain as many of the report's mistakes as a few seconds allow. A stopped study has none."""
    tested = TestedRows.of(study, model)
    places = tested.worst_first()[0][: LISTED_MISTAKES * (not model.is_provisional)]
    sizes = np.array([len("".join(each)) + 1 for each in scored.inputs()])
    own = scored.places_of(tested.rows[places])
    tries = np.minimum(sizes[own] / 5, 2 * MOST_TRIES)
    seconds = seconds_a_row * tries * np.maximum(1, sizes[own] / np.median(sizes))
    count = np.count_nonzero(np.cumsum(seconds) <= _MOST_SECONDS)
    words = explain(predictor, rows := scored.take(own[:count]), tested.guesses[places[:count]])
    write_json(
        study.explanations_file(model.task), dict(zip(map(str, rows.rows), words, strict=True))
    )
