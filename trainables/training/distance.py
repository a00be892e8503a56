"""How far a row lies from the training rows: Mahalanobis' distance to the nearest class.

A row is its mean state after the frozen layers, or else the network's own `z`.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from infotune.trainables.data import Tokens, TrainingData
from infotune.trainables.encoders import Encoder, PackedEncoder
from infotune.trainables.layers import view_of
from infotune.trainables.training.inference import frozen_features, outputs_of
from infotune.trainables.training.states import frozen_encoder

# Towards a sphere. Another domain differs most along the directions in which the rows vary anyway,
# so far less than this would hide it.
_SHRINKAGE = 0.85
_FEWEST_ROWS = 5  # of a class that has a centre, since a mean of fewer is nearly a row
_MOST_ROWS = 3000  # of each split


class Distance(nn.Module):
    """It holds the centres and their shared covariance, and no row."""

    TENSORS = ("whitening", "centres")
    whitening: Tensor  # (width, width)
    centres: Tensor  # (classes, width), whitened

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name in self.TENSORS:
            self.register_buffer(name, tensors[name])

    @classmethod
    def fitted(cls, features: NDArray, labels: NDArray) -> Self:
        """Numbers and several labels get one centre."""
        rows = functional.normalize(torch.tensor(features).double())
        classes = labels if labels.ndim == 1 else np.zeros(len(labels), int)
        own = [np.flatnonzero(classes == each) for each in np.unique(classes)]
        own = [each for each in own if len(each) >= _FEWEST_ROWS]
        if len(rare := np.setdiff1d(range(len(rows)), [n for each in own for n in each])):
            own.append(rare if len(rare) >= _FEWEST_ROWS else np.arange(len(rows)))
        centres = torch.stack([rows[each].mean(dim=0) for each in own])
        apart = torch.cat([rows[each] - centre for each, centre in zip(own, centres, strict=True)])
        covariance, unit = apart.T @ apart / len(apart), torch.eye(rows.shape[1]).double()
        sphere = unit * covariance.diagonal().mean().clamp(min=1e-12)
        whitening = torch.linalg.cholesky(covariance.lerp(sphere, _SHRINKAGE)).inverse()
        tensors = whitening.contiguous(), centres @ whitening.T
        return cls({name: each.float() for name, each in zip(cls.TENSORS, tensors, strict=True)})

    def forward(self, features: Tensor) -> Tensor:
        """Give each row's squared distance, (rows,)."""
        rows = functional.linear(functional.normalize(features), self.whitening)
        # From the centres' mean, so that the sums below lose no digits.
        rows, centres = (each - self.centres.mean(dim=0) for each in (rows, self.centres))
        across = functional.linear(rows, -2 * centres, centres.square().sum(dim=1))
        return rows.square().sum(dim=1) + across.amin(dim=1)


def measured_distances(encoder: Encoder, data: TrainingData, batch_size: int) -> dict[str, NDArray]:
    """Fit a distance on a run's training rows. Returns its tensors, and validation's `distances`.

    The features are the mean state after the frozen `layers`, which a model computes anyway. Where
    no states are shared, `layers` is 0, and they are the network's own `z`.
    """
    layers = encoder.frozen * isinstance(encoder, PackedEncoder)

    def features(tokens: Tokens) -> NDArray:
        if not layers:
            return outputs_of(encoder, nn.Identity(), tokens, batch_size)
        frozen = frozen_encoder(view_of(encoder.model, layers), "auto", encoder.device)
        return frozen_features(frozen, tokens)

    train, held = (
        np.random.default_rng(0).permutation(len(each.labels))[:_MOST_ROWS]
        for each in (data.train, data.validation)
    )
    distance = Distance.fitted(features(data.train.tokens.take(train)), data.train.labels[train])
    distances = distance(torch.tensor(features(data.validation.tokens.take(held))))
    found = distance.state_dict() | {"distances": distances, "layers": torch.tensor([layers])}
    return {name: each.numpy() for name, each in found.items()}
