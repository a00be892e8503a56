"""Write an export, check it against the original, and give it its card."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from infotune.config import show_score
from infotune.data.builtin import load_task
from infotune.data.dataset import Dataset, Split
from infotune.data.stored import stored_dataset
from infotune.errors import UsageError, first_line, is_disk_full, unknown
from infotune.messages import user_log
from infotune.models.description import Description
from infotune.predictor.choice import study_of
from infotune.predictor.exports.card import export_card
from infotune.predictor.exports.check import Check, check_export
from infotune.predictor.exports.formats import runner_for, write_onnx, write_transformers
from infotune.predictor.folder import read_description
from infotune.predictor.predictor import Predictor
from infotune.request.results import ExportFormat
from infotune.study.files import atomically, write_text
from infotune.study.folder import check_unused
from infotune.trainables.backbone import quiet_transformers

EXPORT_FORMATS = get_args(ExportFormat)
_MOST_ROWS_TO_CHECK = 5_000


@quiet_transformers()
def export(folder: Path, out: Path, format: str, int8: bool, trust_code: bool) -> Check:
    """Write the folder `out`, which appears only once the export has passed its check."""
    if format not in EXPORT_FORMATS:
        raise unknown("format", format, EXPORT_FORMATS)
    if int8 and format != "onnx":
        raise UsageError("only an ONNX model can be int8. Use --format onnx, or leave out --int8.")
    check_unused(out)
    # On a CPU, where the exporters trace it.
    model = Predictor(_source(folder, format), "cpu", trust_code, format)
    dataset = _dataset(model)
    rows, split = _rows_to_check(model, dataset)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_TO_CHECK])
    other = f"Try --format {'transformers' if format == 'onnx' else 'onnx'}."
    other = "Leave out --int8." if int8 else other
    try:
        # The caller's random state is not ours to move.
        with atomically(out.resolve()) as draft, torch.random.fork_rng(devices=[]):
            if format == "onnx":
                write_onnx(model, draft, int8)
            else:
                write_transformers(model, draft)
            run = runner_for(draft, model.settings.max_tokens)
            check = check_export(model, run, rows, split, exact=not int8)
            check = replace(
                check, left_out=_left_out(read_description(folder), model.about, format, split)
            )
            form = "int8" if int8 else format
            card = export_card(
                model, form, check, bool(rows.pairs), dataset.credit if dataset else ""
            )
            write_text(draft / "README.md", card)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(
            f"cannot write {out} ({first_line(error)}). Give --out another."
        ) from error
    except Exception as error:  # the exporters raise many unrelated types
        if is_disk_full(error):
            raise UsageError(f"cannot write {out}: the disk is full. Free some space.") from error
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"cannot export {model.path} for {format}: {cause}. {other}") from error
    return check


def _source(folder: Path, format: str) -> Path:
    """An ensemble that has no network leaves a classifier of transformers to its study's best."""
    about = read_description(folder)
    if format != "transformers" or about.seed is not None or format in about.for_exports:
        return folder
    if not (
        (study := study_of(folder)) and (model := study.model_to_use(about.task)) and model.exported
    ):
        raise UsageError(
            f"{folder} has only linear members, which transformers cannot hold. Use --format onnx, "
            "or export a study that has trained a network."
        )
    return study.model_folder(about.task, next(iter(model.exported)))


def _left_out(whole: Description, held: Description, format: str, split: str) -> str:
    """Say so if the export is not the model that was asked for."""
    if held.coefficients == whole.coefficients:
        return ""
    what = "is the ensemble without TF-IDF on characters, which ONNX cannot compute from tokens"
    if format == "transformers":
        what = f"is the best single network, {next(iter(held.coefficients))}, and not the ensemble"
    own, of_all = show_score(held.test_score), show_score(whole.test_score)
    kind = "out-of-fold" if split == "training" else "test"
    return f"This export {what}. Its own {kind} score is {own}, and the ensemble's {of_all}."


def _dataset(model: Predictor) -> Dataset | None:
    without = "The export is checked on example texts, which give no score."
    if (study := study_of(model.path)) is None:
        user_log.info(f"{model.path} is not inside its study, which has the rows. {without}")
        return None
    try:
        return stored_dataset(study, model.about.task)
    except UsageError as error:
        user_log.warning(f"the study's rows cannot be read: {first_line(error)}. {without}")
        return None


def _rows_to_check(model: Predictor, dataset: Dataset | None) -> tuple[Split, str]:
    """Also name their split. A model of folds has learnt its validation rows."""
    if dataset and dataset.folds == 1:
        return dataset.splits["validation"], "validation"
    if dataset:
        return dataset.scored, "test" if dataset.has_test else "training"
    rows = load_task("demo").splits["train"]
    pairs = rows.texts[::-1] if len(model.about.columns) == 2 else None
    texts = [
        re.sub(r"\w+", lambda word: model.about.marked(word[0]), t, count=1) for t in rows.texts
    ]
    return Split(texts, pairs, rows.labels, rows.rows), ""
