"""Information flow maximisation (IFM), and its conditional form CIFM (Hu et al., ACL 2024)."""

from typing import ClassVar

from pydantic import Field

from infotune.config import Settings
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.adversarial import PerturbationSettings, Perturbed
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import info_nce


class IfmSettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of InfoNCE
    tau: float = Field(default=0.1, gt=0)  # τ, its temperature


class CifmSettings(PerturbationSettings, IfmSettings):
    pass


class Ifm(Objective):
    """Task loss + β·InfoNCE between two dropout views of the batch."""

    settings_type: ClassVar[type[Settings]] = IfmSettings
    settings: IfmSettings
    passes: ClassVar[int] = 2

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        z, other_view = encoder(batch.tokens, views=2).chunk(2)
        return {
            "task": self.task_loss(self.head(z), batch.labels),
            "infonce": info_nce(z, other_view, self.settings.tau),
        }

    def weights(self) -> dict[str, float]:
        return {"infonce": self.settings.beta}


class Cifm(Perturbed, Ifm):
    """IFM, and again with the word embeddings and the first layer moved to raise that loss."""

    settings_type = CifmSettings
    settings: CifmSettings
    passes = 4
