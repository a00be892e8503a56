"""One class for each kind of task."""

from infotune.config import Kind, Target
from infotune.tasks.kinds.base import TaskKind
from infotune.tasks.kinds.classification import Classification
from infotune.tasks.kinds.multilabel import Multilabel
from infotune.tasks.kinds.regression import Regression

KINDS: dict[Kind, type[TaskKind]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": Multilabel,
}


def kind_of(target: Target) -> TaskKind:
    return KINDS[target.kind](target)
