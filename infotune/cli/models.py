"""The commands that use a trained model: `predict`, `evaluate` and `export`."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from infotune.config import show_score
from infotune.data.spec import ReadOptions, from_flags
from infotune.errors import UsageError
from infotune.messages import user_log

if TYPE_CHECKING:
    from infotune.predictor.model import Model


def predict(options: Namespace) -> None:
    out = options.out
    if out.suffix.lower() != ".csv":
        raise UsageError(f"--out {out}: the output is CSV. Give it a name that ends in .csv.")
    if out.exists() and not options.overwrite:
        raise UsageError(f"{out} already exists. Give --out a new name, or pass --overwrite.")
    if out.exists() and options.file.exists() and out.samefile(options.file):
        raise UsageError(f"{out} is the input too. Give --out another name.")
    from infotune.predictor.files import predict_file

    reading = from_flags(ReadOptions, vars(options))
    model, texts = _model(options, options.device), (options.text, options.text_pair)
    count = predict_file(model, options.file, reading, out, *texts, options.copy, options.top_k)
    print(f"Wrote {count:,} predictions to {out}")


def evaluate(options: Namespace) -> None:
    from infotune.predictor.evaluation import evaluate_file

    reading = from_flags(ReadOptions, vars(options))
    model, columns = (
        _model(options, options.device),
        (options.text, options.text_pair, options.label),
    )
    found = evaluate_file(
        model, options.file, reading, *columns, options.metric, options.skip_unlabelled
    )
    if options.json:
        print(json.dumps(found))
        return
    shown = found["metrics"] | ({"mean": found["score"]} if len(found["metrics"]) > 1 else {})
    print("\n".join(f"{name}: {show_score(value)}" for name, value in shown.items()))
    if "calibration_error" in found:
        print(f"calibration error: {found['calibration_error']:.2f}%")
    print(f"rows: {found['rows']:,}")


def export(options: Namespace) -> None:
    folder = _model(options, "cpu").export(options.out, format=options.format, int8=options.int8)
    print(f"Wrote {folder}")


def _model(options: Namespace, device: str | None) -> "Model":
    from infotune.predictor.model import load_model

    chosen = {name: getattr(options, name) for name in ("task", "objective", "trust_code")}
    model = load_model(options.model, device=device, **chosen)
    if model.path != options.model and not options.objective:
        user_log.info(f"using {model.path}, the study's best on validation.")
    return model
