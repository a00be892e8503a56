"""Check a study's exports as their users would run them, with nothing of infotune's.

    python benchmarks/exports.py STUDY TASK EXPORTS

EXPORTS holds the study's exports, in the folders transformers, onnx and int8. This needs only
transformers, accelerate, torch, onnxruntime, pandas and scikit-learn. All forms read the test rows
in order of length, 32 at a time, with the time for the tokenizer included.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd
from sklearn.metrics import f1_score
from transformers import AutoTokenizer, Trainer, TrainingArguments, pipeline

BATCH_SIZE = 32
Classifier = Callable[[list[str]], list[str]]


def with_pipeline(folder: Path, dtype: str = "auto") -> Classifier:
    classify = pipeline("text-classification", str(folder), trust_remote_code=True, dtype=dtype)
    return lambda texts: [row["label"] for row in classify(texts, batch_size=BATCH_SIZE)]


def with_onnx(folder: Path) -> Classifier:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = json.loads((folder / "config.json").read_bytes())["id2label"]

    def classify(texts: list[str]) -> list[str]:
        labels = []
        for start in range(0, len(texts), BATCH_SIZE):
            part = texts[start : start + BATCH_SIZE]
            inputs = tokenizer(part, padding=True, return_tensors="np")
            labels += [names[str(i)] for i in session.run(None, dict(inputs))[0].argmax(axis=1)]
        return labels

    return classify


def trained_on(folder: Path, rows: pd.DataFrame) -> Classifier:
    """Take 20 steps of `Trainer` at a usual learning rate."""
    classify = pipeline("text-classification", str(folder), trust_remote_code=True)
    model: Any = classify.model
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    data = [
        {**tokenizer(r.text), "labels": model.config.label2id[r.label]} for r in rows.itertuples()
    ]
    with tempfile.TemporaryDirectory() as out:
        options = TrainingArguments(out, max_steps=20, learning_rate=2e-5, disable_tqdm=True)
        Trainer(model, options, train_dataset=data, processing_class=tokenizer).train()
    model.eval()
    return lambda texts: [row["label"] for row in classify(texts, batch_size=BATCH_SIZE)]


def main() -> None:
    study, task, exports = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    rows = pd.read_json(study / f"data/{task}.jsonl", lines=True, dtype=False)
    train, rows = rows[rows.split == "train"], rows[rows.split == "test"].reset_index(drop=True)
    rows = rows.loc[rows.text.str.len().sort_values(kind="stable").index]
    model = json.loads((study / "study.json").read_bytes())["models_to_use"][task]
    network = "{}/{}/seed-{}".format(task, *next(iter(model["exported"].items())))
    folder, seconds = exports / "transformers", {}
    forms = {
        "transformers": (network, with_pipeline(folder)),
        "float16": (network, with_pipeline(folder, "float16")),
        "onnx": (model["key"], with_onnx(exports / "onnx")),
        "int8": (model["key"], with_onnx(exports / "int8")),
    }
    if len(train):  # a benchmark's study keeps only the test rows
        forms["trained on"] = (network, trained_on(folder, train))
    print(f"The model to use has a calibration error of {model['calibration_error']:.2f}%.")
    for form, (original, classify) in forms.items():
        stored = pd.read_csv(study / f"predictions/{original}.csv", dtype=str).prediction[
            rows.index
        ]
        classify(list(rows.text[:BATCH_SIZE]))
        started = time.perf_counter()
        found = classify(list(rows.text))
        seconds[form] = time.perf_counter() - started
        ours, theirs = (100 * f1_score(rows.label, e, average="macro") for e in (found, stored))
        print(
            f"{form:<13}{(stored != found).sum():>4} of {len(rows):,} rows differ from {original}, "
            f"macro F1 {ours - theirs:+.2f}, "
            f"{seconds['transformers'] / seconds[form]:.2f} times pipeline's speed",
            flush=True,
        )


if __name__ == "__main__":
    main()
