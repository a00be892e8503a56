"""Give an analysis's runs to workers, and turn their results into measurements."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from infotune.analyses.variants import Inspection, Retraining, Rows
from infotune.search.algorithms.decision import Decision
from infotune.search.engine.dispatcher import Callback, Dispatcher
from infotune.search.engine.executor import Executor
from infotune.search.engine.jobs import Jobs
from infotune.search.plan.analysis import PlannedRun
from infotune.search.plan.prepared import Prepared, View
from infotune.search.schedule.eta import seconds_left_of
from infotune.study.analysis_runs import AnalysisRun, Measurement
from infotune.study.folder import Study
from infotune.trainables.data import Examples
from infotune.trainables.worker.job import EpochResult, Job, Shared


class AnalysisDispatcher(Dispatcher[AnalysisRun]):
    """Starts the longest runs first, so that no worker is left busy alone at the end."""

    def __init__(
        self,
        study: Study,
        prepared: Prepared,
        planned: Sequence[PlannedRun],
        callback: Callback,
        jobs: Jobs,
        executor: Executor,
    ) -> None:
        super().__init__(study, callback, prepared.plan.resources)
        self._jobs = jobs
        self._planned = {each.run.key: each for each in planned}
        analysis_runs = sorted((p.run for p in planned), key=lambda p: -seconds_left_of(study, [p]))
        self._waiting = deque(analysis_runs)
        self._rows: dict[tuple[str, View], Shared] = {}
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

    @property
    def wanted_slots(self) -> int:
        return len(self._running) + len(self._waiting)

    def _next(self) -> AnalysisRun | None:
        return self._waiting.popleft() if self._waiting else None

    def _job(self, run: AnalysisRun, save_memory: bool) -> Job:
        planned = self._planned[run.key]
        arm, variant = planned.arm, planned.variant
        if isinstance(variant, Inspection):
            rows = self._rows[planned.rows_key]
            return self._jobs.to_inspect(arm, planned.seed, rows, variant.measure)
        job = self._jobs.to_train(arm, run, save_memory)
        test = job.test if variant.tested else None
        return replace(job, test=test, weights=None, alter=variant.alter)

    def _decide(self, run: AnalysisRun, result: EpochResult) -> Decision:
        return Decision.COMPLETE if result.finished else Decision.CONTINUE

    def _observe(self, run: AnalysisRun, result: EpochResult) -> None:
        variant = self._planned[run.key].variant
        if result.readings is not None:
            run.readings = result.readings
        resampled: tuple[float, ...] = ()
        if result.outputs:
            self._jobs.score_test(run, result.outputs, result.rule)
            resampled = self._jobs.resample_test(run, result.outputs["test"], result.rule)
        if result.finished and isinstance(variant, Retraining):
            score = run.test_score if variant.tested else run.validation_score
            assert score is not None, "a finished run has its epochs, and its test outputs"
            measurement = Measurement(
                series=variant.series, level=variant.level, value=score, resampled=resampled
            )
            run.readings = [measurement]

    def _requeue(self, run: AnalysisRun) -> None:
        self._waiting.appendleft(run)
