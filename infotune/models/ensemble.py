"""Compute a model's outputs: one pass of the backbone, then the members, then their sum."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from infotune.data.dataset import Split
from infotune.models.description import DISTANCE, Description
from infotune.models.members import Top, frozen_linear, frozen_mean, network
from infotune.models.tfidf import TfIdf, rows_in, separator_in
from infotune.trainables.data import Tokens, tokens_and_cut
from infotune.trainables.encoders import encoder_for
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.distance import Distance
from infotune.trainables.training.inference import batches_for


class Scores(NamedTuple):
    outputs: NDArray  # (rows, classes or targets)
    unfamiliar: NDArray | None  # (rows,), if the model can tell
    rows_cut: int


class Ensemble:
    """Computing changes nothing in it. It has no `backbone` if nothing in it reads one."""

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
        self.distance: Top | None = None
        of_distance = under(DISTANCE, tensors)
        tensors = {name: each for name, each in tensors.items() if not name.startswith(DISTANCE)}
        for name, member in about.used_members.items():
            own = under(member.prefix, tensors)
            if member.kind == "tfidf":
                units: Any = member.settings["units"]
                separator = separator_in(units, tokenizer, len(about.columns) == 2)
                self.tfidfs[name] = TfIdf(units, separator, own)
                continue
            assert backbone is not None, "the other members read it"
            is_network = member.kind == "network"
            self.tops[name] = (
                network(about, member, backbone, own)
                if is_network
                else frozen_linear(member, backbone, own)
            )
        if (familiarity := about.familiarity) and backbone is not None:
            own_z = self.tops.get(familiarity.member)
            encoder = own_z.encoder if own_z else frozen_mean(backbone, familiarity.layers)
            self.distance = Top(encoder, Distance(of_distance))
        self.readers = [*self.tops.values(), *filter(None, [self.distance])]
        for top in self.readers:
            top.encoder.to(device)
            top.head.to(device)
            if top.encoder.pooling == "mean":
                self.trunk.pooling = "mean"

    def outputs(self, rows: Split) -> Scores:
        """The outputs are those before the decision rule."""
        about, rows_cut, whole = self._about, 0, None
        total = np.zeros((len(rows), len(about.target.names)), np.float32)
        distances = np.zeros(len(rows), np.float32)
        if self.readers and rows:
            tokens, cut = tokens_and_cut(self._tokenizer, rows, self._settings.reading)
            is_whole = not (cut.rows or tokens.window or about.markers)
            rows_cut, whole = cut.rows, tokens if is_whole else None
            for part in batches_for(self.trunk, tokens, self._settings.batch_size):
                total[part], distances[part] = self._of_readers(tokens.take(part))
        for name, tfidf in self.tfidfs.items() if rows else ():
            units = rows_in(tfidf.units, rows, self._tokenizer, whole)
            total += about.coefficients[name] * tfidf.outputs(units)
        unfamiliar = distances > about.familiarity.threshold if about.familiarity else None
        return Scores(total, unfamiliar, rows_cut)

    @torch.no_grad()
    def _of_readers(self, tokens: Tokens) -> tuple[Tensor | int, Tensor | int]:
        """Give the members' part of the outputs, and the distances."""
        encoders = [*dict.fromkeys(top.encoder for top in self.readers)]
        z = dict(zip(encoders, self.trunk.with_tops(tokens, encoders), strict=True))
        coefficients, distance = self._about.coefficients, self.distance
        terms = [coefficients[name] * top.head(z[top.encoder]) for name, top in self.tops.items()]
        return (
            torch.stack(terms).sum(dim=0).cpu() if terms else 0,
            distance.head(z[distance.encoder]).cpu() if distance else 0,
        )
