"""Choose how much of each row the preset `practical` reads."""

from collections.abc import Iterable

import numpy as np

from infotune.config import Reading
from infotune.data.dataset import Dataset
from infotune.request.training import StudyRequest
from infotune.search.plan.recipe import given
from infotune.search.schedule.cost import MOST_TOKENS
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import tokens_and_cut

_ROWS_AT_ONCE = 500
_MOST_SPECIAL_TOKENS = 16


def is_fixed_by(request: StudyRequest) -> bool:
    return bool(given(request, "max_tokens") or given(request, "windows"))


def reading_for(
    request: StudyRequest,
    backbone: Backbone,
    datasets: Iterable[Dataset],
    most_tokens: int = MOST_TOKENS,
) -> Reading:
    """Read whole rows of up to `most_tokens`, and the start and the end of longer ones.

    If every row fits in one window, the model is a stock classifier.
    """
    limit = min(backbone.token_limit(), most_tokens)
    if is_fixed_by(request):
        limit = min(max(given(request, "max_tokens"), default=limit), backbone.token_limit())
        return Reading(limit, False, max(given(request, "windows"), default=1))
    if longer := [each for each in datasets if _has_longer_rows(backbone, each, limit)]:
        # Of a marked row, the one window around its span is all that counts.
        windows = 1 if all(each.pools_span for each in longer) else most_tokens // limit
        return Reading(limit, True, windows)
    return Reading(backbone.token_limit())


def _has_longer_rows(backbone: Backbone, dataset: Dataset, limit: int) -> bool:
    for split in dataset.splits.values():
        # A token has at least one byte, so most rows need no tokenising.
        sizes = np.array([len("".join(row).encode()) for row in split.inputs()])
        rows = np.argsort(-sizes)[: np.count_nonzero(sizes + _MOST_SPECIAL_TOKENS > limit)]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = split.take(rows[start : start + _ROWS_AT_ONCE])
            if tokens_and_cut(backbone.tokenizer, part, Reading(limit))[1].rows:
                return True
    return False
