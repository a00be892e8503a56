"""Measure what a model says beside its answer: unfamiliar rows, drift and explanations.

    python benchmarks/unfamiliar.py BANKING77 FOLDER

BANKING77 is a folder with the three splits of PolyAI's Banking77. The three studies go into
FOLDER, and are used again if they are there.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from infotune.data.builtin import load_task
from infotune.data.dataset import SPLITS
from infotune.messages import collected_messages
from infotune.models.ensemble import Ensemble, Scores
from infotune.predictor.choice import find_model
from infotune.predictor.drift import Tally
from infotune.predictor.explanation import explain
from infotune.predictor.predictor import Predictor

DRAWS, ROWS_IN_A_FILE, ROWS_TO_EXPLAIN = 100, 300, 200


def studied(folder: Path, flag: str) -> Predictor:
    if not folder.exists():
        flags = [flag, "--objective=ce", "--time-limit=3m", f"--out={folder}"]
        flags.append(f"--tracking-uri=sqlite:///{folder.parent}/mlflow.db")
        subprocess.run([sys.executable, "-m", "infotune", "search", *flags], check=True)
    return Predictor(find_model(folder, None, None), "cpu", trust_code=False)


def warnings_of_drift(model: Predictor, own: Scores, other: Scores, strange: int) -> int:
    rng, count = np.random.default_rng(0), 0
    for _ in range(DRAWS):
        tally = Tally(model.about)
        for scores, size in ((own, ROWS_IN_A_FILE - strange), (other, strange)):
            rows = rng.choice(len(scores.outputs), size, replace=False)
            tally.add(Scores(scores.outputs[rows], np.asarray(scores.unfamiliar)[rows], 0))
        with collected_messages():
            count += tally.report_drift()
    return count


def drops_in_confidence(model: Predictor, texts: list[str]) -> tuple[float, float]:
    """Give the mean drop without the explained words, and without as many others at random."""
    rng = np.random.default_rng(0)
    rows = model.checked(rng.choice(texts, ROWS_TO_EXPLAIN, replace=False).tolist(), None)
    answers = model.scored(rows).outputs.argmax(axis=1)

    def confidence(left_out: list[list[str]]) -> float:
        shorter = [
            re.sub(rf"(?i)(?<!\w)({'|'.join(map(re.escape, words))})(?!\w)", "", text)
            for text, words in zip(rows.texts, left_out, strict=True)
        ]
        found = model.rule.probabilities(model.about.target, model.scores(shorter, None).outputs)
        return float(found[np.arange(len(answers)), answers].mean())

    explained, whole = explain(model, rows, answers), confidence([[] for _ in answers])
    words = [sorted(set(re.findall(r"\w+(?:['’-]\w+)*", text.lower()))) for text in rows.texts]
    at_random = [
        confidence([[*rng.permutation(a)[: len(b)]] for a, b in zip(words, explained, strict=True)])
        for _ in range(5)
    ]
    return whole - confidence(explained), whole - statistics.fmean(at_random)


def time_ratio(model: Predictor, texts: list[str], rows: int) -> float:
    """Time the model against itself without its distance, in turns."""
    about, whole = model.about.model_copy(update={"familiarity": None}), model.ensemble
    tensors = load_file(model.path / "head.safetensors")
    plain = Ensemble(about, model.tokenizer, whole.trunk.model, tensors, whole.trunk.device)
    ratios: list[float] = []
    for start in range(0, min(len(texts), 200 * rows) - rows, rows):
        part, seconds = model.checked(texts[start : start + rows], None), {}
        for ensemble in (whole, plain)[:: (-1) ** len(ratios)]:
            began = time.perf_counter()
            ensemble.outputs(part)
            seconds[ensemble] = time.perf_counter() - began
        ratios.append(seconds[whole] / seconds[plain])
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    (known := options.folder.resolve() / "known-classes").mkdir(parents=True, exist_ok=True)
    tables = {name: pd.read_csv(options.banking77 / f"{name}.csv") for name in SPLITS}
    new = sorted(set(tables["test"].label))[::4]
    for name, table in tables.items():
        table[~table.label.isin(new)].to_csv(known / f"{name}.csv", index=False)
    texts = {"emotion": load_task("emotion").splits["test"].texts}
    texts["banking77"] = [*tables["test"].text]
    flags = {"emotion": "--task=emotion", "banking77": f"--data={options.banking77}"}
    for name, other in zip(texts, [*texts][::-1], strict=True):
        model = studied(known.with_name(name), flags[name])
        own, strange = (model.scores(texts[each], None) for each in (name, other))
        marked = [np.asarray(each.unfamiliar).mean() for each in (own, strange)]
        drifts = [warnings_of_drift(model, own, strange, n) for n in (0, ROWS_IN_A_FILE // 5)]
        drops = drops_in_confidence(model, texts[name])
        times = [time_ratio(model, texts[name], rows) for rows in (1, 64)]
        print(f"{name}, with {model.about.backbone} and {model.about.familiarity}")
        print(
            "  unfamiliar: {:.1%} of its own test rows, and {:.1%} of the other's".format(*marked)
        )
        print("  drift: in {} files of its own rows, and {} with a fifth strange".format(*drifts))
        print("  confidence falls by {:.3f} without the words, {:.3f} at random".format(*drops))
        print("  time: {:.3f} times as long for one row, and {:.3f} for 64".format(*times))
    model = studied(known.with_name("three-quarters"), f"--data={known}")
    scores = model.scores(tables["test"].text[tables["test"].label.isin(new)], None)
    least = model.least_confidence(0.95)
    both, alone = (
        model.flags(e, least)["review"] for e in (scores, scores._replace(unfamiliar=None))
    )
    print(
        f"new classes: {both.mean():.1%} go to review, and {alone.mean():.1%} by confidence alone"
    )


if __name__ == "__main__":
    main()
