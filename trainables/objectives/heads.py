"""From `z` to logits or numeric targets. Exported models store these parameters by name."""

from torch import Tensor, nn
from torch.nn import functional


class LinearHead(nn.Module):
    def __init__(self, width: int, outputs: int, dropout: float, relu: bool = True) -> None:
        super().__init__()
        self.relu = relu
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, outputs)

    def features(self, z: Tensor) -> Tensor:
        return z.relu() if self.relu else z

    def forward(self, z: Tensor) -> Tensor:
        return self.linear(self.dropout(self.features(z)))


class GaussianHead(nn.Module):
    """A Gaussian over the label space. Its mean is the prediction."""

    def __init__(self, width: int, outputs: int, dropout: float, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.dropout = nn.Dropout(dropout)
        self.mean = nn.Linear(width, outputs)
        self.log_variance = nn.Linear(width, outputs)

    def features(self, z: Tensor) -> Tensor:
        return functional.normalize(z, dim=1) if self.normalize else z

    def distribution(self, z: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(z)
        return self.mean(self.dropout(features)), self.log_variance(features)

    def forward(self, z: Tensor) -> Tensor:
        return self.distribution(z)[0]


class LatentHead(GaussianHead):
    """A Gaussian over a latent space, then a linear decoder. Prediction decodes the mean."""

    def __init__(self, width: int, latent: int, outputs: int, dropout: float) -> None:
        super().__init__(width, latent, dropout, normalize=False)
        self.decoder = nn.Linear(latent, outputs)

    def forward(self, z: Tensor) -> Tensor:
        return self.decoder(super().forward(z))


class CalibratedHead(nn.Module):
    """A trained head whose logits get an offset for each class, and are then divided."""

    offsets: Tensor

    def __init__(self, head: nn.Module, offsets: Tensor, temperature: float) -> None:
        super().__init__()
        self.head, self.temperature = head, temperature
        self.register_buffer("offsets", offsets)

    def forward(self, z: Tensor) -> Tensor:
        outputs: Tensor = (self.head(z) + self.offsets) / self.temperature
        return outputs
