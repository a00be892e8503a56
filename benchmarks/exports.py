"""Check a study's exports as their users would run them, with nothing of infotune's.

    python benchmarks/exports.py STUDY TASK EXPORTS

EXPORTS holds the folders OBJECTIVE-transformers, OBJECTIVE-onnx and OBJECTIVE-int8. This needs only
transformers, torch, onnxruntime, pandas and scikit-learn. All forms read the test rows in order of
length, 32 at a time, with the time for the tokenizer included.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import pandas as pd
from sklearn.metrics import f1_score
from transformers import AutoTokenizer, pipeline

BATCH_SIZE = 32
Classifier = Callable[[list[str]], list[str]]


def with_pipeline(folder: Path) -> Classifier:
    classify = pipeline("text-classification", model=str(folder), truncation=True, device="cpu")
    return lambda texts: [row["label"] for row in classify(texts, batch_size=BATCH_SIZE)]


def with_onnx(folder: Path) -> Classifier:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = json.loads((folder / "config.json").read_bytes())["id2label"]

    def classify(texts: list[str]) -> list[str]:
        labels = []
        for start in range(0, len(texts), BATCH_SIZE):
            part = texts[start : start + BATCH_SIZE]
            inputs = tokenizer(part, padding=True, truncation=True, return_tensors="np")
            labels += [names[str(i)] for i in session.run(None, dict(inputs))[0].argmax(axis=1)]
        return labels

    return classify


def main() -> None:
    study, task, exports = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    rows = pd.read_json(study / f"data/{task}.jsonl", lines=True, dtype=False)
    rows = rows[rows.split == "test"].reset_index(drop=True)
    rows = rows.loc[rows.text.str.len().sort_values(kind="stable").index]
    for model in sorted((study / "models" / task).iterdir()):
        run = (
            f"{task}/{model.name}/seed-{json.loads((model / 'infotune.json').read_bytes())['seed']}"
        )
        stored = pd.read_csv(study / f"predictions/{run}.csv", dtype=str).prediction[rows.index]
        error = json.loads((study / f"records/{run}.json").read_bytes())["calibration_error"]
        score = 100 * f1_score(rows.label, stored, average="macro")
        print(f"{run}: macro F1 {score:.2f}, calibration error {error:.2f}%")
        seconds = {}
        for form in ("transformers", "onnx", "int8"):
            load = with_pipeline if form == "transformers" else with_onnx
            classify = load(exports / f"{model.name}-{form}")
            classify(list(rows.text[:BATCH_SIZE]))
            started = time.perf_counter()
            found = classify(list(rows.text))
            seconds[form] = time.perf_counter() - started
            print(
                f"  {form:<13}{(stored != found).sum():>4} of {len(rows):,} rows differ, macro F1 "
                f"{100 * f1_score(rows.label, found, average='macro') - score:+.2f}, "
                f"{seconds['transformers'] / seconds[form]:.2f} times pipeline's speed",
                flush=True,
            )


if __name__ == "__main__":
    main()
