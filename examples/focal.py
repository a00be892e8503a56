"""An objective of your own: infotune search --task demo --objective ce,examples/focal.py:Focal"""

from pydantic import Field
from torch.nn import functional

import infotune


class FocalSettings(infotune.Settings):
    focus: float = Field(default=2.0, ge=0)


class Focal(infotune.Objective):
    """Cross-entropy that counts a row less, the surer the model already is of its class."""

    settings_type = FocalSettings
    settings: FocalSettings
    grid = {"focus": {"low": 0.5, "high": 5}}
    needs_classes = "it weighs rows by the probability of their class"

    def terms(self, encoder: infotune.Encoder, batch: infotune.Batch) -> infotune.Terms:
        logits = self.head(encoder(batch.tokens))
        losses = functional.cross_entropy(logits, batch.labels, reduction="none")
        doubt = (1 - (-losses).exp()).clamp(min=1e-6)
        return {"task": (doubt**self.settings.focus * losses).mean()}
