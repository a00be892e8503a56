"""ModernBERT without padding. It has rotary positions, and most layers attend only nearby."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from infotune.trainables.encoders.dropout import dropout, rate_of
from infotune.trainables.encoders.family import Family, Layout


class _Layer(NamedTuple):
    stock: Any
    cos: Tensor  # both are (tokens, 3, 1, head size), and leave the values unturned
    sin: Tensor
    window: int | None  # how far a token sees to each side

    def every_token(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self._after_attention(self._context(hidden, layout), hidden)

    def first_tokens(self, hidden: Tensor, layout: Layout) -> Tensor:
        context = self._context(hidden, layout).index_select(0, layout.starts)
        return self._after_attention(context, hidden.index_select(0, layout.starts))

    def _context(self, hidden: Tensor, layout: Layout) -> Tensor:
        block = self.stock.attn
        size = block.head_dim
        operands = block.Wqkv(self.stock.attn_norm(hidden)).view(len(hidden), 3, -1, size)
        turned = torch.addcmul(operands * self.cos, operands.roll(size // 2, -1), self.sin)
        rate = block.attention_dropout if block.training else 0.0
        operands = turned.to(operands.dtype).flatten(1)
        return layout.attention.of_every_token(operands, rate, self.window)

    def _after_attention(self, context: Tensor, hidden: Tensor) -> Tensor:
        block, mlp = self.stock.attn, self.stock.mlp
        hidden = dropout(block.Wo(context), rate_of(block.out_drop), plus=hidden)
        inputs, gates = mlp.Wi(self.stock.mlp_norm(hidden)).chunk(2, dim=-1)
        return hidden + mlp.Wo(dropout(mlp.act(inputs) * gates, rate_of(mlp.drop)))


class ModernBert(Family):
    def embed(self, layout: Layout) -> Tensor:
        embeddings = self.model.embeddings
        normal = embeddings.norm(embeddings.tok_embeddings(layout.ids))
        return dropout(normal, rate_of(embeddings.drop))

    def layers(self, layout: Layout) -> list[_Layer]:
        config = self.model.config
        turns = {kind: self._turns(layout, kind) for kind in set(config.layer_types)}
        windows = {"sliding_attention": config.sliding_window}
        return [
            _Layer(layer, *turns[kind], windows.get(kind))
            for layer, kind in zip(self.model.layers, config.layer_types, strict=True)
        ]

    def finish(self, hidden: Tensor) -> Tensor:
        return self.model.final_norm(hidden)

    def _turns(self, layout: Layout, kind: str) -> tuple[Tensor, Tensor]:
        like = self.model.final_norm.weight  # for its type and device
        cos, sin = (part[0] for part in self.model.rotary_emb(like, layout.positions[None], kind))
        front, back = sin.chunk(2, dim=-1)
        sin = torch.cat([-front, back], dim=-1)  # a roll then does for the stock `rotate_half`
        cos = torch.stack([cos, cos, torch.ones_like(cos)], dim=1)
        return cos[:, :, None], torch.stack([sin, sin, torch.zeros_like(sin)], dim=1)[:, :, None]
