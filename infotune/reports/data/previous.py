"""Compare the model to use with that of `--previous`, on the same test rows."""

from typing import Literal

import numpy as np

from infotune.config import Frozen
from infotune.reports.data.groups import ComparisonGroup
from infotune.scoring.metrics import measure, overall, resampled_scores


class AgainstPrevious(Frozen):
    task: str
    study: str  # the previous one's folder's name
    rows: int  # that neither model had learnt when it answered them
    previous_score: float
    score: float
    interval: tuple[float, float]  # 95%, of the score less the previous one
    verdict: Literal["better", "worse", "inconclusive"]


def against_previous(group: ComparisonGroup) -> AgainstPrevious | None:
    if not (group.shipped and (previous := group.shipped.study.plan.previous)):
        return None
    tested = group.shipped.tested
    # A time limit may have left some folds without a score.
    _, rows, places = np.intersect1d(tested.rows, previous.rows, return_indices=True)
    if len(old := np.array(previous.given)[places]) < 2:
        return None
    target = tested.target.model_copy(update={"names": (*tested.target.names, *previous.gone)})
    new = tested.scorable[rows]
    if previous.gone and new.ndim == 2:
        new = np.insert(new, [len(tested.target.names)] * len(previous.gone), new.min() - 1, axis=1)
    labels, groups = tested.labels[rows], tested.split.take(rows).groups if tested.split else None
    scores = [overall(measure(target, labels, each)) for each in (old, new)]
    before, after = resampled_scores(target, labels, [old, new], groups)
    low, high = np.quantile(after - before, [0.025, 0.975])
    is_better = (low > 0) != target.lower_is_better
    return AgainstPrevious(
        task=group.task,
        study=previous.study,
        rows=len(rows),
        previous_score=scores[0],
        score=scores[1],
        interval=(low, high),
        verdict="inconclusive" if low <= 0 <= high else "better" if is_better else "worse",
    )
