"""Read predictions for a task's test split: a row's classes or numbers on each line."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from infotune.config import Target
from infotune.data.custom.label_lists import as_list
from infotune.data.custom.labels import as_number, label_key
from infotune.data.dataset import Dataset
from infotune.data.text_files import lines_of
from infotune.errors import UsageError
from infotune.messages import counted


def read_predictions(files: Sequence[Path], dataset: Dataset) -> NDArray:
    target = dataset.target
    parse, expected = _PARSERS[target.kind](target)
    predictions = []
    for file in files:
        for number, line in enumerate("".join(lines_of(file)).rstrip().split("\n"), 1):
            if (prediction := parse(line.strip())) is None:
                raise UsageError(f"{file}, line {number}: cannot score '{line[:40]}'. {expected}.")
            predictions.append(prediction)
    if len(predictions) != (rows := len(dataset.splits["test"])):
        raise UsageError(
            f"{', '.join(map(str, files))}: {len(predictions):,} predictions, but {dataset.name} "
            f"has {rows:,} test rows. Give one a line, in the order of `infotune data --rows`."
        )
    return np.array(predictions)


Parser = tuple[Callable[[str], object], str]


def _classes(target: Target) -> Parser:
    ids = {label_key(name): index for index, name in enumerate(target.names)}
    expected = f"Give one of: {', '.join(target.names[:30])}"
    # Where the names are themselves numbers, as ratings are, an id would be ambiguous.
    if all(as_number(name) is None for name in target.names):
        ids |= {str(index): index for index in range(len(target.names))}
        expected += f"; or an id from 0 to {len(target.names) - 1}"
    return lambda line: ids.get(label_key(line)), expected


def _numbers(target: Target) -> Parser:
    count = len(target.names)

    def parse(line: str) -> list[float | None] | None:
        # A comma is a separator only if it is not a decimal mark.
        for cells in (re.split(r"[\s;]+", line), re.split(r"\s*,\s*", line)):
            numbers = [as_number(cell.removesuffix(",")) for cell in cells]
            if len(numbers) == count and None not in numbers:
                return numbers
        return None

    return parse, f"Give {counted(count, 'number')} a line, for {', '.join(target.names)}"


def _label_lists(target: Target) -> Parser:
    parse_one, names = _classes(target)

    def parse(line: str) -> NDArray | None:
        if parse_one(line) is not None:
            found = [line]
        else:
            found = as_list(line) if line.startswith("[") else re.split(r"[,;|\t]", line)
        ids = [parse_one(str(each).strip()) for each in found if each != ""]
        return None if None in ids else np.array([i in ids for i in range(len(target.names))])

    return parse, f"{names}. Join several with commas, and write [] for none"


_PARSERS = {"classification": _classes, "regression": _numbers, "multilabel": _label_lists}
