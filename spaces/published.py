"""The best settings that the papers report."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from infotune.config import Point

PAPERS_BACKBONES = {
    "FacebookAI/roberta-base": "roberta",
    "roberta-base": "roberta",
    "google-bert/bert-base-uncased": "bert",
    "bert-base-uncased": "bert",
}
_ABLATION_OF = {"ifm": "cifm", "pc": "spc"}


@dataclass(frozen=True)
class Published:
    settings: Point
    borrowed_from: str  # empty if they were published for this very objective and backbone


@cache
def _table() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name("published.yaml").read_text("utf-8")))


def published_settings(task: str, objective: str, model: str) -> Published | None:
    source = _ABLATION_OF.get(objective, objective)
    own_backbone = PAPERS_BACKBONES.get(model)
    for backbone in (own_backbone, "roberta"):
        if settings := _table().get(source, {}).get(backbone, {}).get(task):
            exact = (source, backbone) == (objective, own_backbone)
            return Published(dict(settings), "" if exact else f"{source} with {backbone}-base")
    return None
