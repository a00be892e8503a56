"""Hand the arms' runs to workers as jobs, and put what comes back on the record."""

from collections.abc import Callable

import ray
from numpy.typing import NDArray

from infotune.search.course import Course
from infotune.search.plan import Prepared
from infotune.study.folder import Study
from infotune.study.plan import Arm
from infotune.study.runs import Run
from infotune.tasks.metrics import measure, overall, predictions_from
from infotune.trainables.trainable import Final, Job, Step


class Dispatcher:
    """Needs a running Ray. Calls `on_change` whenever a run has changed and been saved."""

    def __init__(self, prepared: Prepared, study: Study, on_change: Callable[[Run], None]) -> None:
        self._prepared, self._study, self._on_change = prepared, study, on_change
        plan = prepared.plan
        self._courses = [Course(arm, plan.search_seed, plan.seeds) for arm in plan.arms]
        self._running: dict[str, tuple[Course, Run]] = {}
        shared = {model: ray.put(model) for model in {b.model for b in prepared.backbones.values()}}
        self._models = {task: shared[b.model] for task, b in prepared.backbones.items()}
        self._data, self._test_tokens = {}, {}
        for (task, limit), tokens in prepared.tokens.items():
            self._data[task, limit] = ray.put(prepared.training_data(task, limit))
            self._test_tokens[task, limit] = ray.put(tokens["test"])

    @property
    def exhausted(self) -> bool:
        return all(course.exhausted for course in self._courses)

    def start(self, ticket: str) -> Job | None:
        """The next job, if a worker is free. Asked no sooner, so that TPE knows all it can."""
        if len(self._running) >= self._prepared.plan.resources.concurrency:
            return None
        for course in self._courses:
            if run := course.next_run():
                self._running[ticket] = (course, run)
                self._changed(ticket)
                return self._job(course.arm, run)
        return None

    def report(self, ticket: str, step: Step) -> bool:
        """Take in an epoch, and say whether the run goes on."""
        course, run = self._running[ticket]
        if step.test_outputs is not None:
            self._score_test(run, step.test_outputs)
        if step.epoch is None:
            course.fail(run, step.failure)
        else:
            course.record(run, step.epoch, step.finished)
        self._changed(ticket)
        return run.status == "running"

    def crashed(self, ticket: str, reason: str) -> None:
        if ticket in self._running:  # a worker may also die just after its run has ended
            self.report(ticket, Step(failure=reason))

    def _changed(self, ticket: str) -> None:
        _, run = self._running[ticket]
        if run.status != "running":
            del self._running[ticket]
        self._study.save(run)
        self._on_change(run)

    def _job(self, arm: Arm, run: Run) -> Job:
        resources = self._prepared.plan.resources
        key = (run.task, int(run.settings["max_tokens"]))
        final = None
        if run.stage == "seed":
            final = Final(self._test_tokens[key], self._study.weights_file(run))
        return Job(
            model=self._models[run.task],
            data=self._data[key],
            objective=arm.objective,
            code=arm.code,
            settings=run.settings,
            seed=run.seed,
            threads=max(1, int(resources.cpus_per_trial)),
            device="cuda" if resources.gpus_per_trial else "cpu",
            final=final,
        )

    def _score_test(self, run: Run, outputs: NDArray) -> None:
        dataset = self._prepared.datasets[run.task]
        test = dataset.splits["test"]
        predictions = predictions_from(outputs, dataset.target)
        self._study.save_predictions(run, test.rows, test.labels, predictions)
        run.test_metrics = measure(dataset.target, test.labels, predictions)
        run.test_score = overall(run.test_metrics)
