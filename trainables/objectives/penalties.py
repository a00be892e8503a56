"""Cross-entropy with a second term: a confidence penalty, or a supervised contrastive loss."""

from pydantic import Field

from infotune.config import Settings
from infotune.trainables.data import Batch
from infotune.trainables.encoders import Encoder
from infotune.trainables.objectives.base import Objective, Terms
from infotune.trainables.objectives.losses import mean_entropy, supervised_contrast


class PenaltySettings(Settings):
    beta: float = Field(default=0.1, ge=0)  # β, the weight of the entropy


class ContrastSettings(Settings):
    lam: float = Field(default=0.1, ge=0, lt=1)  # λ, the contrastive term's share of the loss
    tau: float = Field(default=0.1, gt=0)  # τ, its temperature


class ConfidencePenalty(Objective):
    """Cross-entropy − β·(mean entropy of the predictions) (Pereyra et al., 2017)."""

    settings_type = PenaltySettings
    settings: PenaltySettings
    needs_classes = "it raises the entropy of class probabilities"

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        logits = self.head(encoder(batch.tokens))
        return {"task": self.task_loss(logits, batch.labels), "entropy": mean_entropy(logits)}

    def weights(self) -> dict[str, float]:
        return {"entropy": -self.settings.beta}


class SupervisedContrast(Objective):
    """(1−λ)·cross-entropy + λ·supervised contrastive loss (Gunel et al., 2021)."""

    settings_type = ContrastSettings
    settings: ContrastSettings
    needs_classes = "it draws rows of one class together"

    def terms(self, encoder: Encoder, batch: Batch) -> Terms:
        z = encoder(batch.tokens)
        return {
            "task": self.task_loss(self.head(z), batch.labels),
            "contrast": supervised_contrast(z, batch.labels, self.settings.tau),
        }

    def weights(self) -> dict[str, float]:
        return {"task": 1 - self.settings.lam, "contrast": self.settings.lam}
