"""Any Hugging Face encoder, through its own forward pass."""

import numpy as np
import torch
from torch import Tensor

from infotune.trainables.data import Tokens
from infotune.trainables.encoders.base import Encoder, padded_places

Group = tuple[dict[str, Tensor], Tensor]  # the model's inputs, and which tokens are pooled


class StockEncoder(Encoder):
    def lay_out(self, tokens: Tokens, groups: list[slice]) -> list[Group]:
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
            layout.append((inputs, self.indices(tokens.pooled[places] & real)))
        return layout

    def encode(self, layout: list[Group]) -> Tensor:
        return torch.cat(
            [
                pool(self.model(**inputs).last_hidden_state, pooled, self.pooling)
                for inputs, pooled in layout
            ]
        )

    def token_states(self, tokens: Tokens) -> Tensor:
        """Each token's last hidden state in float32, (rows, longest, width), padded at the end."""
        [(inputs, _)] = self.lay_out(tokens, [slice(0, len(tokens))])
        with self.precision():
            states: Tensor = self.model(**inputs).last_hidden_state
        return states.float()

    def save_memory(self) -> None:
        if self.model.supports_gradient_checkpointing:
            self.model.activation_checkpointing_enable()


def pool(states: Tensor, pooled: Tensor, pooling: str) -> Tensor:
    """Reduce `states`, (rows, longest, width), to `z`. `pooled` is 1 where a token counts."""
    if pooling == "first":
        return states.take_along_dim(pooled.argmax(dim=1)[:, None, None], dim=1)[:, 0]
    return (states.float() * pooled[..., None]).sum(dim=1) / pooled.sum(dim=1, keepdim=True)
