"""Flip a tenth of a task's labels, and count the flipped ones among as many top suspects.

    python benchmarks/suspects.py --task emotion,banking77.yaml --objective ce --time-limit 2m

The training rows become one file or, with --keep-splits, keep their validation and test splits.
With cleanlab installed, its methods rank the same probabilities too. Flags that are not listed here
go to `infotune search`.
"""

import argparse
import importlib.util
import tempfile
from contextlib import chdir
from unittest import mock

import numpy as np
import pandas as pd
from little_data import as_table
from numpy.typing import NDArray
from scipy import special

import infotune
from infotune.cli import main as command
from infotune.data.selection import load_tasks
from infotune.request.values import split
from infotune.search.driver import suspects

FLIPPED = 0.1


def by_cleanlab(logits: NDArray, labels: NDArray) -> dict[str, NDArray]:
    """Give each method's order of the rows, from the most suspect."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    given = labels, special.softmax(logits.astype(float), axis=1)
    quality = get_label_quality_scores(*given)
    return {
        "confident learning": np.argsort(quality - find_label_issues(*given, n_jobs=1)),
        "normalised margin": np.argsort(
            get_label_quality_scores(*given, method="normalized_margin")
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", type=split, required=True, help="benchmarks or task files")
    parser.add_argument("--keep-splits", action="store_true")
    options, flags = parser.parse_known_args()
    for dataset in load_tasks(options.task, []).values():
        splits = dataset.splits if options.keep_splits else {"train": dataset.splits["train"]}
        parts = [as_table(dataset, own).assign(split=name) for name, own in splits.items()]
        rows, rng = pd.concat(parts, ignore_index=True), np.random.default_rng(0)
        names = np.array(dataset.target.names)
        flipped = rng.choice(len(rows), round(FLIPPED * len(rows)), replace=False)
        old = pd.Index(names).get_indexer(rows["label"][flipped])
        rows.loc[flipped, "label"] = names[
            (old + rng.integers(1, len(names), len(old))) % len(names)
        ]
        watched = mock.patch.object(suspects, "_record", wraps=suspects._record)
        with tempfile.TemporaryDirectory() as folder, chdir(folder), watched as record:
            rows.to_csv("rows.csv", index_label="id")
            own = ["--data=rows.csv", "--id=id", "--out=study"]
            command(["search", *own, *["--split-column=split"] * options.keep_splits, *flags])
            orders = {"infotune": infotune.load_study("study").suspect_labels()["id"].to_numpy()}
        if importlib.util.find_spec("cleanlab"):
            _, checked, logits = record.call_args.args
            found = by_cleanlab(logits, checked.labels).items()
            orders |= {name: np.array(checked.ids)[order] for name, order in found}
        for name, ids in orders.items():
            share = np.isin(ids[: len(flipped)].astype(int), flipped).sum() / len(flipped)
            print(f"{dataset.name}, by {name}: {share:.1%} of the top {len(flipped)}", flush=True)


if __name__ == "__main__":
    main()
