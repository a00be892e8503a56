"""The commands that use a trained model: `predict`, `evaluate` and `export`."""

import json
import sys
from pathlib import Path
from typing import Any

from infotune.config import show_score
from infotune.errors import UsageError
from infotune.messages import collected_messages, user_log
from infotune.predictor.choice import find_model
from infotune.predictor.evaluation import evaluate_file
from infotune.predictor.files import predict_file
from infotune.predictor.predictor import Predictor
from infotune.reports.content.tables import aligned
from infotune.request.results import EvaluateRequest, ExportRequest, ModelRequest, PredictRequest
from infotune.trainables.training.timing import threads_within_quota


@threads_within_quota()
def predict(request: PredictRequest) -> None:
    out = request.out
    if out.suffix.lower() != ".csv":
        raise UsageError(f"--out {out}: the output is CSV. Give it a name that ends in .csv.")
    if out.exists() and not request.overwrite:
        raise UsageError(f"{out} already exists. Give --out a new name, or pass --overwrite.")
    if out.exists() and request.file.exists() and out.samefile(request.file):
        raise UsageError(f"{out} is the input too. Give --out another name.")
    count = predict_file(_model(request, request.device), request)
    print(f"Wrote {count:,} predictions to {out}")


@threads_within_quota()
def evaluate(request: EvaluateRequest) -> None:
    model = _model(request, request.device)
    with collected_messages() as messages:
        found = evaluate_file(model, request)
    if request.as_json:
        print(json.dumps(found))
    else:
        _show_scores(found, request.by)
    sys.stdout.flush()
    for message in messages:  # last, so that no long table hides them
        user_log.handle(message)


def _show_scores(found: dict[str, Any], by: str | None) -> None:
    shown = found["metrics"] | ({"mean": found["score"]} if len(found["metrics"]) > 1 else {})
    print("\n".join(f"{name}: {show_score(value)}" for name, value in shown.items()))
    if "calibration_error" in found:
        print(f"calibration error: {found['calibration_error']:.2f}%")
    print(f"rows: {found['rows']:,}")
    if (kept := found.get("kept")) and kept["rows"]:
        print(f"accuracy on the {kept['rows']:,} rows that need no review: {kept['accuracy']:.2f}")
    if classes := found.get("classes"):
        figures = ("precision", "recall", "f1")
        rows = [
            [name, *(f"{each[figure]:.1f}" for figure in figures), f"{each['rows']:,}"]
            for name, each in sorted(classes.items(), key=lambda item: item[1]["f1"])
        ]
        print(f"\n{aligned(['class', 'precision', 'recall', 'F1', 'rows'], rows)}")
    if by:
        rows = [
            [
                repr(each["value"])[1:-1] or "(empty)",  # so that no value can steer the terminal
                show_score(each["score"]),
                " to ".join(map(show_score, each["interval"] or ())) or "too few rows",
                f"{each['rows']:,}",
            ]
            for each in found["slices"]
        ]
        print(f"\n{aligned([by, 'score', '95% interval', 'rows'], rows)}")


@threads_within_quota()
def export(request: ExportRequest) -> None:
    from infotune.predictor.exports.export import export

    folder = request.out.expanduser()
    check = export(_folder(request), folder, request.format, request.int8, request.trust_code)
    print(*check.sentences(), f"Wrote {folder}", sep="\n")


def _model(request: ModelRequest, device: str | None) -> Predictor:
    return Predictor(_folder(request), device, request.trust_code)


def _folder(request: ModelRequest) -> Path:
    folder = find_model(request.model.expanduser(), request.task, request.objective)
    if folder != request.model and not request.objective:
        user_log.info(f"using {folder}, the study's model to use.")
    return folder
