"""Build the job that a worker needs for a run, and score the test outputs that it returns."""

import sys
from pathlib import Path

from numpy.typing import NDArray

from infotune.data.stored_predictions import save_predictions
from infotune.scoring.calibration import calibration_error, confidences
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import measure_outputs, overall, resampled_scores
from infotune.scoring.resampling import as_stored
from infotune.search.engine.executor import Executor
from infotune.search.plan.prepare import Prepared
from infotune.study.folder import Study, best_weights_name, checkpoint_name, weights_name
from infotune.study.plan import Arm
from infotune.study.runs import Finalist, Run
from infotune.study.versions import worker_versions
from infotune.trainables.worker.job import Files, FinalistSpec, Job, TestSpec

_SMALL_STEP = 7e8  # rows × parameters; MiniLM's batches of 64 are just below it


class Jobs:
    def __init__(self, prepared: Prepared, study: Study, files: Files, executor: Executor) -> None:
        share = executor.share
        self._datasets, self._study, self._files = prepared.datasets, study, files
        self._resources = prepared.plan.resources
        rows = max(int(size) for arm in prepared.plan.arms for size in arm.values("batch_size"))
        small = rows * prepared.backbone.layer_parameters() <= _SMALL_STEP
        self._small_steps = small and prepared.plan.trains_in_bfloat16
        shared = {model: share(model) for model in {b.model for b in prepared.backbones.values()}}
        self._models = {task: shared[b.model] for task, b in prepared.backbones.items()}
        self._data = {key: share(prepared.training_data(*key)) for key in prepared.tokens}
        self._test_tokens = {key: share(part["test"]) for key, part in prepared.tokens.items()}

    def job(self, arm: Arm, run: Run, save_memory: bool) -> Job:
        resources = self._resources
        key = (run.task, int(run.settings["max_tokens"]))
        test_spec, finalist = None, None
        if isinstance(run, Finalist):
            trial = self._study.runs[run.trial_key]
            test_spec = TestSpec(self._test_tokens[key], None)
            finalist = FinalistSpec(best_weights_name(trial), trial.best_epoch or 0)
        elif run.stage == "seed":
            test_spec = TestSpec(self._test_tokens[key], weights_name(run))
        return Job(
            model=self._models[run.task],
            data=self._data[key],
            objective=arm.objective,
            code=arm.code,
            settings=run.settings,
            seed=run.seed,
            threads=max(1, int(resources.cpus_per_trial)),
            device="cuda" if resources.gpus_per_trial else "cpu",
            test_spec=test_spec,
            finalist=finalist,
            best_weights=best_weights_name(run) if arm.trials_keep_best and not test_spec else None,
            files=self._files,
            checkpoint=checkpoint_name(run),
            identity=f"{self._study.manifest.id} {run.fingerprint}",
            recorded_epochs=len(run.epochs),
            save_memory=save_memory,
            versions=worker_versions(),
            checkpoint_seconds=resources.checkpoint_seconds,
            rungs=tuple(arm.rungs) if run.stage == "trial" else (),
            gpu_share=resources.gpus_per_trial,
            packs_all_families=self._study.plan.packs_all_families,
            small_steps=self._small_steps,
            import_path=tuple(str(Path(each).resolve()) for each in sys.path) if arm.code else (),
        )

    def score_test(self, run: Run, outputs: NDArray) -> None:
        dataset = self._datasets[run.task]
        test, target = dataset.splits["test"], dataset.target
        if type(run) is Run:  # a seed, and not a finalist or a run of an analysis
            kind, arrays = kind_of(target), {}
            predictions = kind.predictions(outputs)
            save_predictions(self._study, run, test.rows, test.labels, predictions)
            if target.kind == "classification":
                arrays["confidence"] = confidence = confidences(outputs)
                run.calibration_error = calibration_error(confidence, predictions == test.labels)
            if kind.needs_probabilities:
                arrays["logs"] = kind.scorable(outputs)
            if target.kind != "regression":
                self._study.save_probabilities(run, arrays)
        run.test_metrics = measure_outputs(target, test.labels, outputs)
        run.test_score = overall(run.test_metrics)

    def resample_test(self, run: Run, outputs: NDArray) -> tuple[float, ...]:
        dataset = self._datasets[run.task]
        test, target = dataset.splits["test"], dataset.target
        given = kind_of(target).scorable(outputs)
        return as_stored(resampled_scores(target, test.labels, [given], test.groups)[0])
