"""Give an analysis's runs to workers, and turn their results into measurements."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from infotune.analyses.variants import Inspection, Retraining, Rows
from infotune.search.algorithms.decision import Decision
from infotune.search.engine.dispatcher import Callback, Dispatcher
from infotune.search.engine.eta import seconds_left_of
from infotune.search.engine.executor import Executor
from infotune.search.engine.jobs import Jobs
from infotune.search.plan.analysis import PlannedRun
from infotune.search.plan.prepare import Prepared
from infotune.study.analysis_runs import AnalysisRun, Measurement
from infotune.study.folder import Study, weights_name
from infotune.trainables.data import Examples
from infotune.trainables.worker.job import EpochResult, Files, InspectionSpec, Job, Shared


class AnalysisDispatcher(Dispatcher[AnalysisRun]):
    """Starts the longest runs first, so that no worker is left busy alone at the end."""

    def __init__(
        self,
        study: Study,
        prepared: Prepared,
        planned: Sequence[PlannedRun],
        callback: Callback,
        files: Files,
        executor: Executor,
    ) -> None:
        super().__init__(study, callback, prepared.plan.resources)
        self._jobs = Jobs(prepared, study, files, executor)
        self._planned = {each.run.key: each for each in planned}
        analysis_runs = sorted((p.run for p in planned), key=lambda p: -seconds_left_of(study, [p]))
        self._waiting = deque(analysis_runs)
        self._rows: dict[tuple[str, str, int], Shared] = {}
        for each in planned:
            if isinstance(each.variant, Inspection) and each.rows_key not in self._rows:
                dataset, tokens = each.variant.dataset, prepared.inspected[each.rows_key]
                splits = {
                    n: Examples(tokens[n], split.labels) for n, split in dataset.splits.items()
                }
                self._rows[each.rows_key] = executor.share(
                    Rows(dataset.target, splits, dataset.splits["test"].groups)
                )

    @property
    def finished(self) -> bool:
        return not self._running and not self._waiting

    def _next(self) -> AnalysisRun | None:
        return self._waiting.popleft() if self._waiting else None

    def _job(self, run: AnalysisRun, save_memory: bool) -> Job:
        planned = self._planned[run.key]
        job, variant = self._jobs.job(planned.arm, run, save_memory), planned.variant
        if isinstance(variant, Inspection):
            weights, rows = weights_name(planned.seed), self._rows[planned.rows_key]
            return replace(
                job, test_spec=None, inspection=InspectionSpec(weights, rows, variant.measure)
            )
        test_spec = (
            replace(job.test_spec, weights=None) if job.test_spec and variant.tested else None
        )
        return replace(job, test_spec=test_spec, alter=variant.alter)

    def _decide(self, run: AnalysisRun, result: EpochResult) -> Decision:
        return Decision.COMPLETE if result.finished else Decision.CONTINUE

    def _observe(self, run: AnalysisRun, result: EpochResult) -> None:
        variant = self._planned[run.key].variant
        if result.readings is not None:
            run.readings = result.readings
        resampled: tuple[float, ...] = ()
        if result.test_outputs is not None:
            self._jobs.score_test(run, result.test_outputs)
            resampled = self._jobs.resample_test(run, result.test_outputs)
        if result.finished and isinstance(variant, Retraining):
            score = run.test_score if variant.tested else run.validation_score
            assert score is not None, "a finished run has its epochs, and its test outputs"
            measurement = Measurement(
                series=variant.series, level=variant.level, value=score, resampled=resampled
            )
            run.readings = [measurement]

    def _requeue(self, run: AnalysisRun) -> None:
        self._waiting.appendleft(run)
