"""Label a file of any length, a part at a time."""

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from infotune.config import Joining
from infotune.data.custom.files import read_file
from infotune.data.custom.table import Table, first_that_fits
from infotune.data.dataset import Split
from infotune.data.inputs import InputBuilder
from infotune.errors import UsageError
from infotune.messages import collected_messages, counted, user_log
from infotune.models.ensemble import Scores
from infotune.predictor.drift import Kept, Tally
from infotune.predictor.explanation import explain
from infotune.predictor.predictor import ROWS_PER_PART, Predictor
from infotune.request.data import FileOptions
from infotune.request.results import PredictRequest
from infotune.scoring.kinds import kind_of
from infotune.study.files import Id, atomically, inert

_CHARACTERS_PER_PART = 2**26


def predict_file(model: Predictor, request: PredictRequest) -> int:
    """Label each row of the file, write the output atomically, and return the number of rows."""
    file, out, top_k, about = request.file, request.out, request.top_k, model.about
    if top_k and about.target.kind == "regression":
        raise UsageError("this model predicts numbers, which have no ranks. Leave out --top-k.")
    if top_k and about.target.kind == "multilabel":
        raise UsageError("this model gives each text as many labels as fit. Leave out --top-k.")

    def checked(candidate: tuple[Joining, list[str]]) -> tuple[Joining, Table, int]:
        """Read the whole file first, so that a fault in its last row wastes no compute."""
        joining, ids = candidate
        ids = [name for name in ids if name not in (*request.copied, *joining.columns)]
        table = Table(
            str(file), [*ids, *request.copied, *joining.columns], request.part(FileOptions)
        )
        return joining, table, sum(1 for _ in table.as_text(read_file(file, table)))

    ids = [*[[about.id_column or ""]] * bool(about.id_column), []]
    candidates = product(about.joinings(request.text, request.text_pair), ids)
    joining, table, count = first_that_fits(candidates, checked)
    least = model.least_confidence(request.min_accuracy) if request.min_accuracy else None

    def predicted(rows: Split, scores: Scores, flags: dict[str, NDArray]) -> dict[str, list[Any]]:
        outputs = scores.outputs
        columns = _ranked(model, outputs, top_k) if top_k else model.columns(outputs)
        columns |= {name: np.where(each, "true", "false").tolist() for name, each in flags.items()}
        if request.explain:
            columns["because"] = explain(model, rows, kind_of(about.target).predictions(outputs))
        return columns

    nothing = model.scored(no_rows := Split([], None, np.zeros(0), np.zeros(0)))
    names = list(predicted(no_rows, nothing, model.flags(nothing, least)))
    if clash := [name for name in table.wanted if name in names]:
        raise UsageError(f"the output has a column '{clash[0]}' of its own. Rename yours.")
    counts, build = Counter[str](), InputBuilder(joining)
    tally, kept = Tally(about), Kept(about.target.names)
    try:
        with (
            atomically(out) as draft,
            draft.open("w", encoding="utf-8", newline="") as stream,
            tqdm(total=count, unit=" rows", disable=not sys.stderr.isatty()) as bar,
            collected_messages(),  # the first pass has given them
        ):
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(map(inert, [*table.wanted, *names]))
            for part in _parts(file, table):
                tally.add(scores := model.scored(rows := model.checked(*build(part))))
                found = predicted(rows, scores, flags := model.flags(scores, least))
                counts.update(empty=rows.texts.count(""), cut=scores.rows_cut)
                if least is not None:
                    kept.add(scores.outputs.argmax(axis=1), flags["review"])
                given = (e if name in joining.columns else map(Id, e) for name, e in part.items())
                writer.writerows(
                    map(inert, row) for row in zip(*given, *found.values(), strict=True)
                )
                bar.update(len(rows))
    except OSError as error:
        raise UsageError(f"cannot write {out} ({error.strerror}). Give --out another.") from error
    if empty := counts["empty"]:
        have = counted(empty, "row has", "rows have")
        user_log.info(f"{have} an empty text, and got a prediction all the same.")
    model.warn_of_cut_rows(counts["cut"])
    if least is not None:
        kept.report("predicted class")
    tally.report_drift()
    return count


def _parts(file: Path, table: Table) -> Iterator[dict[str, tuple[str, ...]]]:
    rows = (cells for _, cells in table.as_text(read_file(file, table)))
    for first in rows:
        part, characters = [first], 0
        while (
            len(part) < ROWS_PER_PART
            and characters < _CHARACTERS_PER_PART
            and (row := next(rows, None))
        ):
            part.append(row)
            characters += sum(map(len, row))
        yield dict(zip(table.wanted, zip(*part, strict=True), strict=True))


def _ranked(model: Predictor, outputs: NDArray, count: int) -> dict[str, list[Any]]:
    """Give the predicted class and then the likeliest others, each with its probability."""
    probabilities = model.rule.probabilities(model.about.target, outputs)
    is_predicted = np.arange(len(model.labels)) == outputs.argmax(axis=1)[:, None]
    order = np.argsort(-probabilities - 2 * is_predicted, axis=1, kind="stable")[:, :count]
    ranked: dict[str, list[Any]] = {}
    for rank, ids in enumerate(order.T, 1):
        ending = f":{rank}" * (rank > 1)
        ranked[f"prediction{ending}"] = [model.labels[index] for index in ids]
        ranked[f"confidence{ending}"] = probabilities[np.arange(len(ids)), ids].tolist()
    return ranked
