"""One class for each kind of task."""

from infotune.config import Kind, Target
from infotune.scoring.kinds.base import TaskKind
from infotune.scoring.kinds.classification import Classification
from infotune.scoring.kinds.multilabel import Multilabel
from infotune.scoring.kinds.regression import Regression

KINDS: dict[Kind, type[TaskKind]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": Multilabel,
}


def kind_of(target: Target) -> TaskKind:
    return KINDS[target.kind](target)
