"""The time left, as the progress lines and `infotune status` give it."""

import math
import time
from collections.abc import Iterable

from infotune.search.schedule.forecast import Forecast
from infotune.search.schedule.policy import work_to_come
from infotune.study.analysis_runs import AnalysisRun
from infotune.study.folder import Study


def seconds_left(study: Study) -> float | None:
    """Count only the runs that the time limit leaves room for. None until a pace is known."""
    runs, ends_by = list(study.runs.values()), study.manifest.ends_by
    if not (forecast := Forecast(study.plan, runs)).has_a_pace:
        return None
    most = max(0.0, ends_by - time.time()) if ends_by else math.inf
    work = work_to_come(study.plan, runs, most)
    ending = 2 / 3 * forecast.ending()  # the rest of that is a margin
    return min(most, forecast.runs(work.trials, work.seeds) + ending)


def seconds_left_of(study: Study, analysis_runs: Iterable[AnalysisRun]) -> float:
    """Estimate the device time left for an analysis, if each run goes as its seed did."""
    total = 0.0
    for run in analysis_runs:
        if not run.ended:
            seed = study.runs[run.seed_key]
            share_left = max(0, 1 - len(run.epochs) / len(seed.epochs))
            total += run.share_of_rows * seed.seconds * share_left
    return total
