"""Compare training recipes by their validation scores, with one run of each on each task.

    python benchmarks/recipes.py --task emotion,stsb --vary learning_rate=1e-4 learning_rate=2e-4

Each recipe is the preset `practical` with some settings changed. No test split is scored.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import torch
from infotune.search.options import assignment, names
from infotune.search.request import Request

from infotune.cluster.resources import Machine
from infotune.search.plan.prepare import Prepared, cpu_has_bfloat16, prepare
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory


@cache
def prepared_for(task: str, objective: str, model: str | None, steps: int | None) -> Prepared:
    request = Request(
        [task], [objective], search=False, preset="practical", model=model, steps=steps
    )
    return prepare(request, [Machine(cpus=1, gpus=0)])


def run(task: str, recipe: str, options: argparse.Namespace) -> None:
    keep_freed_memory(small_steps=True)
    torch.set_num_threads(1)
    prepared = prepared_for(task, options.objective, options.model, options.steps)
    [arm] = prepared.plan.arms
    values = arm.fixed | {"cpu_bf16": cpu_has_bfloat16()}
    values |= {name: value for name, [value] in map(assignment, recipe.split())}
    data = prepared.training_data(arm.task, int(values["max_tokens"]))
    objective = objective_type(arm.objective, data.target.kind)
    settings = objective.settings_type.parse(values, arm.objective)
    started = time.perf_counter()
    model = prepared.backbones[arm.task].model
    trainer = Trainer(model, data, objective, settings, options.seed, torch.device("cpu"))
    while not trainer.finished:
        trainer.run_epoch()
    best = trainer.epochs[trainer.epochs[-1].best_epoch - 1]
    result = {"task": arm.task, "recipe": recipe, "validation": round(best.score, 2)}
    result |= {"uncorrected": best.uncorrected_score and round(best.uncorrected_score, 2)}
    result |= {"curve": [round(epoch.score, 1) for epoch in trainer.epochs]}
    print(json.dumps(result | {"seconds": round(time.perf_counter() - started)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", type=names, required=True, help="benchmarks or task files")
    parser.add_argument("--vary", nargs="+", default=[""], help="each as 'NAME=V NAME=V'")
    parser.add_argument("--objective", default="ce")
    parser.add_argument("--model")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=10_000)
    options = parser.parse_args()
    with ProcessPoolExecutor(int(Machine.detect().cpus), get_context("spawn")) as pool:
        runs = [
            pool.submit(run, t, recipe, options) for t in options.task for recipe in options.vary
        ]
        for each in runs:
            each.result()


if __name__ == "__main__":
    main()
