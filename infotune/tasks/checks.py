"""What a user should know about their splits before trusting a score."""

from itertools import combinations

import numpy as np

from infotune.tasks.dataset import SPLITS, Dataset

_RARE_BELOW = 10
_NAMES_SHOWN = 8


def label_counts(dataset: Dataset) -> dict[str, list[int]]:
    classes = len(dataset.target.names)
    return {
        name: np.bincount(split.labels, minlength=classes).tolist()
        for name, split in dataset.splits.items()
    }


def overlap(dataset: Dataset) -> dict[str, int]:
    """How many rows of a later split have an input that an earlier split has too."""
    inputs = {name: dataset.splits[name].inputs() for name in SPLITS}
    counts = {}
    for earlier, later in combinations(SPLITS, 2):
        seen = set(inputs[earlier])
        counts[f"{later} in {earlier}"] = sum(row in seen for row in inputs[later])
    return counts


def warnings_about(dataset: Dataset) -> list[str]:
    found = []
    if shared := [f"{count:,} of {pair}" for pair, count in overlap(dataset).items() if count]:
        found.append(f"rows whose text is also in another split: {', '.join(shared)}.")
    if dataset.target.kind == "classification":
        for split, counts in label_counts(dataset).items():
            least = _RARE_BELOW if split == "train" else 1
            pairs = zip(dataset.target.names, counts, strict=True)
            if rare := [f"{name} ({count})" for name, count in pairs if count < least]:
                shown = ", ".join(rare[:_NAMES_SHOWN] + ["..."] * (len(rare) > _NAMES_SHOWN))
                state = f"under {least} train rows" if split == "train" else f"no {split} row"
                found.append(f"{len(rare):,} rare class(es), with {state}: {shown}.")
    return [f"{dataset.name}: {warning}" for warning in found]
