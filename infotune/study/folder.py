"""Create, open and update a study folder."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from infotune.errors import UsageError
from infotune.study.files import atomically, inert, write_csv, write_json
from infotune.study.plan import FORMAT, Arm, Manifest, Plan
from infotune.study.runs import Floor, Run, Stage

_TRIAL_COLUMNS = (
    "task",
    "objective",
    "trial",
    "status",
    "epochs",
    "best_epoch",
    "validation_score",
    "seconds",
    "settings",
    "reason",
)


def check_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise _taken(path)


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} already exists, and is never overwritten. Give --out a new folder.")


class Study:
    def __init__(self, path: Path, manifest: Manifest, runs: list[Run]) -> None:
        self.path = path.resolve()
        self.manifest = manifest
        self.runs = {run.key: run for run in runs}
        self.floors: dict[str, Floor] = {}

    @classmethod
    def create(cls, path: Path, manifest: Manifest) -> Self:
        study = cls(path, manifest, [])
        try:
            check_unused(path)
            path.mkdir(parents=True, exist_ok=True)
            # Of two commands that were given the same folder at once, only one passes this.
            study.log_file.touch(exist_ok=False)
        except FileExistsError:
            raise _taken(path) from None
        except OSError as error:
            raise UsageError(
                f"cannot create {path} ({error.strerror}). Give --out a folder that you can write."
            ) from error
        study.update()
        study._write_trials()
        return study

    @classmethod
    def open(cls, path: Path) -> Self:
        file = path / "study.json"
        if not file.is_file():
            raise UsageError(f"{path} has no study.json. Name a folder that infotune wrote.")
        try:
            content = json.loads(file.read_text("utf-8"))
            if content["format"] > FORMAT:
                raise UsageError(
                    f"{path} has format {content['format']}, and this version of infotune reads "
                    f"up to {FORMAT}. Upgrade infotune."
                )
            manifest = Manifest.model_validate(content)
            runs = []
            for file in sorted(path.glob("records/*/*/*.json")):
                runs.append(Run.model_validate_json(file.read_bytes()))
            study = cls(path, manifest, runs)
            for file in sorted(path.glob("floors/*.json")):
                floor = Floor.model_validate_json(file.read_bytes())
                study.floors[floor.task] = floor
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is damaged. Restore it from a copy.") from error
        return study

    @property
    def plan(self) -> Plan:
        return self.manifest.plan

    @property
    def log_file(self) -> Path:
        return self.path / "infotune.log"

    @property
    def report_folder(self) -> Path:
        return self.path / "report"

    def model_folder(self, arm: Arm) -> Path:
        return self.path / "models" / arm.key

    def weights_file(self, run: Run) -> Path:
        return self.path / "weights" / f"{run.key}.safetensors"

    def predictions_file(self, run: Run) -> Path:
        return self.path / "predictions" / f"{run.key}.csv"

    def runs_of(self, arm: Arm, stage: Stage) -> list[Run]:
        wanted = (arm.task, arm.objective, stage)
        runs = [run for run in self.runs.values() if (run.task, run.objective, run.stage) == wanted]
        return sorted(runs, key=lambda run: run.number)

    def update(self, **changes: Any) -> None:
        """Change fields of `study.json`."""
        self.manifest = self.manifest.model_copy(update=changes)
        write_json(self.path / "study.json", self.manifest.model_dump(mode="json"))

    def save(self, run: Run) -> None:
        self.runs[run.key] = run
        write_json(self.path / "records" / f"{run.key}.json", run.model_dump(mode="json"))
        if run.stage == "trial":
            self._write_trials()

    def save_floor(self, floor: Floor) -> None:
        self.floors[floor.task] = floor
        write_json(self.path / "floors" / f"{floor.task}.json", floor.model_dump(mode="json"))

    def save_rows(self, task: str, rows: Iterable[dict[str, Any]]) -> None:
        with atomically(self.path / "data" / f"{task}.jsonl") as draft, draft.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def prediction_columns(
        self, run: Run, rows: NDArray, labels: NDArray, guesses: NDArray
    ) -> dict[str, list[Any]]:
        target = self.plan.tasks[run.task].target
        columns = {"row": rows.tolist()}
        for part, values in (("label", labels), ("prediction", guesses)):
            if target.kind == "classification":
                columns[part] = [target.names[index] for index in values]
                continue
            for name, numbers in zip(target.names, values.T.tolist(), strict=True):
                columns[f"{part}:{name}" if len(target.names) > 1 else part] = numbers
        return columns

    def save_predictions(self, run: Run, rows: NDArray, labels: NDArray, guesses: NDArray) -> None:
        columns = self.prediction_columns(run, rows, labels, guesses)
        write_csv(self.predictions_file(run), list(columns), zip(*columns.values(), strict=True))

    def predictions(self, run: Run) -> tuple[NDArray, NDArray, NDArray]:
        """The rows, labels and predictions that `save_predictions` was given."""
        target, file = self.plan.tasks[run.task].target, self.predictions_file(run)
        try:
            with file.open(encoding="utf-8", newline="") as stream:
                cells = list(csv.reader(stream))[1:]
            rows = np.array([int(line[0]) for line in cells])
            if len(rows) != self.plan.tasks[run.task].rows["test"]:
                raise ValueError("rows are missing")
            if target.kind == "regression":
                labels, guesses = np.hsplit(np.array([line[1:] for line in cells], float), 2)
            else:
                ids = {name: index for index, name in enumerate(target.names)}  # as in format 1
                ids |= {inert(name): index for name, index in ids.items()}
                labels, guesses = np.array([[ids[line[1]], ids[line[2]]] for line in cells]).T
        except (OSError, ValueError, LookupError) as error:
            raise UsageError(f"{file} is missing or damaged. Restore it from a copy.") from error
        return rows, labels, guesses

    def _write_trials(self) -> None:
        rows = [
            (
                run.task,
                run.objective,
                run.number,
                run.status,
                len(run.epochs),
                run.best_epoch,
                run.validation_score,
                round(run.seconds, 2),
                json.dumps(run.settings),
                run.reason,
            )
            for arm in self.plan.arms
            for run in self.runs_of(arm, "trial")
        ]
        write_csv(self.path / "trials.csv", _TRIAL_COLUMNS, rows)
