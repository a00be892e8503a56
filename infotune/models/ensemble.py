"""Compute a model's outputs: one pass of the backbone, then the members, then their sum."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from infotune.data.dataset import Split
from infotune.models.description import Description
from infotune.models.members import Top, frozen_linear, network
from infotune.models.tfidf import TfIdf, rows_in, separator_in
from infotune.trainables.data import Tokens, tokens_and_cut
from infotune.trainables.encoders import encoder_for
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.inference import batches_for


class Ensemble:
    """Computing changes nothing in it. If all its members are TF-IDF, it has no `backbone`."""

    def __init__(
        self,
        about: Description,
        tokenizer: Any,
        backbone: PreTrainedModel | None,
        tensors: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        self._about, self._tokenizer, self._settings = about, tokenizer, about.shared_settings
        self.tops: dict[str, Top] = {}
        self.tfidfs: dict[str, TfIdf] = {}
        if backbone is not None:  # moved first, so that the members share one copy there
            self.trunk = encoder_for(backbone).configure(self._settings).to(device)
        for name, member in about.used_members.items():
            own = under(member.prefix, tensors)
            if member.kind == "tfidf":
                units: Any = member.settings["units"]
                separator = separator_in(units, tokenizer, len(about.columns) == 2)
                self.tfidfs[name] = TfIdf(units, separator, own)
                continue
            assert backbone is not None, "the other members read it"
            is_network = member.kind == "network"
            self.tops[name] = top = (
                network(about, member, backbone, own)
                if is_network
                else frozen_linear(member, backbone, own)
            )
            top.encoder.to(device)
            top.head.to(device)
            if top.encoder.pooling == "mean":
                self.trunk.pooling = "mean"

    def outputs(self, rows: Split) -> tuple[NDArray, int]:
        """Give the outputs before the decision rule, and count the rows that the backbone cuts."""
        about, rows_cut, whole = self._about, 0, None
        total = np.zeros((len(rows), len(about.target.names)), np.float32)
        if self.tops:
            tokens, cut = tokens_and_cut(self._tokenizer, rows, self._settings.reading)
            rows_cut, whole = (
                cut.rows,
                None if cut.rows or tokens.window or about.markers else tokens,
            )
            total += self._of_tops(tokens)
        for name, tfidf in self.tfidfs.items():
            units = rows_in(tfidf.units, rows, self._tokenizer, whole)
            total += about.coefficients[name] * tfidf.outputs(units)
        return total, rows_cut

    @torch.no_grad()
    def _of_tops(self, tokens: Tokens) -> NDArray:
        parts, batches = batches_for(self.trunk, tokens, self._settings.batch_size), []
        encoders = [top.encoder for top in self.tops.values()]
        for part in parts:
            found = zip(self.tops, self.trunk.with_tops(tokens.take(part), encoders), strict=True)
            terms = [self._about.coefficients[name] * self.tops[name].head(z) for name, z in found]
            batches.append(torch.stack(terms).sum(dim=0))
        outputs: NDArray = torch.cat(batches).cpu().numpy()
        return outputs[np.argsort(np.concatenate(parts))]
