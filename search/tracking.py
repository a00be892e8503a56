"""Mirror a study to MLflow: one parent run, and a child for each trial and seed."""

import logging
import re
import time
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from infotune.config import Value, describe, show
from infotune.errors import first_line
from infotune.reports.summary import Report
from infotune.search.logged_model import log_model
from infotune.search.store import open_experiment, without_password
from infotune.study.folder import Study
from infotune.study.plan import Tracking
from infotune.study.runs import Run

logger = logging.getLogger(__name__)

# MLflow has no state for a pruned run; the tag `status` tells it from an interrupted one.
_END_STATES = {
    "completed": "FINISHED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}

Metrics = list[tuple[str, float, int]]  # name, value, step


@dataclass
class _Child:
    run_id: str
    epochs: int = 0  # logged so far
    ended: bool = False


class Tracker:
    """The folder is the record, so a fault here is a warning. `finish` tries again."""

    def __init__(self, uri: str, study: Study, warn: Callable[[str], None]) -> None:
        self._uri, self._study, self._warn = uri, study, warn
        self._arms = {(arm.task, arm.objective): arm for arm in study.plan.arms}
        self._children: dict[str, _Child] = {}
        self._failing = False
        with self._guarded():
            self._parent()

    def sync(self, run: Run) -> None:
        if not self._failing:
            with self._guarded():
                self._sync(run)

    def finish(self, report: Report | None) -> None:
        """Catch up, log the report, and end the parent run in the study's state."""
        with self._guarded(last_try=True):
            parent = self._parent().run_id
            for run in self._study.runs.values():
                self._sync(run)
            if report:
                metrics = [
                    (f"{result.task}/{result.objective}/test_{name}", value, 0)
                    for result in report.results
                    for name, value in (("mean", result.test.mean), ("std", result.test.std))
                    if value is not None
                ]
                self._log(parent, metrics)
                self._client.log_artifacts(parent, str(self._study.report_folder), "report")
                self._client.log_artifact(parent, str(self._study.path / "trials.csv"))
                self._log_models(report)
            self._end(parent, self._study.manifest.status)

    def _log_models(self, report: Report) -> None:
        parent, models = self._parent(), {}
        for result in report.results:
            arm = self._arms[result.task, result.objective]
            source = self._children[f"{arm.key}/seed-{result.exported_seed}"].run_id
            folder = self._study.model_folder(arm)
            models[arm.key] = log_model(self._client, parent.experiment_id, source, folder)
            self._study.update(tracking=parent.model_copy(update={"models": models}))

    @contextmanager
    def _guarded(self, last_try: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each store and driver has errors of its own
            logger.error("MLflow failed:\n%s", without_password(traceback.format_exc()))
            self._failing = True
            outcome = "Its copy is incomplete" if last_try else "It is tried again at the end"
            problem = f"cannot log to MLflow at {self._uri}: {first_line(error)[:200]}"
            self._warn(f"{without_password(problem)}. {outcome}; the study folder has everything.")

    def _parent(self) -> Tracking:
        study, plan = self._study, self._study.plan
        if study.manifest.tracking is None:
            self._client, experiment = open_experiment(self._uri)
            tags = {"stage": "study", "folder": str(study.path), "command": study.manifest.command}
            params: dict[str, Value] = {
                "task": ",".join(plan.tasks),
                "objective": ",".join(dict.fromkeys(arm.objective for arm in plan.arms)),
                "seeds": len(plan.seeds),
                "search_seed": plan.search_seed,
            }
            run_id = self._create(experiment, study.path.name, tags, params)
            uri = without_password(self._uri)
            study.update(tracking=Tracking(uri=uri, experiment_id=experiment, run_id=run_id))
        assert study.manifest.tracking is not None
        return study.manifest.tracking

    def _sync(self, run: Run) -> None:
        child = self._children.get(run.key) or self._create_child(run)
        if child.ended:
            return
        metrics: Metrics = []
        for epoch in run.epochs[child.epochs :]:
            values = {
                **{f"train/{name}": value for name, value in epoch.losses.items()},
                **{f"validation/{name}": value for name, value in epoch.metrics.items()},
                "validation/loss": epoch.validation_loss,
                "validation/score": epoch.score,
                "validation/best_score": run.epochs[epoch.best_epoch - 1].score,
                "seconds": epoch.seconds,
            }
            metrics += [(name, value, epoch.number) for name, value in values.items()]
        if run.test_score is not None:
            test = run.test_metrics | {"score": run.test_score}
            metrics += [
                (f"test/{name}", value, run.best_epoch or 0) for name, value in test.items()
            ]
        self._log(child.run_id, metrics)
        child.epochs = len(run.epochs)
        if run.status != "running":
            if run.reason:
                self._client.set_tag(child.run_id, "reason", run.reason)
            self._end(child.run_id, run.status)
            child.ended = True

    def _create_child(self, run: Run) -> _Child:
        parent = self._parent()
        name = f"{run.objective} {run.stage} {run.number} on {run.task}"
        searched = self._arms[run.task, run.objective].searched(run.settings)
        if run.stage == "trial" and searched:
            name += f": {describe(searched)}"
        tags = {"mlflow.parentRunId": parent.run_id, "stage": run.stage, "run": run.key}
        tags["mlflow.runType"] = "evaluation"  # the UI unfolds the parents of such runs
        params = run.settings | run.model_dump(include={"task", "objective", "seed"})
        self._children[run.key] = _Child(self._create(parent.experiment_id, name, tags, params))
        return self._children[run.key]

    def _create(
        self, experiment: str, name: str, tags: dict[str, str], params: Mapping[str, Value]
    ) -> str:
        from mlflow.entities import Param

        plan = self._study.plan
        created = self._client.create_run(
            experiment,
            tags=tags | {"study": self._study.manifest.id, "status": "running"},
            run_name=name,
        )
        params = {"preset": plan.preset, "model": plan.model, **params}
        run_id: str = created.info.run_id
        self._client.log_batch(run_id, params=[Param(k, show(v)) for k, v in params.items()])
        return run_id

    def _log(self, run_id: str, metrics: Metrics) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        batch = [Metric(_key(name), value, now, step) for name, value, step in metrics]
        self._client.log_batch(run_id, metrics=batch)

    def _end(self, run_id: str, status: str) -> None:
        self._client.set_tag(run_id, "status", status)
        self._client.set_terminated(run_id, _END_STATES[status])


def _key(name: str) -> str:
    """A metric's name may hold a user's label, and MLflow allows few characters."""
    safe = re.sub(r"[^\w/ -]|/(?=/|$)", "_", name.replace(":", "/"))[:200]
    if safe == name.replace(":", "/"):
        return safe
    return f"{safe}_{zlib.crc32(name.encode()):08x}"  # so that two labels stay two
