"""Write a study's runs to MLflow. Any driver may repeat a call, and nothing is added twice."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from infotune.config import Value, describe, show, show_score
from infotune.predictor.folder import read_description
from infotune.reports.formats.escaping import markdown
from infotune.reports.plots.canvas import COLOURS
from infotune.reports.writing import SharedReport
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study
from infotune.study.model_to_use import ModelToUse
from infotune.study.plan import Plan, Tracking
from infotune.study.runs import Run
from infotune.tracking.client import open_experiment
from infotune.tracking.model import ModelPage, log_model
from infotune.tracking.store import Store
from infotune.tracking.view import tags_for_views

# MLflow has fewer states than a run has, so the tag `status` holds ours.
_STATES = {
    "running": "RUNNING",
    "completed": "FINISHED",
    "pruned": "FINISHED",
    "interrupted": "KILLED",
    "superseded": "KILLED",
    "failed": "FAILED",
}

_MOST_IN_A_TAG = 5000  # characters
_PARAMS = {"task", "objective", "seed", "analysis", "variant"}

Metrics = list[tuple[str, float, int]]  # name, value, step


@dataclass
class _Logged:
    """A run, as MLflow has it."""

    run_id: str
    started: int  # milliseconds
    status: str  # ours; empty if MLflow's own state disagrees
    epochs: int
    fingerprint: str | None
    attempt: int
    has_params: bool
    metrics: dict[str, float]  # their latest values

    @classmethod
    def of(cls, run: Any) -> "_Logged":
        tags, info = run.data.tags, run.info
        status = tags.get("status", "")
        return cls(
            info.run_id,
            info.start_time,
            status if _STATES.get(status) == info.status else "",
            int(tags.get("epochs", 0)),
            tags.get("fingerprint"),
            int(tags.get("attempt", 0)),
            bool(run.data.params),
            run.data.metrics,
        )


class MlflowWriter:
    """Starts by reading what MLflow already has, so make a new one after any error."""

    def __init__(self, store: Store, study: Study) -> None:
        self._study, self._id = study, study.manifest.id
        self._arms = {(arm.task, arm.objective): arm for arm in study.plan.arms}
        self._client, self._experiment = open_experiment(store)
        self._logged = {run.data.tags.get("run", ""): _Logged.of(run) for run in self._search()}
        tags = {"stage": "study", "folder": str(study.path), "command": study.manifest.command}
        tags |= tags_for_views(study.plan)
        known = "" in self._logged
        self._parent = self._logged.pop("") if known else self._create(study.path.name, tags)
        if known:  # the folder may have moved
            self._log(self._parent, tags=tags)
        if not self._parent.has_params:
            plan = study.plan
            objectives = ",".join(dict.fromkeys(arm.objective for arm in plan.asked_arms))
            params: dict[str, Value] = {"task": ",".join(plan.tasks), "objective": objectives}
            params |= {"seeds": len(plan.seeds), "search_seed": plan.search_seed}
            if samplers := dict.fromkeys(arm.sampler for arm in plan.arms if arm.trials):
                params["sampler"] = ",".join(samplers)
            self._client.log_inputs(self._parent.run_id, _datasets(plan))
            self._log(self._parent, params=params)
        self._set_status(self._parent, "running")
        self._tracking = Tracking(
            uri=str(store), experiment_id=self._experiment, run_id=self._parent.run_id
        )
        if not (earlier := study.manifest.tracking) or earlier.run_id != self._parent.run_id:
            study.update(tracking=self._tracking)
        elif earlier.uri != self._tracking.uri:
            study.update(tracking=earlier.model_copy(update={"uri": self._tracking.uri}))

    def sync(self, run: Run) -> None:
        logged = self._logged.get(run.key)
        # MLflow cannot delete a metric, so another attempt gets another run.
        if logged and (logged.fingerprint, logged.attempt) != (run.fingerprint, run.attempt):
            self.supersede(run.key)
        logged = self._logged.get(run.key) or self._create_child(run)
        if (logged.status, logged.has_params) == (run.status, True) and logged.epochs >= len(
            run.epochs
        ):
            return
        params = run.settings | run.model_dump(include=_PARAMS)
        tags = {"epochs": str(max(logged.epochs, len(run.epochs))), "fingerprint": run.fingerprint}
        tags |= {"reason": run.reason} if run.reason else {}
        tags["mlflow.runName"] = self._name_of(run)
        ends = _ends_of_epochs(run, logged.started)
        self._log(
            logged, _metrics(run, logged.epochs), {} if logged.has_params else params, tags, ends
        )
        logged.epochs, logged.fingerprint = int(tags["epochs"]), run.fingerprint
        self._set_status(logged, run.status, ends[-1] if ends and run.ended else None)

    def supersede(self, key: str) -> None:
        """Mark a run as superseded, which frees its key for a run with other settings."""
        if logged := self._logged.get(key):
            self._set_status(logged, "superseded")
            self._client.set_tag(logged.run_id, "run", f"superseded/{key}/{logged.run_id}")
            del self._logged[key]

    def close(
        self, shared: SharedReport | None, uploading: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """Log the report and, within `uploading`, the models. Leave no run open."""
        study, parent = self._study, self._parent
        for logged in self._logged.values():
            if logged.status in ("running", ""):
                self._set_status(logged, "interrupted")
        self._set_status(parent, study.manifest.status)  # first, since an upload may fail
        if shared:
            report = shared.report
            step = len(study.manifest.resumes)  # so that an extended study's latest is shown
            metrics = [
                (f"{result.task}/{result.objective}/test_{name}", value, step)
                for result in report.results
                for name, value in (("mean", result.test.mean), ("std", result.test.std))
                if value is not None
            ]
            metrics += [
                (f"{b.task}/{b.method}/test_mean", b.test_score, step) for b in report.floors
            ]
            metrics += [
                (f"{model.task}/model_to_use/test_score", model.test_score, step)
                for model in report.models_to_use
            ]
            self._describe(shared.answer)
            self._log(parent, [m for m in metrics if parent.metrics.get(_key(m[0])) != m[1]])
            for name, text in shared.files.items():
                self._client.log_text(parent.run_id, text, name)
            models = {}
            for task, model in study.models_to_use().items():
                for objective in model.objectives:
                    folder, page = study.model_folder(task, objective), self._page(model, objective)
                    with uploading():
                        uri = log_model(self._client, self._experiment, folder, page)
                    models[f"{task}/{objective}"] = uri
            study.update(tracking=self._tracking.model_copy(update={"models": models}))
            listed = "\n".join(f"- {markdown(key)}: `{uri}`" for key, uri in models.items())
            self._describe(shared.answer, f"Models:\n\n{listed}")
            self._link(models.values())

    def _page(self, model: ModelToUse, objective: str) -> ModelPage:
        study, is_the_one = self._study, objective == model.objective
        what, source = "the ensemble", self._parent
        validation, test = model.validation_score, model.test_score
        if (seed := model.exported.get(objective)) is not None:
            run = study.runs[f"{model.task}/{objective}/seed-{seed}"]
            what, source = f"seed {seed} of {objective}", self._logged[run.key]
            validation, test = run.kept_epoch.score, run.test_score or 0.0
        record = study.plan.tasks[model.task]
        if not (record.has_test or is_the_one):
            test = read_description(study.model_folder(model.task, objective)).test_score or 0.0
        test = model.test_score if is_the_one else test
        metrics = ", ".join(record.target.metrics)
        description = (
            f"This is {what} on {model.task}, from the study {study.path.name}. It scores "
            f"{show_score(test)} {'on test' if record.has_test else 'out of fold'}, by {metrics}. "
            + ("It is" if is_the_one else f"{model.task}-{model.objective} is")
            + " the model to use."
        )
        params = {"study": study.path.name, "task": model.task, "objective": objective}
        return ModelPage(
            source.run_id,
            params | {"model": study.plan.model},
            {"study": self._id, "mlflow.note.content": markdown(description)},
            {"model/validation_score": validation, "model/test_score": test},
        )

    def _describe(self, answer: str, models: str = "") -> None:
        end = f"\n\n{models[: _MOST_IN_A_TAG // 2]}\n\n"
        end += "The report is under Artifacts, as report/report.html, without the rows it quotes."
        room = _MOST_IN_A_TAG - len(end)
        fitting = answer if len(answer) <= room else answer[:room].rpartition("\n\n")[0]
        self._client.set_tag(self._parent.run_id, "mlflow.note.content", fitting + end)

    def _link(self, uris: Iterable[str]) -> None:
        """List the logged models on the parent run's page too."""
        from mlflow.entities import LoggedModelOutput

        outputs = self._client.get_run(self._parent.run_id).outputs
        linked = {each.model_id for each in outputs.model_outputs} if outputs else set()
        ids = {uri.removeprefix("models:/") for uri in uris if uri.startswith("models:/")} - linked
        if ids:
            self._client.log_outputs(self._parent.run_id, [LoggedModelOutput(i, 0) for i in ids])

    def _search(self) -> Iterator[Any]:
        token = None
        while True:
            mine = f"tags.study = '{self._id}'"
            page = self._client.search_runs([self._experiment], mine, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _name_of(self, run: Run) -> str:
        """MLflow's own state shows a pruned trial as finished, and any view shows the name."""
        name = f"{run.objective} {run.stage} {run.number} on {run.task}"
        searched = self._arms[run.task, run.objective].searched(run.settings)
        if run.stage == "trial" and searched:
            name += f": {describe(searched)}"
        if isinstance(run, AnalysisRun):
            name = f"{run.analysis} {run.variant}: {name}"
        return ("pruned: " * (run.status == "pruned") + name)[:250]

    def _create_child(self, run: Run) -> _Logged:
        tags = {"mlflow.parentRunId": self._parent.run_id, "stage": run.stage, "run": run.key}
        if isinstance(run, AnalysisRun):
            tags["stage"] = "analysis"
        tags["mlflow.runColor"] = self._colour_of(run)
        tags |= {"fingerprint": run.fingerprint, "attempt": str(run.attempt), "epochs": "0"}
        started = None
        if run.epochs and (first := run.epochs[0]).ended_at:  # MLflow is catching up
            started = round(1000 * (first.ended_at - first.seconds - first.other_seconds))
        self._logged[run.key] = self._create(self._name_of(run), tags, started)
        return self._logged[run.key]

    def _colour_of(self, run: Run) -> str:
        """An objective has its colour from the report. Its trials are paler than its seeds."""
        names = list(dict.fromkeys(arm.objective for arm in self._study.plan.arms))
        colour = bytes.fromhex(COLOURS[names.index(run.objective) % len(COLOURS)][1:])
        return "#" + bytes((c + 255) // 2 if run.stage == "trial" else c for c in colour).hex()

    def _create(self, name: str, tags: dict[str, str], started: int | None = None) -> _Logged:
        tags = tags | {"study": self._id, "status": "running"}
        return _Logged.of(self._client.create_run(self._experiment, started, tags, name))

    def _log(
        self,
        logged: _Logged,
        metrics: Metrics | None = None,
        params: Mapping[str, Value] | None = None,
        tags: Mapping[str, str] | None = None,
        ends: Sequence[int] = (),
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        plan = self._study.plan
        params = {"preset": plan.preset, "model": plan.model, **params} if params else {}
        # MLflow drops a point that it already has, if its time is the same too.
        times = dict(enumerate(ends, 1))
        points = [
            Metric(_key(name), value, times.get(step, logged.started + step), step)
            for name, value, step in metrics or []
        ]
        pairs = [Param(name, show(value)) for name, value in params.items()]
        labels = [RunTag(name, value) for name, value in (tags or {}).items()]
        # The tags say what has arrived, so they must not go ahead of a batch that is split.
        if len(points) + len(pairs) + len(labels) > 900:
            self._client.log_batch(logged.run_id, points)
            points = []
        self._client.log_batch(logged.run_id, points, pairs, labels)
        logged.has_params |= bool(pairs)

    def _set_status(self, logged: _Logged, status: str, ended: int | None = None) -> None:
        if logged.status == status:
            return
        self._client.set_tag(logged.run_id, "status", status)
        if status == "running":
            self._client.update_run(logged.run_id, _STATES[status])
        else:
            self._client.set_terminated(logged.run_id, _STATES[status], ended)
        logged.status = status


def _datasets(plan: Plan) -> list[Any]:
    """Describe each task by its sizes and its fingerprint, and by none of its rows."""
    from mlflow.entities import Dataset, DatasetInput, InputTag

    return [
        DatasetInput(
            Dataset(
                name,
                task.fingerprint[:12],
                "code",
                json.dumps({"tags": {"credit": task.credit}}),
                profile=json.dumps({"num_rows": sum(task.rows.values()), **task.rows}),
            ),
            [InputTag("mlflow.data.context", "training")],
        )
        for name, task in plan.tasks.items()
    ]


def _ends_of_epochs(run: Run, started: int) -> list[int]:
    """Return when each epoch ended, in milliseconds. Without that time, add up their lengths."""
    lengths = accumulate(epoch.seconds + epoch.other_seconds for epoch in run.epochs)
    return [
        round(1000 * epoch.ended_at if epoch.ended_at else started + 1000 * seconds)
        for epoch, seconds in zip(run.epochs, lengths, strict=True)
    ]


def _metrics(run: Run, logged_epochs: int) -> Metrics:
    metrics: Metrics = []
    for epoch in run.epochs[logged_epochs:]:
        values = {
            **{f"train/{name}": value for name, value in epoch.losses.items()},
            **{f"validation/{name}": value for name, value in epoch.metrics.items()},
            "validation/loss": epoch.validation_loss,
            "validation/score": epoch.score,
            "validation/best_score": run.epochs[epoch.best_epoch - 1].score,
            "seconds": epoch.seconds,
        }
        metrics += [(name, value, epoch.number) for name, value in values.items()]
    if run.stopped_at:
        metrics.append(("validation/best_score", run.stopped_at.score, 0))
    if run.test_score is not None:
        test = run.other_metrics | run.test_metrics | {"score": run.test_score}
        if run.calibration_error is not None:
            test["calibration_error"] = run.calibration_error
        metrics += [(f"test/{name}", value, run.best_epoch or 0) for name, value in test.items()]
    if isinstance(run, AnalysisRun):
        for measurement in run.readings:
            name = f"{run.analysis}/{measurement.series}"
            if isinstance(measurement.level, float) and not run.trains:  # else it is the variant
                name += f"/{show(measurement.level).replace('.', '_')}"
            metrics.append((name, measurement.value, 0))
    return metrics


def _key(name: str) -> str:
    """Make a metric's name safe. It may hold a user's label, and MLflow allows few characters."""
    safe = re.sub(r"[^\w/ -]|/(?=/|$)", "_", name.replace(":", "/"))[:200]
    if safe == name.replace(":", "/"):
        return safe
    return f"{safe}_{zlib.crc32(name.encode()):08x}"  # so that two labels stay two
