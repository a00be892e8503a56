"""Build the job that a worker needs for a run, and score the test outputs that it returns."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from infotune.data.stored_predictions import save_answers
from infotune.scoring.answers import Answers
from infotune.scoring.decision import DecisionRule
from infotune.scoring.metrics import measure, other_metrics, overall, resampled_scores
from infotune.scoring.resampling import as_stored
from infotune.search.engine.inputs import SharedInputs
from infotune.search.plan.prepared import Prepared, View, decider_for
from infotune.study.folder import Study, best_weights_name, checkpoint_name, weights_name
from infotune.study.plan import Arm
from infotune.study.runs import Finalist, Run
from infotune.study.versions import worker_versions
from infotune.trainables.objectives.custom import import_path_for
from infotune.trainables.worker.job import Files, InspectJob, Job, ScoreJob, Shared, TrainJob

_SMALL_STEP = 7e8  # rows × parameters; MiniLM's batches of 64 are just below it


class Jobs:
    def __init__(
        self, prepared: Prepared, study: Study, files: Files, inputs: SharedInputs
    ) -> None:
        self._prepared, self._datasets = prepared, prepared.datasets
        self._study, self._files, self._inputs = study, files, inputs
        rows = max(int(size) for arm in prepared.plan.arms for size in arm.values("batch_size"))
        small = rows * prepared.backbone.layer_parameters() <= _SMALL_STEP
        self._small_steps = small and prepared.plan.trains_in_bfloat16

    def job(self, arm: Arm, run: Run, save_memory: bool) -> Job:
        if not isinstance(run, Finalist):
            return self.to_train(arm, run, save_memory)
        trial, rows = self._study.runs[run.trial_key], self._prepared.rows_for(run)
        return ScoreJob(
            **self._common(arm, run, *rows),
            test=self._inputs.test_tokens(*rows),
            weights=best_weights_name(trial),
            epoch=trial.best_epoch or 0,
        )

    def to_train(self, arm: Arm, run: Run, save_memory: bool) -> TrainJob:
        rows, is_seed = self._prepared.rows_for(run), run.stage == "seed"
        for_a_finalist = best_weights_name(run) if arm.trials_keep_best else None
        passed = max([len(run.epochs), *(each.rung for each in run.early_scores)])
        return TrainJob(
            **self._common(arm, run, *rows),
            checkpoint=checkpoint_name(run),
            identity=f"{self._study.manifest.id} {run.fingerprint}",
            recorded_epochs=len(run.epochs),
            checkpoint_seconds=self._prepared.plan.resources.checkpoint_seconds,
            save_memory=save_memory,
            rungs=() if is_seed else tuple(rung for rung in arm.rungs if rung > passed),
            test=self._inputs.test_tokens(*rows) if is_seed else None,
            weights=weights_name(run) if is_seed else for_a_finalist,
        )

    def to_inspect(self, arm: Arm, seed: Run, rows: Shared, measure: Callable[..., Any]) -> Job:
        common = self._common(arm, seed, View.of(seed.task, seed.settings), depth=0)
        return InspectJob(**common, weights=weights_name(seed), rows=rows, measure=measure)

    def score_test(self, run: Run, outputs: dict[str, NDArray], rule: DecisionRule) -> None:
        """Without a test split, a run is scored on its fold."""
        study, dataset = self._study, self._datasets[run.task]
        target, pool, scored = dataset.target, dataset.pool, dataset.splits["test"]
        own = pool.where(pool.folds == self._fold_of(run))
        if dataset.has_test:
            answers = Answers.of(target, rule, outputs["test"])
        else:
            decider, scored, run.scored_rows = decider_for(dataset, run.settings), own, len(own)
            answers = decider.out_of_fold(outputs["validation"], own.labels, own.groups)
        if type(run) is Run:  # a seed, and not a finalist or a run of an analysis
            run.temperature = rule.temperature
            run.calibration_error = save_answers(study, run, scored, answers)
            run.other_metrics = other_metrics(target, scored.labels, answers.predictions)
            study.save_outputs(run.key, outputs | {"rows": own.rows})
        run.test_metrics = measure(target, scored.labels, answers.scorable)
        run.test_score = overall(run.test_metrics)

    def resample_test(self, run: Run, outputs: NDArray, rule: DecisionRule) -> tuple[float, ...]:
        dataset = self._datasets[run.task]
        test, target = dataset.splits["test"], dataset.target
        given = rule.scorable(target, rule.apply(outputs))
        return as_stored(resampled_scores(target, test.labels, [given], test.groups)[0])

    def _fold_of(self, run: Run) -> int:
        return self._study.plan.tasks[run.task].fold_of(run.stage, run.seed)

    def _common(self, arm: Arm, run: Run, view: View, depth: int) -> dict[str, Any]:
        resources = self._prepared.plan.resources
        return {
            "model": self._inputs.models[run.task],
            "data": self._inputs.data(view, depth),
            "objective": arm.objective,
            "code": arm.code,
            "settings": run.settings,
            "seed": run.seed,
            "threads": resources.threads,
            "device": resources.device_type,
            "files": self._files,
            "versions": worker_versions(),
            "fold": self._fold_of(run),
            "small_steps": self._small_steps,
            "gpu_bytes": resources.gpu_bytes,
            "import_path": import_path_for(arm.code),
        }
