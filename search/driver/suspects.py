"""Record a task's suspect labels, from all that its members have said of rows they held out."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from infotune.baselines.fitted import FROZEN, TFIDF
from infotune.data.dataset import Dataset, Split
from infotune.models.selection import HeldOut, Selector
from infotune.models.suspects import find_suspects
from infotune.scoring.calibration import fit_calibration
from infotune.scoring.kinds import kind_of
from infotune.search.driver.ensembling import held_out_outputs, member_name
from infotune.study.files import write_json
from infotune.study.folder import Study
from infotune.study.suspects import Suspect, SuspectLabels


def record_suspects(study: Study, dataset: Dataset) -> bool:
    """Return whether there is a record. Numbers and several labels get none."""
    if dataset.target.kind != "classification":
        return False
    found: list[tuple[Split, NDArray]] = []
    for split, outputs in _outputs_by_split(study, dataset):
        # Members that have seen only a sample join in for those rows.
        known = {name: ~np.isnan(each[:, 0]) for name, each in outputs.items()}
        is_left = np.ones(len(split), bool)
        for name in sorted(known, key=lambda name: known[name].sum()):
            if (wanted := known[name] & is_left).any():
                rows, is_left = known[name], is_left & ~known[name]
                own = {n: each[rows] for n, each in outputs.items() if known[n][rows].all()}
                logits = _joined(dataset, split.labels[rows], own)
                found.append((split.where(wanted), logits[wanted[rows]]))
    if found:
        splits, parts = zip(*found, strict=True)
        record = _record(dataset, reduce(Split.followed_by, splits), np.vstack(parts))
        write_json(study.suspects_file(dataset.name), record.model_dump(mode="json"))
    return bool(found)


def _outputs_by_split(study: Study, dataset: Dataset) -> Iterator[tuple[Split, dict[str, NDArray]]]:
    """Give each objective's and each baseline's outputs. They are NaN for rows that it lacks."""
    groups = {name: [name] for name in (FROZEN, *TFIDF.values())}
    for arm in (arm for arm in study.plan.arms if arm.task == dataset.name):
        seeds = (run for run in study.runs_of(arm, "seed") if run.status == "completed")
        groups[f"{arm.objective} seeds"] = [*map(member_name, seeds)]
    stored = {
        group: own
        for group, names in groups.items()
        if (own := [*study.whole_outputs(f"{dataset.name}/{name}" for name in names)])
    }
    train, held, test = dataset.splits["train"], dataset.held_out, dataset.splits["test"]
    of_train = {
        name: {"rows": own["train_rows"], "validation": own["train"]}
        for name, [own, *_] in stored.items()
        if "train" in own
    }
    train = train.where(np.isin(train.rows, [r for own in of_train.values() for r in own["rows"]]))
    yield train, {name: held_out_outputs(train, [own]) for name, own in of_train.items()}
    yield held, {name: held_out_outputs(held, own) for name, own in stored.items()}
    yield test, {name: np.mean([e["test"] for e in own], axis=0) for name, own in stored.items()}


def _joined(dataset: Dataset, labels: NDArray, outputs: Mapping[str, NDArray]) -> NDArray:
    """All join in, with the weights of least loss, since these logits never have to be quick."""
    train = dataset.trained_on.labels
    chosen = Selector(HeldOut(dataset.target, outputs, labels, train)).fit(*outputs)
    total = np.sum([each * outputs[name] for name, each in chosen.coefficients.items()], axis=0)
    temperature, biases = fit_calibration(total, labels, train)
    return np.asarray(total / temperature + biases)


def _record(dataset: Dataset, checked: Split, logits: NDArray) -> SuspectLabels:
    found, values = find_suspects(logits, checked.labels), kind_of(dataset.target).values
    listed, blank = checked.take(found.places), [None] * len(found.places)
    columns = (listed.ids or blank, listed.texts, listed.pairs or blank, values(listed.labels))
    rows = zip(*columns, values(found.suggested), found.confidence.round(4), strict=True)
    suspects = [Suspect(**dict(zip(Suspect.model_fields, row, strict=True))) for row in rows]
    return SuspectLabels(checked=len(checked), noise=found.noise, rows=suspects)
