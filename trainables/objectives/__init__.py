"""The objectives by name."""

from infotune.config import Kind
from infotune.trainables.objectives.adversarial import AdversarialTraining
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.bottleneck import Meib, Vib
from infotune.trainables.objectives.cifm import Cifm, Ifm
from infotune.trainables.objectives.mine import CifmMine, MineIb
from infotune.trainables.objectives.penalties import ConfidencePenalty, SupervisedContrast
from infotune.trainables.objectives.spc import Pc, Spc

OBJECTIVES: dict[str, type[Objective]] = {
    "ce": Objective,
    "ifm": Ifm,
    "cifm": Cifm,
    "cifm-mine": CifmMine,
    "pc": Pc,
    "spc": Spc,
    "ce-cp": ConfidencePenalty,
    "ce-at": AdversarialTraining,
    "ce-scl": SupervisedContrast,
    "vib": Vib,
    "mine-ib": MineIb,
    "meib": Meib,
}
# Numeric targets have no class distribution whose entropy SPC could raise.
_FOR_REGRESSION = {"spc": "pc"}


def objective_type(name: str, kind: Kind) -> type[Objective]:
    return OBJECTIVES[_FOR_REGRESSION.get(name, name) if kind == "regression" else name]
