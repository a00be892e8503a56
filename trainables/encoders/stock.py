"""Any Hugging Face encoder, through its own forward pass."""

import numpy as np
import torch
from torch import Tensor

from infotune.trainables.data import Tokens
from infotune.trainables.encoders.base import Encoder, padded_places


class StockEncoder(Encoder):
    def lay_out(self, tokens: Tokens, groups: list[slice]) -> list[dict[str, Tensor]]:
        padding = getattr(self.model.config, "pad_token_id", None) or 0
        has_segments = tokens.segments.any()
        layout = []
        for group in groups:
            places, real = padded_places(tokens, group)
            inputs = {
                "input_ids": self.indices(np.where(real, tokens.ids[places], padding)),
                "attention_mask": self.indices(real),
            }
            if has_segments:
                inputs["token_type_ids"] = self.indices(tokens.segments[places] * real)
            layout.append(inputs)
        return layout

    def encode(self, layout: list[dict[str, Tensor]]) -> Tensor:
        return torch.cat(
            [
                pool(self.model(**inputs).last_hidden_state, inputs["attention_mask"], self.pooling)
                for inputs in layout
            ]
        )

    def token_states(self, tokens: Tokens) -> Tensor:
        """Each token's last hidden state in float32, (rows, longest, width), padded at the end."""
        [inputs] = self.lay_out(tokens, [slice(0, len(tokens))])
        with self.precision():
            states: Tensor = self.model(**inputs).last_hidden_state
        return states.float()

    def save_memory(self) -> None:
        if self.model.supports_gradient_checkpointing:
            self.model.activation_checkpointing_enable()


def pool(states: Tensor, real: Tensor, pooling: str) -> Tensor:
    """Reduce padded `states`, (rows, longest, width), to `z`. `real` is 0 on the padding."""
    if pooling == "first":
        return states[:, 0]
    return (states.float() * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)
