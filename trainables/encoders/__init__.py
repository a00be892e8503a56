"""Two encoders with one interface: padding-free where it applies, else the stock model."""

from transformers import PreTrainedModel

from infotune.trainables.encoders.base import Encoder
from infotune.trainables.encoders.packed import PackedEncoder
from infotune.trainables.encoders.stock import StockEncoder

__all__ = ["Encoder", "PackedEncoder", "StockEncoder", "encoder_for"]


def encoder_for(model: PreTrainedModel) -> Encoder:
    return PackedEncoder(model) if PackedEncoder.supports(model) else StockEncoder(model)
