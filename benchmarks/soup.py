"""Compare a greedy average of the seeds' weights (Wortsman et al., 2022) with the best seed.

    python benchmarks/soup.py STUDY [STUDY ...]

An average that is chosen on validation cannot lose there. So each is chosen on one half of the
validation rows and scored on the other, both ways round, and so is the best seed. For the test
score, both are chosen on all validation rows.
"""

import statistics
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from infotune.cluster.resources import Machine
from infotune.reports.data.groups import ObjectiveResult, comparison_groups
from infotune.request.training import Placement
from infotune.scoring.metrics import measure_outputs, overall
from infotune.search.plan.prepared import Prepared
from infotune.search.plan.reload import prepare_again
from infotune.study.folder import Study
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.trained import Trained

Seeds = frozenset[int]


def best_and_soup(count: int, score: Callable[[Seeds], float]) -> tuple[Seeds, Seeds]:
    best, *others = sorted((frozenset([seed]) for seed in range(count)), key=score, reverse=True)
    soup = best
    for other in others:
        soup = soup | other if score(soup | other) >= score(soup) else soup
    return best, soup


def gains(entry: ObjectiveResult, prepared: Prepared) -> tuple[float, float, int]:
    """Return the gains on held-out validation rows and on test, and the seeds in the average."""
    task = entry.arm.task
    dataset, model = prepared.datasets[task], prepared.backbones[task].model
    weights = [load_file(entry.study.weights_file(run)) for run in entry.seeds]
    kind = objective_type(entry.name, dataset.target.kind)
    settings = kind.settings_type.model_validate(entry.result.settings)

    @cache
    def outputs(seeds: Seeds, split: str) -> NDArray:
        names = {name for seed in seeds for name in weights[seed]}  # offsets of 0 are not stored
        mean = {
            n: sum(weights[s].get(n, 0) for s in seeds) / torch.tensor(len(seeds)) for n in names
        }
        objective = kind(settings, model.config.hidden_size, dataset.target)
        trained = Trained.load(model, objective, settings, mean, 0, torch.device("cpu"))
        return trained.outputs(prepared.tokens[prepared.longest_view(task)][split])

    def gain(choosing: NDArray | slice, split: str, scoring: NDArray | slice) -> tuple[float, int]:
        def score(
            seeds: Seeds, split: str = "validation", rows: NDArray | slice = choosing
        ) -> float:
            labels, found = dataset.splits[split].labels[rows], outputs(seeds, split)[rows]
            return dataset.target.merit(overall(measure_outputs(dataset.target, labels, found)))

        best, soup = best_and_soup(len(weights), score)
        return score(soup, split, scoring) - score(best, split, scoring), len(soup)

    order = np.random.default_rng(0).permutation(len(dataset.splits["validation"]))
    halves = np.array_split(order, 2)
    held_out = statistics.fmean(gain(a, "validation", b)[0] for a, b in (halves, halves[::-1]))
    return held_out, *gain(slice(None), "test", slice(None))


def main() -> None:
    found = []
    for folder in sys.argv[1:]:
        study = Study.open(Path(folder))
        prepared = prepare_again(study, study.plan, Placement(), [Machine(1, 0)])
        for entry in (entry for group in comparison_groups([study]) for entry in group.entries):
            found.append(gains(entry, prepared))
            line = "{:<20}held out {:+.2f}, test {:+.2f}, seeds averaged: {}"
            print(line.format(entry.arm.key, *found[-1]), flush=True)
    print("mean: held out {:+.2f}, test {:+.2f}".format(*np.mean(found, axis=0)))


if __name__ == "__main__":
    main()
