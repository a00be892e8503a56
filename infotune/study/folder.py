"""Create, open and update a study folder."""

import json
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel

from infotune.errors import UsageError
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.damage import (
    DamagedFileError,
    check_format,
    is_whole,
    resume_command,
    unreadable,
)
from infotune.study.files import (
    atomically,
    csv_lines,
    write_arrays,
    write_json,
)
from infotune.study.migrate import migrated_manifest, migrated_run, unrecorded_model_to_use
from infotune.study.model_to_use import ModelToUse
from infotune.study.own_files import write_own
from infotune.study.plan import FORMAT, Arm, Manifest, Plan
from infotune.study.runs import Baseline, Finalist, Run, Stage, ranked_on_validation
from infotune.study.suspects import SuspectLabels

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


Record = TypeVar("Record", bound=BaseModel)
Tested = Run | ModelToUse  # what has test predictions


def check_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise _taken(path)


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} already exists, and is never overwritten. Give --out a new folder.")


class Study:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path.resolve()
        self.manifest = manifest
        self.runs: dict[str, Run] = {}
        self.analysis_runs: dict[str, AnalysisRun] = {}
        self.finalists: dict[str, Finalist] = {}  # by their trial's key
        self.baselines: dict[tuple[str, str], Baseline] = {}  # by task and name
        self.damaged: list[Path] = []  # the records that `open` was told to skip
        self.saves = 0  # of runs, by this process
        self._updating = threading.Lock()
        self._trial_lines: dict[str, str] = {}
        self._trials_written = -1

    @classmethod
    def create(cls, path: Path, manifest: Manifest) -> Self:
        study = cls(path, manifest)
        try:
            check_unused(path)
            path.mkdir(parents=True, exist_ok=True)
            # Of two commands that were given the same folder at once, only one passes this.
            study.log_file.touch(exist_ok=False)
            study.update()
            study.write_trials()
        except FileExistsError:
            raise _taken(path) from None
        except OSError as error:
            raise UsageError(
                f"cannot create {path} ({error.strerror}). Give --out a folder that you can write."
            ) from error
        return study

    @classmethod
    def open(cls, path: Path, skip_damaged: bool = False) -> Self:
        study = cls(path, cls.open_manifest(path))

        def read_all(kind: type[Record], folders: str) -> Iterator[Record]:
            # macOS leaves hidden files of the same names on other systems' disks.
            for file in sorted(study.path.glob(f"{folders}/[!.]*.json")):
                try:
                    yield read_record(kind, file, study.plan)
                except DamagedFileError:
                    if skip_damaged:
                        study.damaged.append(file)
                        continue
                    remade = kind is not AnalysisRun and not file.match("records/*/*/trial-*")
                    raise DamagedFileError(file, study.path if remade else None) from None

        study.runs = {run.key: run for run in read_all(Run, "records/*/*")}
        baselines = [*read_all(Baseline, "floors"), *read_all(Baseline, "floors/*")]
        study.baselines = {(baseline.task, baseline.name): baseline for baseline in baselines}
        study.analysis_runs = {run.key: run for run in read_all(AnalysisRun, "analyses/*/*/*/*")}
        study.finalists = {each.trial_key: each for each in read_all(Finalist, "finalists/*/*")}
        return study

    @staticmethod
    def open_manifest(path: Path) -> Manifest:
        file = path / "study.json"
        if not file.is_file():
            raise UsageError(f"{path} has no study.json. Name a folder that infotune wrote.")
        return read_manifest(_bytes_of(file), file)

    @property
    def plan(self) -> Plan:
        return self.manifest.plan

    @property
    def resume_command(self) -> str:
        return resume_command(self.path)

    @property
    def log_file(self) -> Path:
        return self.path / "infotune.log"

    @property
    def report_folder(self) -> Path:
        return self.path / "report"

    @property
    def analyses_folder(self) -> Path:
        return self.path / "analyses"

    @property
    def backbone_folder(self) -> Path:
        return self.path / "backbone"

    def rows_file(self, task: str) -> Path:
        return self.path / "data" / f"{task}.jsonl"

    def record_file(self, key: str) -> Path:
        """Return where the trial or seed with this key is recorded."""
        return self.path / "records" / f"{key}.json"

    def baseline_file(self, task: str, name: str) -> Path:
        return self.path / "floors" / ("" if name == "tfidf" else name) / f"{task}.json"

    def baseline_weights_file(self, task: str, name: str) -> Path:
        return self.path / "floors" / name / f"{task}.safetensors"

    def outputs_file(self, key: str) -> Path:
        """Return where a seed's or a baseline's outputs are kept, for the ensemble's weights."""
        return self.path / "outputs" / f"{key}.safetensors"

    def suspects_file(self, task: str) -> Path:
        return self.path / "suspects" / f"{task}.json"

    def explanations_file(self, task: str) -> Path:
        """It has, by row, the words behind the worst mistakes of the model to use."""
        return self.path / "explanations" / f"{task}.json"

    def answers_file(self, task: str) -> Path:
        return self.path / "floors" / "llm" / f"{task}.answers.jsonl"

    def model_folder(self, task: str, objective: str) -> Path:
        return self.path / "models" / task / objective

    def model_to_use(self, task: str) -> ModelToUse | None:
        """Return the record of the task's model, once that has been exported."""
        if (recorded := self.manifest.models_to_use) is None:
            return unrecorded_model_to_use(self.path, self.manifest, task, self.runs)
        return recorded.get(task)

    def models_to_use(self) -> dict[str, ModelToUse]:
        return {task: model for task in self.plan.tasks if (model := self.model_to_use(task))}

    def weights_file(self, run: Run) -> Path:
        return self.path / weights_name(run)

    def predictions_file(self, run: Tested) -> Path:
        return self.path / "predictions" / f"{run.key}.csv"

    def probabilities_file(self, run: Tested) -> Path:
        return self.path / "probabilities" / f"{run.key}.safetensors"

    def runs_of(self, arm: Arm, stage: Stage) -> list[Run]:
        wanted = (arm.task, arm.objective, stage)
        runs = [run for run in self.runs.values() if (run.task, run.objective, run.stage) == wanted]
        return sorted(runs, key=lambda run: run.number)

    def best_trials(self, arm: Arm) -> list[Run]:
        """List the trials that are the finalists, or would be if the search ended now."""
        if not arm.scored_finalists:
            return []
        return ranked_on_validation(self.runs_of(arm, "trial"))[: arm.scored_finalists]

    def test_score_of(self, trial: Run) -> float | None:
        """Return a trial's test score, if it has been scored as a finalist."""
        found = self.finalists.get(trial.key)
        return found.test_score if found and found.settings == trial.settings else None

    def unscored_best_trials(self, arm: Arm) -> list[Run]:
        return [trial for trial in self.best_trials(arm) if self.test_score_of(trial) is None]

    def all_runs(self) -> list[Run]:
        return [*self.runs.values(), *self.analysis_runs.values()]

    def update(self, **changes: Any) -> None:
        """Change fields of `study.json`, from any thread."""
        with self._updating:
            self.manifest = self.manifest.model_copy(update=changes)
            write_json(self.path / "study.json", self.manifest.model_dump(mode="json"))

    def update_plan(self, **changes: Any) -> None:
        self.update(plan=self.plan.model_copy(update=changes))

    def save(self, run: Run) -> None:
        self._kept_with(run)[run.key] = run
        self._trial_lines.pop(run.key, None)
        self.saves += 1
        write_json(self._record_file(run), run.model_dump(mode="json"))

    def supersede(self, run: Run) -> None:
        """Move a run to `superseded/`, because its settings were beaten or its inputs changed."""
        place = self.path / "superseded" / f"{run.key}-{run.fingerprint}"
        place.parent.mkdir(parents=True, exist_ok=True)
        self._record_file(run).replace(f"{place}.json")
        for file in (self.predictions_file(run), self.probabilities_file(run)):
            if file.exists():
                file.replace(f"{place}{file.suffix}")
        self.outputs_file(run.key).unlink(missing_ok=True)
        del self._kept_with(run)[run.key]

    def forget(self, run: AnalysisRun) -> None:
        """Delete the record of an analysis's run that never began."""
        self._record_file(self.analysis_runs.pop(run.key)).unlink()

    def save_finalist(self, finalist: Finalist) -> None:
        self.finalists[finalist.trial_key] = finalist
        write_json(self.path / f"{finalist.key}.json", finalist.model_dump(mode="json"))

    def save_baseline(self, baseline: Baseline) -> None:
        self.baselines[baseline.task, baseline.name] = baseline
        file = self.baseline_file(baseline.task, baseline.name)
        write_json(file, baseline.model_dump(mode="json"))

    def forget_baseline(self, task: str, name: str, members: Iterable[str]) -> None:
        """Delete a baseline that has lost a file, so that it is fitted again."""
        del self.baselines[task, name]
        self.baseline_file(task, name).unlink()
        for member in members:
            self.outputs_file(f"{task}/{member}").unlink(missing_ok=True)
            self.baseline_weights_file(task, member).unlink(missing_ok=True)

    def save_rows(self, task: str, rows: Iterable[dict[str, Any]]) -> None:
        with atomically(self.rows_file(task)) as draft, draft.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def save_outputs(self, key: str, by_split: dict[str, NDArray]) -> None:
        """Save a member's outputs for `test`, and as `validation` for the held-out `rows`.

        A linear one may also have `train`, for the `train_rows` of a single split. A seed has
        what `measured_distances` gives.
        """
        write_arrays(self.outputs_file(key), by_split)

    def outputs(self, key: str) -> dict[str, NDArray]:
        return self.arrays_in(self.outputs_file(key))

    def whole_outputs(self, keys: Iterable[str]) -> Iterator[dict[str, NDArray]]:
        """Read the outputs of those members that have left any."""
        return (self.outputs(key) for key in keys if is_whole(self.outputs_file(key)))

    def suspects(self, task: str) -> SuspectLabels | None:
        if not ((model := self.model_to_use(task)) and model.has_suspects):
            return None
        if not is_whole(file := self.suspects_file(task)):
            raise DamagedFileError(file, self.path)
        return read_record(SuspectLabels, file, self.plan)

    def save_probabilities(self, run: Tested, arrays: dict[str, NDArray]) -> None:
        """Save the test rows' `confidence` and, if a metric needs them, each class's `logs`."""
        write_arrays(self.probabilities_file(run), arrays)

    def probabilities(self, run: Tested) -> dict[str, NDArray]:
        """Read what `save_probabilities` wrote. Numbers, and uncalibrated classes, have none."""
        is_multilabel = self.plan.tasks[run.task].target.kind == "multilabel"
        saved = run.calibration_error is not None or is_multilabel
        return self.arrays_in(self.probabilities_file(run)) if saved else {}

    def arrays_in(self, file: Path) -> dict[str, NDArray]:
        if not is_whole(file):
            raise DamagedFileError(file, self.path)
        return safetensors.numpy.load(file.read_bytes())

    def write_trials(self) -> None:
        """Bring `trials.csv` up to date. `save` does not, since the file may be long."""
        if self._trials_written != self.saves:
            write_own(self.path, {"trials.csv": self.trials_csv().encode()}, self.path)
            self._trials_written = self.saves

    def trials_csv(self) -> str:
        lines = [csv_lines([_TRIAL_COLUMNS])]
        for arm in self.plan.arms:
            for run in self.runs_of(arm, "trial"):
                if run.key not in self._trial_lines:
                    self._trial_lines[run.key] = _trial_line(run)
                lines.append(self._trial_lines[run.key])
        return "".join(lines)

    def _record_file(self, run: Run) -> Path:
        if isinstance(run, AnalysisRun):
            return self.path / f"{run.key}.json"
        return self.record_file(run.key)

    def _kept_with(self, run: Run) -> dict[str, Any]:
        return self.analysis_runs if isinstance(run, AnalysisRun) else self.runs


def weights_name(run: Run) -> str:
    return f"weights/{run.key}.safetensors"


def checkpoint_name(run: Run) -> str:
    return f"checkpoints/{run.key}.safetensors"


def best_weights_name(trial: Run) -> str:
    """Name the weights that a trial leaves in case it is a finalist. They are temporary too."""
    return f"checkpoints/{trial.key}-best-{trial.fingerprint}.safetensors"


def _trial_line(run: Run) -> str:
    about = [run.task, run.objective, run.number, run.status, len(run.epochs), run.best_epoch]
    figures = [run.validation_score, round(run.seconds, 2)]
    return csv_lines([[*about, *figures, json.dumps(run.settings), run.reason]])


def read_manifest(content: bytes, file: Path) -> Manifest:
    try:
        stored = json.loads(content)
        check_format(stored["format"], FORMAT, file.parent)
        return Manifest.model_validate(migrated_manifest(stored))
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(file) from error


def read_record(kind: type[Record], file: Path, plan: Plan) -> Record:
    try:
        stored = json.loads(_bytes_of(file))
        if issubclass(kind, Run):
            stored = migrated_run(dict(stored), kind, plan)
        return kind.model_validate(stored)
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(file) from error


def _bytes_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from error
