"""The test scores that the papers print."""

from functools import cache
from pathlib import Path
from typing import Literal

import yaml

from infotune.config import Frozen


class PublishedRow(Frozen):
    """A row of one of the papers' tables."""

    paper: Literal["cifm", "spc"]
    table: int
    method: str
    backbone: Literal["bert", "roberta"] | None
    average: float | None = None
    scores: dict[str, list[float]]  # by task, or by task/metric: the mean, and any deviation

    def on(self, task: str) -> dict[str, list[float]]:
        return {key: score for key, score in self.scores.items() if key.split("/")[0] == task}


@cache
def published_rows() -> list[PublishedRow]:
    rows = yaml.safe_load(Path(__file__).with_name("scores.yaml").read_bytes())
    return [PublishedRow.model_validate(row) for row in rows]
