"""Time each study's model to use against one seed, for one row and for a batch.

python benchmarks/prediction.py STUDY [STUDY ...]
"""

import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from infotune.data.dataset import Split
from infotune.data.stored import copy_in
from infotune.predictor.predictor import Predictor
from infotune.study.folder import Study

SINGLE_ROWS, BATCH, BATCHES = 100, 256, 9


def median_seconds(models: list[Predictor], calls: list[Split]) -> list[float]:
    """The models take turns, so that a drift in the machine's speed meets them alike."""
    seconds = defaultdict(list)
    for rows in calls:
        for model in models:
            began = time.perf_counter()
            model.scores(rows.texts, rows.pairs)
            seconds[model].append(time.perf_counter() - began)
    return [statistics.median(seconds[model]) for model in models]


def main() -> None:
    for study in map(Study.open, map(Path, sys.argv[1:])):
        for task, record in study.models_to_use().items():
            folders = (study.model_folder(task, name) for name in record.objectives[:2])
            models = [Predictor(folder, "cpu", trust_code=False) for folder in folders]
            test = copy_in(study, task, ["test"]).splits["test"]
            rows = np.random.default_rng(0).permutation(len(test))[:BATCH]
            members = ", ".join(each.name for each in record.contributions if each.weight)
            print(f"{task}, with {members}:")
            for what, calls in (
                ("one row", [*map(test.take, rows[:SINGLE_ROWS, None])]),
                (f"{len(rows)} rows", [test.take(rows)] * BATCHES),
            ):
                ours, seed = median_seconds(models, calls)
                print(f"  {what}: {1000 * ours:.1f} ms, or {ours / seed:.2f} times one seed's")


if __name__ == "__main__":
    main()
