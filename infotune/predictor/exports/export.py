"""Write an export, check it against the original, and give it its card."""

import copy
from pathlib import Path
from typing import get_args

import numpy as np

from infotune.data.builtin import load_task
from infotune.data.dataset import Dataset, Split
from infotune.data.stored import stored_dataset
from infotune.errors import UsageError, first_line, is_disk_full, unknown
from infotune.messages import user_log
from infotune.predictor.choice import study_of
from infotune.predictor.exports.card import export_card
from infotune.predictor.exports.check import Check, check_export
from infotune.predictor.exports.formats import runner_for, write_onnx, write_transformers
from infotune.predictor.predictor import Predictor
from infotune.request.results import ExportFormat
from infotune.study.files import atomically, write_text
from infotune.study.folder import check_unused
from infotune.trainables.backbone import quiet_transformers

EXPORT_FORMATS = get_args(ExportFormat)
_MOST_ROWS_TO_CHECK = 5_000
# In percent. An exact form may differ only where two classes all but tie.
_AGREEMENT_OF_EXACT = 98
_AGREEMENT_WITHOUT_WARNING = 97


@quiet_transformers()
def export(model: Predictor, out: Path, format: str, int8: bool) -> Check:
    """Write the folder `out`, which appears only once the export has passed its check."""
    if format not in EXPORT_FORMATS:
        raise unknown("format", format, EXPORT_FORMATS)
    if int8 and format != "onnx":
        raise UsageError("only an ONNX model can be int8. Use --format onnx, or leave out --int8.")
    check_unused(out)
    dataset = _dataset(model)
    rows = dataset.splits["validation"] if dataset else _example_rows(model)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_TO_CHECK])
    other = f"Try --format {'transformers' if format == 'onnx' else 'onnx'}."
    try:
        with atomically(out.resolve()) as draft:
            form = _write(model, draft, format, int8, dataset)
            run = runner_for(draft)
            check = alike = check_export(model, run, rows, labelled=dataset is not None)
            if model.keep_tail:  # whether it is exact shows only where both cut alike
                twin = copy.copy(model)
                twin.keep_tail = False
                alike = check_export(twin, run, rows, labelled=False)
            if form in EXPORT_FORMATS and alike.agreement < _AGREEMENT_OF_EXACT:
                raise ValueError(f"it agrees with the original only to {alike.agreement:.1f}%")
            credit = dataset.credit if dataset else ""
            write_text(
                draft / "README.md", export_card(model, form, check, bool(rows.pairs), credit)
            )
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
    if model.keep_tail:
        user_log.warning(
            "the original keeps a long text's start and end, and an export's tokenizer only its "
            "start. The comparison includes that difference."
        )
    if alike.agreement < _AGREEMENT_WITHOUT_WARNING:
        user_log.warning(
            f"this export agrees with the original only to {alike.agreement:.1f}%. "
            "--format onnx without --int8 is exact."
        )
    return check


def _write(model: Predictor, folder: Path, format: str, int8: bool, dataset: Dataset | None) -> str:
    """Write the model, and name the form that it took."""
    if format == "onnx":
        write_onnx(model, folder, int8)
        return "int8" if int8 else format
    exact = write_transformers(model, folder, dataset.splits["train"] if dataset else None)
    return format if exact else "distilled"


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


def _example_rows(model: Predictor) -> Split:
    rows = load_task("demo").splits["train"]
    pairs = rows.texts[::-1] if len(model.about.columns) == 2 else None
    return Split(rows.texts, pairs, rows.labels, rows.rows)
