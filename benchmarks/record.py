"""Record the validation and test curve of every point of a grid, for replays of a search.

A curve is appended as soon as it ends, so the same command goes on where it was stopped.
"""

import argparse
import itertools
import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from infotune.config import Point, Value
from infotune.data.builtin import load_task
from infotune.request.training import StudyRequest
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure, overall
from infotune.search.algorithms.arm_search import TRIAL_SEED_OFFSET
from infotune.search.plan.search_space import plan_arms
from infotune.spaces.candidates import rates_for
from infotune.spaces.presets import PRACTICAL, load_preset
from infotune.study.plan import Arm
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import Examples, TrainingData, tokenize
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.states import cached_depth, frozen_states
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory

FOLDER = Path(__file__).with_name("curves")
EPOCHS = 8
_MODEL = "google/bert_uncased_L-2_H-128_A-2"


@dataclass(frozen=True)
class GridSpec:
    """Validation is whole, since it decides everything."""

    task: str
    objective: str
    train_rows: int
    test_rows: int
    preset: str = "cpu"
    overrides: dict[str, list[Value]] = field(default_factory=dict)
    model: str = _MODEL
    prefix: str = ""

    def arm(self, epochs: int | None = None) -> Arm:
        """Plan the search of this grid, as the product would."""
        overrides = dict(self.overrides)
        overrides["epochs"] = [epochs] if epochs else overrides.get("epochs", [EPOCHS])
        request = StudyRequest(task=[self.task], objective=[self.objective], settings=overrides)
        preset = load_preset(self.preset, has_gpu=False).model_copy(update={"model": self.model})
        return plan_arms(request, preset, {self.task: "classification"})[0]


_SHARED: dict[str, list[Value]] = {
    "learning_rate": [1.25e-4, 2.5e-4, 5e-4, 1e-3, 2e-3],
    "dropout": [0, 0.1],
    "optimizer": ["adamw"],
    "weight_decay": [0.01],
    "epochs": [4],
    "patience": [4],
    "batch_size": [32],
    "pooling": ["mean"],
    "native_head": [False],
    "head_start": ["linear"],
    "head_rate": [1],
    "normalize": [False, True],
}
# One trained layer, as `practical` chooses for irony on two cores.
_DEFAULT: dict[str, list[Value]] = {
    "learning_rate": [*rates_for(384, 1, "adamw")],
    "optimizer": ["adamw"],
    "weight_decay": [0.01, 3],
    "layers": [8],
    "trained_layers": [1],
    "epochs": [5],
    "patience": [5],
    "batch_size": [32],
    "prior_correction": [False],
    "tuned_threshold": [True],
}
_SPC: dict[str, list[Value]] = {"beta": [0.001, 0.1, 10], "gamma": [0.05, 5]}
# On one core, a seed takes about two hours on the first two, and 30 and 10 minutes on the others.
GRIDS = {
    "cifm": GridSpec("meld", "cifm", 2304, 1305),
    "spc": GridSpec("emotion", "spc", 3257, 1421),
    "isear-spc": GridSpec("isear", "spc", 2560, 1000, PRACTICAL, _SHARED | _SPC),
    "irony-spc": GridSpec(
        "irony", "spc", 2862, 784, PRACTICAL, _DEFAULT | _SPC, "intfloat/e5-small-v2", "query:"
    ),
}


class Recorder:
    def __init__(self, cut: GridSpec) -> None:
        self.arm = cut.arm()
        task = load_task(cut.task)
        splits = dict(task.splits)
        splits["train"] = task.sample(cut.train_rows).splits["train"]
        splits["test"] = task.sample(cut.test_rows).splits["test"]
        self.task = replace(task, splits=splits)
        self.backbone = load_backbone(cut.model).with_prefix(cut.prefix)
        self.objective = objective_type(cut.objective, task.target.kind)
        limit = self.objective.settings_type().max_tokens
        model, self.examples = self.backbone.model, {}
        for name, split in splits.items():
            tokens = tokenize(self.backbone.tokenizer, split, limit)
            if depth := cached_depth(model, self.arm.fixed):
                states = frozen_states(model, tokens, depth, torch.device("cpu"))
                tokens = tokens.with_states([states], depth)
            self.examples[name] = Examples(tokens, split.labels)

    def curve(self, point: Point, seed: int) -> dict[str, Any]:
        """Every epoch, with no patience: the replay applies that."""
        settings = self.objective.settings_type.model_validate(self.arm.fixed | point)
        target, test = self.task.target, self.examples["test"]
        data = TrainingData(target, self.examples["train"], self.examples["validation"])
        trainer = Trainer(
            self.backbone.model, data, self.objective, settings, seed, torch.device("cpu")
        )
        scores: dict[str, list[float]] = {"validation": [], "test": []}
        for _ in range(settings.epochs):
            scores["validation"].append(round(trainer.run_epoch().score, 6))
            predictions = kind_of(target).predictions(
                trainer.rule.apply(trainer.outputs(test.tokens))
            )
            scores["test"].append(round(overall(measure(target, test.labels, predictions)), 6))
        return {"point": point, "seed": seed} | scores


def read_curves(grid: str) -> list[dict[str, Any]]:
    file = FOLDER / f"{grid}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("--repeat", type=int, default=0, help="0 is the trials' seed, 1 the next")
    parser.add_argument("--best", type=int, help="only this many points, by their first curve")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()

    seed, curves = TRIAL_SEED_OFFSET + options.repeat, read_curves(options.grid)
    recorder = Recorder(GRIDS[options.grid])
    grid = {name: recorder.arm.values(name) for name in recorder.arm.grid}
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if options.best:
        firsts = [curve for curve in curves if curve["seed"] == TRIAL_SEED_OFFSET]
        firsts.sort(key=lambda curve: -max(curve["validation"]))
        points = [curve["point"] for curve in firsts[: options.best]]
    done = [curve["point"] for curve in curves if curve["seed"] == seed]
    FOLDER.mkdir(exist_ok=True)
    for number, point in enumerate(points, 1):
        if point not in done:
            started = time.perf_counter()
            curve = recorder.curve(point, seed)
            with (FOLDER / f"{options.grid}.jsonl").open("a") as file:
                file.write(json.dumps(curve, separators=(",", ":")) + "\n")
            seconds = time.perf_counter() - started
            print(f"{number}/{len(points)} {seconds:.0f} s {curve}", flush=True)


if __name__ == "__main__":
    main()
