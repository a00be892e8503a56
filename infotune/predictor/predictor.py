"""Load an exported model, and label texts with it."""

import math
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file

from infotune.config import Joining
from infotune.data.custom.arrow import read_frame
from infotune.data.custom.table import Table, first_that_fits
from infotune.data.dataset import Split
from infotune.data.inputs import InputBuilder, Inputs, first_unmarked
from infotune.errors import UsageError, first_line
from infotune.gpu import is_out_of_memory
from infotune.messages import counted, user_log
from infotune.models.ensemble import Ensemble, Scores
from infotune.predictor.folder import (
    HEAD_FILE,
    damaged_in_model,
    read_description,
    study_folder_of,
)
from infotune.scoring.kinds import kind_of
from infotune.study.damage import DamagedFileError
from infotune.trainables.backbone import load_backbone, load_tokenizer

# Rows are sorted by length within such a part, and no more than this are tokenised at once.
ROWS_PER_PART = 16_384
NO_FAMILIARITY = "this model cannot mark unfamiliar rows. Train it again for that."

# A forked child lacks its parent's OpenMP threads, and would wait for them for ever.
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Predictor:
    """A model's folder, loaded. `labels` names its classes or its numeric targets.

    With an export's `format`, it has only the members that this can hold. Predicting changes
    nothing in it, so threads may share one.
    """

    def __init__(
        self, folder: Path, device: str | None, trust_code: bool, format: str = ""
    ) -> None:
        self.about = about = read_description(folder).for_export(format)
        for file in damaged_in_model(folder):
            raise DamagedFileError(file, study_folder_of(folder))
        about.check_trusted(trust_code)
        self.path, self.labels, self.settings = (
            folder,
            [*about.target.labels],
            about.shared_settings,
        )
        self.rule = about.rule
        place, model = _device(device), None
        if not about.reads_backbone:
            self.tokenizer = load_tokenizer(folder)
        else:
            backbone = load_backbone(str(folder.resolve()))
            model, self.tokenizer = backbone.model, backbone.tokenizer
        try:
            tensors = load_file(folder / HEAD_FILE)
            self.ensemble = Ensemble(about, self.tokenizer, model, tensors, place)
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            if is_out_of_memory(error):
                raise
            raise UsageError(
                f"cannot use {folder / HEAD_FILE}: {first_line(error)}. Restore it from a copy."
            ) from error

    def columns(self, outputs: NDArray) -> dict[str, list[Any]]:
        """Give the columns of `infotune predict` and of a served model."""
        target, rule = self.about.target, self.rule
        columns = kind_of(target).columns("prediction", kind_of(target).predictions(outputs))
        if target.kind != "regression":
            by_class = zip(target.names, rule.probabilities(target, outputs).T, strict=True)
            columns |= {f"probability:{name}": values.tolist() for name, values in by_class}
        if target.kind == "classification":
            columns["confidence"] = rule.confidences(target, outputs).tolist()
        return columns

    def flags(self, scores: Scores, least_confidence: float | None) -> dict[str, NDArray]:
        """Give the columns `unfamiliar`, if the model can tell, and `review`, if that is asked."""
        flags = {} if scores.unfamiliar is None else {"unfamiliar": scores.unfamiliar}
        if least_confidence is not None:
            is_unsure = self.rule.confidences(self.about.target, scores.outputs) < least_confidence
            flags["review"] = is_unsure | flags.get("unfamiliar", False)
        return flags

    def inputs_of(self, frame: pd.DataFrame) -> Inputs:
        """Build each row's input from a table that has the model's columns."""

        def read(joining: Joining) -> Inputs:
            table = Table("the table", joining.columns)
            return InputBuilder(joining)(
                (table.fill(partial(read_frame, frame)) if len(frame) else table).columns
            )

        return first_that_fits(self.about.joinings(), read)

    def warn_of_cut_rows(self, count: int) -> None:
        if count:
            user_log.warning(
                f"{counted(count, 'row is', 'rows are')} longer than the {self.settings.reading} "
                f"that this model reads. It reads only {self.about.kept_of_a_text}."
            )

    def least_confidence(self, min_accuracy: float) -> float:
        """Find the confidence from which rows are right that often, with a margin for chance."""
        if not 0 < min_accuracy < 1:
            raise UsageError(f"a minimum accuracy of {min_accuracy} is no share, such as 0.95.")
        if self.about.target.kind != "classification":
            raise UsageError("a minimum accuracy needs a model that gives each row one class.")
        if not (assured := self.rule.assured_accuracies()):
            raise UsageError("this model has no record of its validation rows. Train it again.")
        if levels := [level for level, accuracy in assured.items() if accuracy >= min_accuracy]:
            return min(levels)
        user_log.warning(
            f"an accuracy of {min_accuracy:g} cannot be met, so every row is marked for review. "
            f"Validation assures {math.floor(100 * max(assured.values())) / 100:g} at most."
        )
        return math.inf

    def scores(self, texts: Iterable[str], pairs: Iterable[str] | None) -> Scores:
        return self.scored(self.checked(texts, pairs))

    def checked(self, texts: Iterable[str], pairs: Iterable[str] | None) -> Split:
        firsts = _cleaned(texts, "texts")
        seconds = None if pairs is None else _cleaned(pairs, "pairs")
        self.about.check_inputs(paired=seconds is not None)
        if seconds is not None and len(seconds) != len(firsts):
            raise UsageError(f"there are {len(firsts)} texts but {len(seconds)} second texts.")
        markers = self.about.markers
        if markers and (row := first_unmarked(markers, firsts, seconds)) is not None:
            raise UsageError(
                f"this model needs exactly one span between {markers[0]!r} and {markers[1]!r} in "
                f"each row. Mark it in the one that begins {firsts[row][:60]!r}."
            )
        rows = np.arange(len(firsts))
        return Split(firsts, seconds, rows, rows)

    def scored(self, rows: Split) -> Scores:
        """The outputs hold the decision rule."""
        parts = np.split(np.arange(len(rows)), range(ROWS_PER_PART, len(rows), ROWS_PER_PART))
        outputs, marks, cut = zip(
            *(self.ensemble.outputs(rows.take(e)) for e in parts), strict=True
        )
        unfamiliar = np.concatenate(marks) if self.about.familiarity else None
        return Scores(self.rule.apply(np.concatenate(outputs)), unfamiliar, sum(cut))


def _cleaned(texts: Iterable[str], name: str) -> list[str]:
    """Check the texts, and normalise their white space as the training texts' was."""
    if isinstance(texts, str | pd.DataFrame | dict) or not isinstance(texts, Iterable):
        raise UsageError(f"{name} is a {type(texts).__name__}. Give a list of strings.")
    cleaned = []
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise UsageError(f"{name}[{place}] is {text!r:.40}. Give a string for each row.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UsageError(f"{name}[{place}] is not valid Unicode. Correct it.") from None
        cleaned.append(text.strip().replace("\r\n", "\n").replace("\r", "\n"))
    return cleaned


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"cannot use the device '{name}': {first_line(error)}. Try cpu.") from None
    return device
