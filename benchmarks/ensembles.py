"""Compare ways to choose the model to use, on halves of validation that did not choose.

    python benchmarks/ensembles.py STUDY [STUDY ...]

It reads the outputs that each study's members left, and trains nothing. Each figure is a gain over
the mean of the best objective's seeds. All validation rows chose those seeds' epochs.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from transformers import AutoConfig

from infotune.baselines.fitted import FROZEN, TFIDF
from infotune.data.stored import stored_dataset
from infotune.search.driver.ensembling import (
    Ensembler,
    Group,
    member_name,
    quick_enough,
    reads_much_more,
)
from infotune.study.folder import Study

HALVINGS = 5


def scores_on_halves(study: Study, task: str) -> Iterator[dict[str, float]]:
    dataset, model = stored_dataset(study, task), study.models_to_use()[task]
    depth = AutoConfig.from_pretrained(study.plan.model).num_hidden_layers
    seeds = {
        objective: [study.runs[f"{task}/{objective}/seed-{seed}"] for seed in study.plan.seeds]
        for objective in model.exported
    }
    baselines = [n for n in (FROZEN, *TFIDF.values()) if study.outputs_file(f"{task}/{n}").exists()]
    members = {objective: quick_enough(runs, depth) for objective, runs in seeds.items()}
    members |= {name: [name] for name in baselines}
    names = [member_name(run) for runs in seeds.values() for run in runs] + baselines
    outputs = {name: study.outputs(f"{task}/{name}")["validation"] for name in names}
    best, validation = next(iter(members)), dataset.splits["validation"]
    run, singly = seeds[best][0], [member_name(run) for run in seeds[best]]
    is_slow = reads_much_more(depth, run.settings)

    def ensembler(groups: dict[str, list[str]], halves: dict[str, NDArray]) -> Ensembler:
        means = {g: np.mean([outputs[name] for name in groups[g]], axis=0) for g in groups}
        splits = {split: validation.take(rows) for split, rows in halves.items()}
        return Ensembler(
            replace(dataset, splits={**dataset.splits, **splits}),
            run.settings,
            {
                g: Group({}, {s: m[rows] for s, rows in halves.items()}, g == FROZEN and is_slow)
                for g, m in means.items()
            },
            splits["validation"],
        )

    for seed in range(HALVINGS):
        both = np.array_split(np.random.default_rng(seed).permutation(len(validation)), 2)
        for chooses, scores in (both, both[::-1]):
            halves = {"validation": chooses, "test": scores}
            apart = ensembler({name: [name] for name in singly}, halves)
            singles = [apart.decided({name: 1}) for name in singly]
            whole, merit = ensembler(members, halves), dataset.target.merit
            ways = {
                "best seed": max(singles, key=lambda each: merit(each.validation_score)),
                "seeds together": whole.decided({best: 1}),
                "all members alike": whole.decided(dict.fromkeys(members, 1 / len(members))),
                "ours": whole.decided(whole.selections()[0].coefficients),
            }
            mean = np.mean([merit(each.test_score) for each in singles])
            yield {way: merit(each.test_score) - mean for way, each in ways.items()}


def main() -> None:
    gains = {
        study.path.name: pd.DataFrame(scores_on_halves(study, task)).mean()
        for study in map(Study.open, map(Path, sys.argv[1:]))
        for task in study.plan.tasks
    }
    table = pd.DataFrame(gains).T
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:+.2f}".format))


if __name__ == "__main__":
    main()
