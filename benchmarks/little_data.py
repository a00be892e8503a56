"""Run studies on small samples of real data, and score their models on rows that they never saw.

    python benchmarks/little_data.py gain --task emotion,irony --rows 100,300 --time-limit 90s
    python benchmarks/little_data.py honesty --task emotion,irony --rows 300 --draws 8
    python benchmarks/little_data.py size --task meld --rows 3000,8000

`gain` sets the default against one seed of a single split, on the whole test split. `size` sets
folds against a single split's ensemble. `honesty` sets the reported score against that on the
task's other training rows. Flags that are not listed here go to `infotune search`. Each result is
added to --results at once, so that several processes can share the work, each on its own core.
"""

import argparse
import json
import tempfile
import time
from contextlib import chdir, redirect_stdout
from io import StringIO
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from infotune.cli import main as infotune
from infotune.data.dataset import Dataset, Split
from infotune.data.selection import load_tasks
from infotune.request.values import split

WAYS: dict[str, dict[str, list[str]]] = {
    "gain": {"default": [], "one seed": ["--folds=1", "--no-ensemble"]},
    "size": {"folds": ["--folds=5"], "single split": ["--folds=1"]},
    "honesty": {"default": []},
}
FRESH_ROWS = {"size": 2000, "honesty": 800}


def run(*arguments: str) -> str:
    with redirect_stdout(StringIO()) as out:
        if infotune([*arguments], in_process=True):
            raise SystemExit(f"infotune {arguments[0]} failed")
    return out.getvalue()


def as_table(dataset: Dataset, rows: Split) -> pd.DataFrame:
    return pd.DataFrame({"text": rows.texts, "label": np.array(dataset.target.names)[rows.labels]})


def studied(sample: pd.DataFrame, fresh: pd.DataFrame, flags: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        sample.to_csv("sample.csv", index=False)
        fresh.to_csv("fresh.csv", index=False)
        began = time.monotonic()
        run("search", "--data=sample.csv", "--kind=classification", "--out=study", *flags)
        seconds = time.monotonic() - began
        [model] = json.loads(Path("study/report/report.json").read_bytes())["models_to_use"]
        score = json.loads(run("evaluate", "study", "fresh.csv", "--json"))["score"]
    low, high = model["interval"]
    reported = {"reported": model["test_score"], "low": low, "high": high}
    return reported | {"fresh": score, "seconds": seconds}


def summary(question: str, results: pd.DataFrame) -> str:
    if question == "honesty":
        table = results.assign(
            above=results.reported - results.fresh,
            holds=100 * results.fresh.between(results.low, results.high),
            holds_or_below=100 * (results.low <= results.fresh),
        ).set_index("task")[["reported", "fresh", "above", "holds", "holds_or_below"]]
        means = table.groupby("task").mean()
    else:
        table = results.pivot_table("fresh", ["rows", "task", "draw"], "way")[[*WAYS[question]]]
        table["gain"] = table.iloc[:, 0] - table.iloc[:, 1]
        means = table.groupby("rows").mean()
    means.loc["all"] = table.mean()
    return f"{len(table)} samples\n{means.round(1)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("question", choices=WAYS)
    parser.add_argument("--task", type=split, default=[], help="benchmarks or task files")
    parser.add_argument("--rows", type=split, default=["300"])
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--results", type=Path, default=Path("little_data.jsonl"))
    options, flags = parser.parse_known_args()
    question, results = options.question, options.results.resolve()
    datasets = load_tasks(options.task, []).values()
    for draw, rows, dataset in product(range(options.draws), map(int, options.rows), datasets):
        pool = as_table(dataset, dataset.pool).sample(frac=1, random_state=draw)
        fresh = as_table(dataset, dataset.splits["test"])
        fresh = pool[rows:][: FRESH_ROWS[question]] if question in FRESH_ROWS else fresh
        for way, own in WAYS[question].items():
            line = {"question": question, "task": dataset.name, "rows": rows, "draw": draw}
            metric = f"--metric={','.join(dataset.target.metrics)}"
            line |= {"way": way, **studied(pool[:rows], fresh, [metric, *own, *flags])}
            with results.open("a") as file:
                print(json.dumps(line), file=file)
    table = pd.read_json(results, lines=True)
    print(summary(question, table[table.question == question]))


if __name__ == "__main__":
    main()
