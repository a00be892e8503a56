"""Label a file of any length, a part at a time."""

import csv
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from infotune.data.custom.plain_text import read_lines
from infotune.data.custom.sources import Reader, read_file
from infotune.data.custom.table import MissingColumnError, TextStream, plain
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.predictor.predictor import ROWS_PER_PART, Predictor
from infotune.request.data import ReadOptions
from infotune.request.results import PredictRequest
from infotune.study.files import atomically, inert


def predict_file(model: Predictor, request: PredictRequest) -> int:
    """Label each row of the file, write the output atomically, and return the number of rows."""
    file, out, options = request.file, request.out, request.part(ReadOptions)
    text, text_pair, copied, top_k = request.text, request.text_pair, request.copied, request.top_k
    candidates = input_columns(model, text, text_pair)
    paired = len(candidates[0]) == 2
    if top_k and model.about.target.kind == "regression":
        raise UsageError("this model predicts numbers, which have no ranks. Leave out --top-k.")
    if top_k and model.about.target.kind == "multilabel":
        raise UsageError("this model gives each text as many labels as fit. Leave out --top-k.")
    bare_lines = not (text or paired or copied or options.delimiter)
    read = partial(read_file, readers={".txt": read_lines} if bare_lines else None)
    # The whole file is checked first, so that a fault in its last row wastes no compute.
    checked = _check(file, options, read, [[*copied, *inputs] for inputs in candidates])
    checked.tell()
    inputs = checked.wanted[len(copied) :]

    def predicted(outputs: NDArray) -> dict[str, list[Any]]:
        return _ranked(model, outputs, top_k) if top_k else model.columns(outputs)

    outputs = list(predicted(np.empty((0, len(model.labels)))))
    if clash := [name for name in checked.wanted if name in outputs]:
        raise UsageError(f"the output has a column '{clash[0]}' of its own. Rename yours.")
    header = [*checked.wanted, *outputs]
    counts = Counter[str]()

    try:
        with (
            atomically(out) as draft,
            draft.open("w", encoding="utf-8", newline="") as stream,
            tqdm(total=checked.count, unit=" rows", disable=not sys.stderr.isatty()) as bar,
        ):
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(map(inert, header))

            def label(columns: dict[str, list[str]]) -> None:
                seconds = columns[inputs[1]] if paired else None
                scores = model.scores(columns[inputs[0]], seconds)
                cells = [*columns.values(), *predicted(scores.outputs).values()]
                counts.update(empty=columns[inputs[0]].count(""), cut=scores.rows_cut)
                writer.writerows(map(inert, row) for row in zip(*cells, strict=True))
                bar.update(len(cells[0]))

            rows = TextStream(str(file), checked.wanted, options, label, ROWS_PER_PART)
            read(file, rows)
            rows.flush()
    except OSError as error:
        raise UsageError(f"cannot write {out} ({error.strerror}). Give --out another.") from error
    if empty := counts["empty"]:
        user_log.info(f"{empty:,} row(s) have an empty text, and got a prediction all the same.")
    tell_of_cut_rows(model, counts["cut"])
    return rows.count


def input_columns(model: Predictor, text: str | None, text_pair: str | None) -> list[list[str]]:
    """List the texts' columns to look for: those that the model was trained on, then the usual."""
    trained_on, usual = list(model.about.columns), ["text", "text_pair"]
    paired = bool(text_pair) or len(trained_on) == 2
    model.about.check_inputs(paired)
    return [
        [text or first, text_pair or second][: 1 + paired]
        for first, second in (trained_on + usual[len(trained_on) :], usual)
    ]


def tell_of_cut_rows(model: Predictor, cut: int) -> None:
    if cut:
        user_log.info(f"{cut:,} row(s) were cut at {model.settings.max_tokens} tokens.")


def _ranked(model: Predictor, outputs: NDArray, count: int) -> dict[str, list[Any]]:
    """Give the predicted class and then the likeliest others, each with its probability."""
    probabilities = model.about.rule.probabilities(model.about.target, outputs)
    is_predicted = np.arange(len(model.labels)) == outputs.argmax(axis=1)[:, None]
    order = np.argsort(-probabilities - 2 * is_predicted, axis=1, kind="stable")[:, :count]
    ranked: dict[str, list[Any]] = {}
    for rank, ids in enumerate(order.T, 1):
        ending = f":{rank}" * (rank > 1)
        ranked[f"prediction{ending}"] = [model.labels[index] for index in ids]
        ranked[f"confidence{ending}"] = probabilities[np.arange(len(ids)), ids].tolist()
    return ranked


def _check(
    file: Path, options: ReadOptions, read: Reader, candidates: list[list[str]]
) -> TextStream:
    faults = []
    for wanted in candidates:
        if len(set(map(plain, wanted))) < len(wanted):
            raise UsageError(f"{', '.join(wanted)} names a column twice. Name each once.")
        rows = TextStream(str(file), wanted, options, lambda columns: None, ROWS_PER_PART)
        try:
            read(file, rows)
        except MissingColumnError as error:
            faults.append(error)
            continue
        if not rows.count:
            raise UsageError(f"{file} has no rows. Add some texts.")
        return rows
    raise UsageError(faults[0].advising("--text"))
