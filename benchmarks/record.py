"""Record the validation and test curve of every point of a grid, for `replay.py`.

A curve is appended as soon as it ends, so the same command goes on where it was stopped.
"""

import argparse
import itertools
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from infotune.config import Point
from infotune.search.algorithms.arm_search import TRIAL_SEED_OFFSET
from infotune.spaces.grids import load_grid
from infotune.spaces.presets import load_preset
from infotune.tasks.builtin import load_task
from infotune.tasks.metrics import measure, overall, predictions_from
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import Examples, TrainingData, tokenize
from infotune.trainables.memory import keep_freed_memory
from infotune.trainables.objectives import objective_type
from infotune.trainables.trainer import Trainer

FOLDER = Path(__file__).with_name("curves")
EPOCHS = 8


@dataclass(frozen=True)
class Cut:
    task: str
    train_rows: int
    test_rows: int


# Each takes about two hours on one core. Validation is whole, since it decides everything.
GRIDS = {"cifm": Cut("meld", 2304, 1305), "spc": Cut("emotion", 3257, 1421)}


class Recorder:
    def __init__(self, objective: str) -> None:
        cut, self.preset = GRIDS[objective], load_preset("cpu", has_gpu=False)
        task = load_task(cut.task)
        splits = dict(task.splits)
        splits["train"] = task.sample(cut.train_rows).splits["train"]
        splits["test"] = task.sample(cut.test_rows).splits["test"]
        self.task = replace(task, splits=splits)
        self.backbone = load_backbone(self.preset.model)
        self.objective = objective_type(objective, task.target.kind)
        limit = self.objective.settings_type().max_tokens
        self.examples = {
            name: Examples(tokenize(self.backbone.tokenizer, split, limit), split.labels)
            for name, split in splits.items()
        }

    def curve(self, point: Point, seed: int) -> dict[str, Any]:
        """Every epoch, with no patience: the replay applies that."""
        values = self.preset.settings | point | {"epochs": EPOCHS}
        settings = self.objective.settings_type.model_validate(values)
        target, test = self.task.target, self.examples["test"]
        data = TrainingData(target, self.examples["train"], self.examples["validation"])
        trainer = Trainer(
            self.backbone.model, data, self.objective, settings, seed, torch.device("cpu")
        )
        scores: dict[str, list[float]] = {"validation": [], "test": []}
        for _ in range(EPOCHS):
            scores["validation"].append(round(trainer.run_epoch().score, 6))
            predictions = predictions_from(trainer.outputs(test.tokens), target)
            scores["test"].append(round(overall(measure(target, test.labels, predictions)), 6))
        return {"point": point, "seed": seed} | scores


def read_curves(objective: str) -> list[dict[str, Any]]:
    file = FOLDER / f"{objective}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objective", choices=GRIDS)
    parser.add_argument("--repeat", type=int, default=0, help="0 is the trials' seed, 1 the next")
    parser.add_argument("--best", type=int, help="only this many points, by their first curve")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()

    seed, curves = TRIAL_SEED_OFFSET + options.repeat, read_curves(options.objective)
    grid: dict[str, Any] = load_grid("paper", options.objective, "classification", 0)
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if options.best:
        firsts = [curve for curve in curves if curve["seed"] == TRIAL_SEED_OFFSET]
        firsts.sort(key=lambda curve: -max(curve["validation"]))
        points = [curve["point"] for curve in firsts[: options.best]]
    done = [curve["point"] for curve in curves if curve["seed"] == seed]
    recorder = Recorder(options.objective)
    FOLDER.mkdir(exist_ok=True)
    for number, point in enumerate(points, 1):
        if point not in done:
            started = time.perf_counter()
            curve = recorder.curve(point, seed)
            with (FOLDER / f"{options.objective}.jsonl").open("a") as file:
                file.write(json.dumps(curve, separators=(",", ":")) + "\n")
            seconds = time.perf_counter() - started
            print(f"{number}/{len(points)} {seconds:.0f} s {curve}", flush=True)


if __name__ == "__main__":
    main()
