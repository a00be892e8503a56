"""Compare training recipes by their validation scores, with one run of each on each task.

    python benchmarks/recipes.py --task emotion,stsb --vary layers=8 'layers=8 trained_layers=2'

Each recipe is the preset `practical` with some settings changed. No test split is scored.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from infotune.cluster.resources import Machine
from infotune.request.training import StudyRequest
from infotune.request.values import split
from infotune.search.plan.planner import plan_without_time
from infotune.search.plan.prepared import training_data
from infotune.trainables.data import TrainingData, tokenize
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.states import cached_depth, with_frozen_states
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory

CPU = torch.device("cpu")


def run(task: str, options: argparse.Namespace) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    cached: dict[tuple[str, int], TrainingData] = {}
    for recipe in options.vary:
        values = dict(word.split("=") for word in recipe.split())
        asked = {name: values.pop(name, None) for name in ("model", "objective")}
        asked |= {"task": task, "search": False, "preset": "practical", "baselines": "none"}
        asked |= {"objective": asked["objective"] or "ce", "settings": values}
        prepared = plan_without_time(StudyRequest.checked(asked), [Machine(cpus=1, gpus=0)])
        [arm], [dataset] = prepared.plan.arms, prepared.datasets.values()
        backbone, sample = prepared.backbones[arm.task], dataset.sample(options.rows)
        key = (backbone.name, depth := cached_depth(backbone.model, arm.fixed))
        if key not in cached:
            tokens = {n: tokenize(backbone.tokenizer, s, 128) for n, s in sample.splits.items()}
            data = training_data(sample, tokens)
            cached[key] = with_frozen_states(backbone.model, data, depth, CPU, "bfloat16")
        objective, started = objective_type(arm.objective, dataset.target.kind), time.perf_counter()
        settings = objective.settings_type.model_validate(arm.fixed)
        trainer = Trainer(backbone.model, cached[key], objective, settings, options.seed, CPU)
        while not trainer.finished:
            trainer.run_epoch()
        best = trainer.epochs[trainer.epochs[-1].best_epoch - 1]
        result = {"task": arm.task, "recipe": recipe, "validation": round(best.score, 1)}
        print(json.dumps(result | {"seconds": round(time.perf_counter() - started)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", type=split, required=True, help="benchmarks or task files")
    parser.add_argument(
        "--vary", nargs="+", default=[""], help="each as 'NAME=V NAME=V', also model and objective"
    )
    parser.add_argument("--rows", type=int, default=3000, help="at most, of each split")
    parser.add_argument("--seed", type=int, default=10_000)
    options = parser.parse_args()
    with ProcessPoolExecutor(int(Machine.detect().cpus), get_context("spawn")) as pool:
        for each in [pool.submit(run, task, options) for task in options.task]:
            each.result()


if __name__ == "__main__":
    main()
