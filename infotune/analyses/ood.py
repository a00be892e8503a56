"""Score the trained models, unchanged, on the test rows of other data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from infotune.analyses.variants import Case, Inspection, Rows, Unfit
from infotune.config import Target
from infotune.data.copies import count_shared
from infotune.data.custom.labels import label_key
from infotune.data.dataset import Dataset, Split
from infotune.messages import counted
from infotune.study.analysis_runs import Measurement
from infotune.trainables.training.trained import Trained

PAPERS_TARGET = "goemotions"
_NAMES_SHOWN = 10


def variants(case: Case) -> Iterator[Inspection | Unfit]:
    source = case.dataset
    for other in case.targets:
        if problem := _mismatch(source, other):
            yield Unfit(problem)
            continue
        if isinstance(found := _MATCHING[source.target.kind](source, other), Unfit):
            yield found
            continue
        target, test, how = found
        note = f"{other.name}: {len(test):,} of {len(other.splits['test']):,} test rows, by {how}."
        if overlap := count_shared(test, source.trained_on, source.joining, source.target):
            note += f" {overlap:,} of them are in {source.name}'s train split too."
        dataset = Dataset(other.name, target, {"test": test})
        yield Inspection(
            other.name,
            partial(score, other.name),
            dataset,
            dataset.fingerprint(),
            f"{note} {other.credit}".strip(),
        )


def score(name: str, trained: Trained, rows: Rows) -> list[Measurement]:
    outputs = trained.outputs(rows.splits["test"].tokens)
    return rows.measurements({("test", name): outputs}, trained.rule)


def _mismatch(source: Dataset, other: Dataset) -> str:
    ours, theirs = source.scored, other.splits["test"]
    if ours.inputs() == theirs.inputs() and np.array_equal(ours.labels, theirs.labels):
        return f"{other.name} is what {source.name} was tested on. Give --target other data."
    if source.target.kind != other.target.kind:
        cure = f"Pass --kind {source.target.kind}" if other.custom else "Give another --target"
        return f"{source.name} is {source.target.kind}, and {other.name} is not. {cure}."
    if (ours.pairs is None) != (theirs.pairs is None):
        paired, single = (other, source) if ours.pairs is None else (source, other)
        return (
            f"{paired.name} has pairs of texts, and {single.name} has single ones. "
            "Give another --target, or check --text-pair."
        )
    return ""


def _shared_classes(source: Dataset, other: Dataset) -> tuple[Target, Split, str] | Unfit:
    """Keep the test rows whose class the model has. Predicting any other class is a miss."""
    ids = {label_key(name): index for index, name in enumerate(source.target.names)}
    test = other.splits["test"]
    labels = np.array([ids.get(label_key(name), -1) for name in other.target.names])[test.labels]
    shared = [source.target.names[index] for index in np.unique(labels[labels >= 0])]
    if len(shared) < 2:
        return Unfit(
            f"{source.name} ({_listed(source)}) shares {counted(len(shared), 'label')} with the "
            f"test rows of {other.name} ({_listed(other)}). Give --target data with at least two "
            "of its labels, by name."
        )
    target = source.target.model_copy(update={"metrics": tuple(f"f1:{name}" for name in shared)})
    kept = replace(test, labels=labels).take(np.flatnonzero(labels >= 0))
    return target, kept, f"the mean F1 of {', '.join(shared)}"


def _shared_labels(source: Dataset, other: Dataset) -> tuple[Target, Split, str] | Unfit:
    """Keep every test row, and score the labels that both have."""
    test = other.splits["test"]
    theirs = dict(zip(map(label_key, other.target.names), test.labels.T, strict=True))
    absent = np.zeros(len(test), bool)
    labels = np.column_stack([theirs.get(label_key(name), absent) for name in source.target.names])
    if not (shared := [source.target.names[index] for index in np.flatnonzero(labels.any(axis=0))]):
        return Unfit(
            f"{source.name} ({_listed(source)}) shares no label with the test rows of "
            f"{other.name} ({_listed(other)}). Give --target data with its labels, by name."
        )
    target = source.target.model_copy(update={"metrics": tuple(f"f1:{name}" for name in shared)})
    return target, replace(test, labels=labels), f"the mean F1 of {', '.join(shared)}"


def _shared_numbers(source: Dataset, other: Dataset) -> tuple[Target, Split, str] | Unfit:
    """Match the numeric targets, by name if there are several. Their scales may differ."""
    ours, theirs = ([label_key(name) for name in d.target.names] for d in (source, other))
    if len(ours) == len(theirs) == 1:
        theirs = ours
    if not set(ours) <= set(theirs):
        return Unfit(
            f"{source.name} predicts {_listed(source)}, and {other.name} has {_listed(other)}. "
            "Give --target data with the same numeric targets."
        )
    test = other.splits["test"]
    labels = test.labels[:, [theirs.index(name) for name in ours]]
    return source.target, replace(test, labels=labels), " and ".join(source.target.metrics)


def _listed(dataset: Dataset) -> str:
    names = dataset.target.names
    return ", ".join([*names[:_NAMES_SHOWN], *["..."] * (len(names) > _NAMES_SHOWN)])


_MATCHING = {
    "classification": _shared_classes,
    "regression": _shared_numbers,
    "multilabel": _shared_labels,
}
