"""A text classifier that infotune trained, and that no stock class of transformers computes.

It needs only PyTorch and transformers. It splits and cuts long rows itself, as in training.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class InfotuneConfig(PretrainedConfig):  # as transformers 4 spells it too
    # No stock class has this type, so nothing loads these weights without this file.
    model_type = "infotune"


class InfotuneClassifier(PreTrainedModel):
    config_class = InfotuneConfig
    base_model_prefix = "encoder"
    _supports_sdpa = True
    # From the head's tensors and the pooled state to the logits. An export's copy sets it below.
    head: Callable[..., tuple[Tensor]]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.encoder = AutoModel.from_config(AutoConfig.for_model(**config.encoder_settings))
        self.head_tensors = nn.ParameterDict()
        for name, shape, kind, is_trained in config.head_tensors:
            values = torch.zeros(shape, dtype=getattr(torch, kind) if kind else None)
            self.head_tensors[name] = nn.Parameter(values, is_trained)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> SequenceClassifierOutput:
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        windows = Windows(self.config, input_ids, real, token_type_ids)
        states = self.encoder(**windows.inputs).last_hidden_state
        pooled = windows.by_row(windows.pool(states, self.config.pooling))
        [logits] = self.head(*self.head_tensors.values(), pooled)
        loss: Any = None if labels is None else self._loss(logits.float(), labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.config.problem_type == "regression":
            return functional.mse_loss(logits, labels.to(logits.dtype).view_as(logits))
        # On the calibrated logits, so that further training does not undo the decision rule.
        logits = logits + logits.new_tensor(self.config.calibration_offsets)
        if self.config.problem_type == "multi_label_classification":
            return functional.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
        return functional.cross_entropy(logits, labels)


class Windows:
    """Padded rows, cut and shared out over windows. `inputs` are the encoder's."""

    def __init__(self, config: Any, ids: Tensor, real: Tensor, types: Tensor | None) -> None:
        self.config = config
        given = {"input_ids": ids, "token_type_ids": types, "real": real}
        rows = {name: each for name, each in given.items() if each is not None}
        rows = self._without_markers(rows) if config.marker_ids else rows
        places, real = self._windows(
            *self._kept(rows["input_ids"], rows.pop("real"), rows.get("marked"))
        )
        self.inputs = {
            name: each.gather(1, places.flatten(1)).view_as(places).flatten(0, 1)
            for name, each in rows.items()
        }
        self.used, real = real[..., :1], real.flatten(0, 1)
        # A window that a row lacks counts for nothing.
        self.real = self.pooled = self.inputs["attention_mask"] = real.maximum(1 - real[:, :1])
        if (marked := self.inputs.pop("marked", None)) is not None:
            self.pooled = self.real * marked.maximum(1 - (marked * real).amax(dim=1, keepdim=True))

    def pool(self, states: Tensor, pooling: str) -> Tensor:
        """Reduce each window's states to one: of its marked tokens, or else of all."""
        weights = self.pooled
        if pooling == "first" and not self.config.marker_ids:
            return states[:, 0]
        if pooling == "first":
            weights = weights * (weights.cumsum(dim=1) == 1)
        shares = weights / weights.sum(dim=1, keepdim=True)
        return (states * shares[..., None]).sum(dim=1).to(states.dtype)

    def by_row(self, pooled: Tensor) -> Tensor:
        by_window, used = pooled.view(self.used.shape[0], -1, pooled.shape[1]), self.used
        return (by_window * used / used.sum(dim=1, keepdim=True)).sum(dim=1).to(pooled.dtype)

    def _without_markers(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        """Move the markers into the padding, and note which tokens lay between them."""
        ids, (opening, closing) = rows["input_ids"], self.config.marker_ids
        place = torch.arange(ids.shape[1], device=ids.device)[None]
        is_marker = ((ids == opening) | (ids == closing)) & (place >= self.config.special_tokens[0])
        marks = is_marker.long() * rows["real"]
        rows = rows | {"real": rows["real"] - marks, "marked": marks.cumsum(dim=1) % 2}
        order = (place + marks * ids.shape[1]).argsort(dim=1)
        return {name: each.gather(1, order) for name, each in rows.items()}

    def _kept(self, ids: Tensor, real: Tensor, marked: Tensor | None) -> tuple[Tensor, Tensor]:
        """Put first the places of the tokens that each row keeps, and count them."""
        config, width = self.config, ids.shape[1]
        before, between, after = config.special_tokens
        place = torch.arange(width, device=ids.device)[None]
        end = real.sum(dim=1, keepdim=True) - after
        first_end = end
        if config.separator_id is not None:
            ends = (ids == config.separator_id) & (place >= before)
            first_end = torch.where(ends, place, end).amin(dim=1, keepdim=True).minimum(end)
        gap = between * (first_end < end)
        first, second = first_end - before, end - first_end - gap
        room = config.windows * (config.max_tokens - before - after) - gap
        # Of a pair, the longer text loses first.
        of_first = first.minimum((room - second).maximum((room + (first > second)) // 2))
        of_second = second.minimum(room - of_first)
        kept = real.bool()
        for start, size, count in ((before, first, of_first), (first_end + gap, second, of_second)):
            skipped, head = 0 * count, count // 4 if config.keep_tail else count
            if marked is not None:  # a text keeps the stretch around its first marked token
                is_own = marked.bool() & (place >= start) & (place < start + size)
                at = torch.where(is_own, place - start, size).amin(dim=1, keepdim=True)
                skipped = (at - count // 2).clamp(min=0).minimum(size - count) * (at < size)
                head = torch.where(at < size, count, head)
            kept = kept & ((place < start) | (place >= start + skipped))
            kept = kept & (
                (place < start + skipped + head) | (place >= start + size - count + head)
            )
        places = torch.where(kept, place, place + width).argsort(dim=1)
        return places, kept.sum(dim=1)

    def _windows(self, places: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Share each row out evenly. Returns places and a mask, (rows, windows, tokens)."""
        config, width = self.config, places.shape[1]
        before, _, after = config.special_tokens
        room, body = config.max_tokens - before - after, (lengths - before - after)[:, None, None]
        most = torch.sym_min(config.windows, (width + room - 1) // room)
        window = torch.arange(most, device=places.device)[None, :, None]
        slot = torch.arange(torch.sym_min(width, config.max_tokens), device=places.device)
        count = ((body + room - 1) // room).clamp(min=1)
        start = window * body // count
        size = (window + 1) * body // count - start
        shift = torch.where(slot < before + size, start, body - size) * (slot >= before)
        real = (slot < before + size + after) & (window < count)
        chosen = ((slot + shift) * real).flatten(1)
        return places.gather(1, chosen).view_as(real), real.long()
