"""What a user should know about their splits before trusting a score."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from infotune.data.dataset import SPLITS, Dataset
from infotune.messages import counted
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, overall

_RARE_BELOW = 10
_SMALL_BELOW = 100
_NAMES_SHOWN = 8


def label_counts(dataset: Dataset) -> dict[str, list[int]]:
    """Count the rows of each class, by split. Numeric targets give nothing."""
    counts = {n: kind_of(dataset.target).counts(s.labels) for n, s in dataset.splits.items()}
    return {name: each.tolist() for name, each in counts.items() if each is not None}


def overlap(dataset: Dataset) -> dict[str, int]:
    """Count the rows of a later split whose input an earlier one has, in any case or spacing."""
    keys = {name: dataset.splits[name].keys for name in SPLITS}
    counts = {}
    for earlier, later in combinations(SPLITS, 2):
        seen = set(keys[earlier])
        counts[f"{later} in {earlier}"] = sum(key in seen for key in keys[later])
    return counts


def warnings_about(dataset: Dataset) -> list[str]:
    checks = (_leaks, _conflicts, _rare_classes, _small_splits)
    return [f"{dataset.name}: {warning}" for check in checks for warning in check(dataset)]


def _leaks(dataset: Dataset) -> Iterator[str]:
    if shared := [f"{count:,} of {pair}" for pair, count in overlap(dataset).items() if count]:
        yield f"rows whose text is also in another split: {', '.join(shared)}."
    trained_on = dataset.splits["train"].groups
    for name in SPLITS[1:]:
        split = dataset.splits[name]
        if trained_on is None or split.groups is None:
            continue
        if count := np.isin(split.groups, trained_on).sum():
            yield f"{count:,} of {len(split):,} {name} rows share a group with train."


def _conflicts(dataset: Dataset) -> Iterator[str]:
    if dataset.target.kind == "regression":  # several ratings of one text are usual
        return
    splits = dataset.splits.values()
    rows = Counter(key for split in splits for key in split.keys)
    pairs = {
        (key, split.labels[row].tobytes())
        for split in splits
        for row, key in enumerate(split.keys)
        if rows[key] > 1
    }
    if mixed := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        yield (
            f"{counted(len(mixed), 'text occurs', 'texts occur')} with different labels, in "
            f"{sum(rows[key] for key in mixed):,} rows. No model can get all of those right."
        )


def _rare_classes(dataset: Dataset) -> Iterator[str]:
    for split, counts in label_counts(dataset).items():
        least = _RARE_BELOW if split == "train" else 1
        pairs = zip(dataset.target.names, counts, strict=True)
        if rare := [f"{name} ({count})" for name, count in pairs if count < least]:
            shown = ", ".join(rare[:_NAMES_SHOWN] + ["..."] * (len(rare) > _NAMES_SHOWN))
            state = f"under {least} train rows" if split == "train" else f"no {split} row"
            ceiling = "" if split == "train" else _ceiling_of(dataset, split)
            classes = counted(len(rare), "class has", "classes have")
            yield f"{classes} {state}: {shown}. {ceiling}".strip()


def _ceiling_of(dataset: Dataset, split: str) -> str:
    """Say what perfect predictions score, if a class without rows keeps that below 100."""
    labels = dataset.splits[split].labels
    best = overall(measure(dataset.target, labels, labels))
    return f"Even perfect predictions score {best:.2f} on {split}." if best < 99.995 else ""


def _small_splits(dataset: Dataset) -> Iterator[str]:
    for name in SPLITS[1:] if dataset.custom else ():
        split = dataset.splits[name]
        count, unit = len(split), "row"
        if split.groups is not None:
            count, unit = len(np.unique(split.groups)), "group"
        if count < _SMALL_BELOW:
            yield (
                f"the {name} split has only {counted(count, unit)}, "
                "so chance alone can move an accuracy "
                f"on it by up to {98 / count**0.5:.0f} points. Give it more {unit[:-3]}s."
            )
