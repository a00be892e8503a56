"""Record trials of the default recipe on many data sets, from which `portfolio.py` learns.

    python benchmarks/record_trials.py emotion irony
    python benchmarks/record_trials.py banking77.yaml  # a task file for PolyAI's Banking77

Every data set gets the same candidates, which are drawn near the defaults. It also gets one plain
search of each objective to compare with. A record is added as soon as it ends, so the same command
goes on where it was stopped.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from infotune.config import Point
from infotune.data.selection import load_tasks
from infotune.request.training import StudyRequest
from infotune.scoring.metrics import overall
from infotune.search.algorithms.arm_search import TRIAL_SEED_OFFSET, ArmSearch
from infotune.search.algorithms.decision import carry_out
from infotune.search.plan.prepare import arms_for
from infotune.search.plan.prepared import training_data
from infotune.search.plan.recipe import Recipe
from infotune.search.schedule.cost import Option
from infotune.spaces.candidates import load_candidates
from infotune.spaces.portfolio import Moves, moved
from infotune.spaces.presets import PRACTICAL, load_preset
from infotune.study.plan import Arm
from infotune.trainables.backbone import load_backbone
from infotune.trainables.data import tokenize
from infotune.trainables.objectives import objective_type
from infotune.trainables.training.states import frozen_states
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.memory import keep_freed_memory

FOLDER = Path(__file__).with_name("trials")
# A decay seldom wins, so the second number are drawn without one, and closer to the defaults.
CANDIDATES = {"ce": (12, 0), "spc": (28, 10), "cifm": (28, 10)}
ROWS = {"train": 1600, "validation": 1200, "test": 1200}
EARLY_RUNGS = (0.25, 0.5)
# The plain search starts from the defaults alone, has AdamW's decay, and prunes by the median.
PLAIN_TRIALS, PLAIN_DECAYS = 16, [0.01, 0.3, 1.0, 3.0]
_CPU = torch.device("cpu")


def read_trials(task: str) -> list[dict[str, Any]]:
    """Each line has an objective's arm, one of its candidates, or its plain search."""
    file = FOLDER / f"{task}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def candidates(arm: Arm) -> list[Moves]:
    """Draw moves from the defaults, which come first. Each further place is less likely."""
    rng, drawn = np.random.default_rng(0), list[Moves]([dict.fromkeys(sorted(arm.grid), 0)])
    wide, close = CANDIDATES[arm.objective]
    while len(drawn) < wide + close:
        moves, is_wide = {}, len(drawn) < wide
        for name in sorted(arm.grid):
            values = arm.values(name)
            places = np.arange(len(values)) - values.index(arm.first_settings[name])
            odds = 1 / 2 if is_wide else 1 / 3 * (name != "weight_decay")
            chances = odds ** np.abs(places)
            moves[name] = int(rng.choice(places, p=chances / chances.sum()))
        drawn += [moves] * (moves not in drawn)
    return drawn


def arms_on(task: str, rows: dict[str, int] = ROWS) -> tuple[Recipe, dict[str, Arm]]:
    """Plan each objective's search as `practical` would, on the likeliest backbone."""
    [dataset] = load_tasks([task], []).values()
    dataset = dataset.sample(rows)
    if dataset.target.kind == "regression":
        dataset = replace(dataset, target=dataset.target.scaled_to(dataset.splits["train"].labels))
    listed = load_candidates()
    entry = (listed.pairs if dataset.splits["train"].pairs else listed.english)[0]
    request, datasets = StudyRequest(task=[task], objective=[*CANDIDATES]), {dataset.name: dataset}
    recipe = Recipe(
        request, load_preset(PRACTICAL, False), datasets, Option(entry, entry.depths[1], 1)
    )
    return recipe, {arm.objective: arm for arm in arms_for(request, recipe.usual(), datasets)}


class Recorder:
    def __init__(self, task: str) -> None:
        recipe, self.arms = arms_on(task)
        [self.dataset], option = recipe.datasets.values(), recipe.option
        backbone = load_backbone(option.entry.model).with_prefix(option.entry.prefix)
        self.model, tokens = backbone.model, {}
        for name, split in self.dataset.splits.items():
            own = tokenize(backbone.tokenizer, split, *recipe.reading)
            states = frozen_states(self.model, own, option.cached, _CPU, "bfloat16")
            tokens[name] = own.with_states([states], option.cached)
        self.data, self.test = training_data(self.dataset, tokens), tokens["test"]

    def trainer(self, objective: str, values: Point) -> Trainer:
        own = objective_type(objective, self.data.target.kind)
        settings = own.settings_type.model_validate(values)
        return Trainer(self.model, self.data, own, settings, TRIAL_SEED_OFFSET, _CPU)

    def epoch(self, trainer: Trainer, record: dict[str, Any]) -> None:
        """Add an epoch's validation score to the record, with the test score of the best so far."""
        epoch, target = trainer.run_epoch(), self.data.target
        record.setdefault("validation", []).append(round(epoch.merit, 3))
        record.setdefault("best_epoch", []).append(epoch.best_epoch)
        if trainer.improved:
            outputs = trainer.rule.apply(trainer.outputs(self.test))
            metrics = trainer.rule.measure(target, self.dataset.splits["test"].labels, outputs)
            record["test"] = round(target.merit(overall(metrics)), 3)

    def candidate(self, arm: Arm, point: Point) -> dict[str, Any]:
        began, trainer = time.process_time(), self.trainer(arm.objective, point | arm.fixed)
        record = {
            "point": point,
            "early": [round(trainer.run_until(r).merit, 3) for r in EARLY_RUNGS],
        }
        while not trainer.finished:
            self.epoch(trainer, record)
        return record | {"seconds": round(time.process_time() - began, 1)}

    def plain_search(self, arm: Arm, seed: int) -> dict[str, Any]:
        changes = {
            "grid": arm.grid | {"weight_decay": PLAIN_DECAYS},
            "first": arm.starts[0] | {"weight_decay": PLAIN_DECAYS[0]},
            "fixed": arm.fixed | {"optimizer": "adamw"},
            "rungs": [rung for rung in arm.rungs if rung >= 1],
            "margin": 0,
            "trials": PLAIN_TRIALS,
            "portfolio": [],
        }
        search, trials = ArmSearch(arm.model_copy(update=changes), seed, []), []
        while run := search.next_trial():
            began, trainer = time.process_time(), self.trainer(arm.objective, run.settings)
            record = {"point": search.arm.searched(run.settings)}
            while not run.ended:
                self.epoch(trainer, record)
                run.take_epoch(trainer.epochs[-1])
                carry_out(search.decide(run, trainer.finished), run)
                search.observe(run)
            trials.append(record | {"seconds": round(time.process_time() - began, 1)})
        return {"plain_search": trials}


def record(task: str, drawn: dict[str, list[Moves]]) -> None:
    recorder = Recorder(task)
    name, done = recorder.dataset.name, read_trials(recorder.dataset.name)

    def found(arm: Arm, key: str) -> list[Any]:
        return [line[key] for line in done if line["objective"] == arm.objective and key in line]

    def add(arm: Arm, content: dict[str, Any]) -> None:
        done.append(line := {"objective": arm.objective} | content)
        with (FOLDER / f"{name}.jsonl").open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
        print(name, line, flush=True)

    for objective, arm in recorder.arms.items():
        if not found(arm, "arm"):
            add(arm, {"arm": arm.model_dump(mode="json", exclude={"portfolio", "departures"})})
        for point in (moved(arm.grid, arm.first_settings, moves) for moves in drawn[objective]):
            if point not in found(arm, "point"):
                add(arm, recorder.candidate(arm, point))
        if not found(arm, "plain_search"):
            add(arm, recorder.plain_search(arm, seed=sum(name.encode())))


def drawn_candidates() -> dict[str, list[Moves]]:
    """Draw them on the grids for classes, which are the largest."""
    return {objective: candidates(arm) for objective, arm in arms_on("emotion")[1].items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    tasks = parser.parse_args().tasks
    torch.set_num_threads(1)
    keep_freed_memory()
    FOLDER.mkdir(exist_ok=True)
    for task in tasks:
        record(task, drawn_candidates())


if __name__ == "__main__":
    main()
