"""What a user should know about their splits before trusting a score."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from infotune.data.copies import exact_keys, text_keys
from infotune.data.dataset import SPLITS, Dataset, Split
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
    """Count the rows of a later split whose text an earlier one has."""
    keys, counts = _keys(dataset), {}
    for earlier, later in combinations(SPLITS, 2):
        seen = set(keys[earlier])
        counts[f"{later} in {earlier}"] = sum(key in seen for key in keys[later])
    return counts


def warnings_about(dataset: Dataset) -> list[str]:
    checks = (_leaks, _conflicts, _rare_classes, _small_splits)
    return [f"{dataset.name}: {warning}" for check in checks for warning in check(dataset)]


def _keys(dataset: Dataset) -> dict[str, list[str]]:
    splits = dataset.splits.values()
    found = [split.keys for split in splits if split.keys is not None]
    found = found or text_keys([*splits], dataset.joining, dataset.target)
    return dict(zip(dataset.splits, found, strict=True))


def _leaks(dataset: Dataset) -> Iterator[str]:
    yield from dataset.giveaways
    if shared := [f"{count:,} of {pair}" for pair, count in overlap(dataset).items() if count]:
        yield f"rows whose text is also in another split: {', '.join(shared)}."
    trained_on = dataset.splits["train"].groups
    for name in SPLITS[1:] if dataset.group_column else ():
        split = dataset.splits[name]
        if trained_on is None or split.groups is None:
            continue
        if count := np.isin(split.groups, trained_on).sum():
            yield f"{count:,} of {len(split):,} {name} rows share a group with train."


def _conflicts(dataset: Dataset) -> Iterator[str]:
    """Only the very same input counts here, since a model can read a number."""
    if dataset.target.kind == "regression":  # several ratings of one text are usual
        return
    keys = _keys(dataset)
    copies = Counter(key for own in keys.values() for key in own)
    labels = defaultdict[str, list[bytes]](list)
    for name, split in dataset.splits.items():
        part = split.take(np.flatnonzero([copies[key] > 1 for key in keys[name]]))
        for key, label in zip(exact_keys(part), part.labels, strict=True):
            labels[key].append(label.tobytes())
    if mixed := [len(each) for each in labels.values() if len(set(each)) > 1]:
        yield (
            f"{counted(len(mixed), 'text occurs', 'texts occur')} with different labels, in "
            f"{sum(mixed):,} rows. No model can get all of those right."
        )


def _held_out(dataset: Dataset) -> dict[str, Split]:
    splits = {"validation": dataset.held_out, "test": dataset.splits["test"]}
    return {name: split for name, split in splits.items() if split}


def _rare_classes(dataset: Dataset) -> Iterator[str]:
    for split, rows in ({"train": dataset.trained_on} | _held_out(dataset)).items():
        if (counts := kind_of(dataset.target).counts(rows.labels)) is None:
            return
        least = _RARE_BELOW if split == "train" else 1
        pairs = zip(dataset.target.names, counts, strict=True)
        if rare := [f"{name} ({count})" for name, count in pairs if count < least]:
            shown = ", ".join(rare[:_NAMES_SHOWN] + ["..."] * (len(rare) > _NAMES_SHOWN))
            state = f"under {least} train rows" if split == "train" else f"no {split} row"
            ceiling = "" if split == "train" else _ceiling_of(dataset, split, rows.labels)
            classes = counted(len(rare), "class has", "classes have")
            yield f"{classes} {state}: {shown}. {ceiling}".strip()


def _ceiling_of(dataset: Dataset, split: str, labels: NDArray) -> str:
    """Say what perfect predictions score, if a class without rows keeps that below 100."""
    best = overall(measure(dataset.target, labels, labels))
    return f"Even perfect predictions score {best:.2f} on {split}." if best < 99.995 else ""


def _small_splits(dataset: Dataset) -> Iterator[str]:
    for name, split in _held_out(dataset).items() if dataset.custom else ():
        count, unit = len(split), "row"
        if split.groups is not None:
            count = len(np.unique(split.groups))
            unit = "group" if dataset.group_column else "different text"
        if count < _SMALL_BELOW:
            where = "data" if split.folds is not None else f"{name} split"
            yield (
                f"the {where} has only {counted(count, unit)}, "
                "so chance alone can move an accuracy "
                f"on it by up to {98 / count**0.5:.0f} points. Give it more {unit}s."
            )
