"""A baseline that can be a member of the ensemble."""

from typing import NamedTuple

from numpy.typing import NDArray

from infotune.study.runs import Baseline

# The names of such members.
FROZEN = "frozen"
TFIDF = {"tokens": "tfidf", "characters": "tfidf-characters"}
MEMBERS = {"frozen": (FROZEN,), "tfidf": tuple(TFIDF.values())}  # by baseline


class Fitted(NamedTuple):
    name: str
    baseline: Baseline
    weights: dict[str, NDArray]
    outputs: dict[str, NDArray]  # for validation and test, before any decision rule
