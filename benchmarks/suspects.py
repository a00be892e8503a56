"""Flip a tenth of a task's labels, and count the flipped ones among as many top suspects.

    python benchmarks/suspects.py --task emotion,banking77.yaml --objective ce --time-limit 2m

The training rows become one file. Flags that are not listed here go to `infotune search`.
"""

import argparse
import tempfile
from contextlib import chdir

import numpy as np
import pandas as pd
from little_data import as_table

import infotune
from infotune.cli import main as command
from infotune.data.selection import load_tasks
from infotune.request.values import split

FLIPPED = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", type=split, required=True, help="benchmarks or task files")
    options, flags = parser.parse_known_args()
    for dataset in load_tasks(options.task, []).values():
        rows, rng = as_table(dataset, dataset.splits["train"]), np.random.default_rng(0)
        names = np.array(dataset.target.names)
        flipped = rng.choice(len(rows), round(FLIPPED * len(rows)), replace=False)
        old = pd.Index(names).get_indexer(rows["label"][flipped])
        rows.loc[flipped, "label"] = names[
            (old + rng.integers(1, len(names), len(old))) % len(names)
        ]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            rows.to_csv("rows.csv", index_label="id")
            command(["search", "--data=rows.csv", "--id=id", "--out=study", *flags])
            ids = infotune.load_study("study").suspect_labels()["id"].to_numpy()
        share = np.isin(ids[: len(flipped)].astype(int), flipped).sum() / len(flipped)
        print(f"{dataset.name}: {share:.1%} of the top {len(flipped)}", flush=True)


if __name__ == "__main__":
    main()
