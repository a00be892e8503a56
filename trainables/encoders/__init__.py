"""Two encoders with one interface: padding-free where it applies, else the stock model."""

from transformers import PreTrainedModel

from infotune.trainables.encoders.base import Encoder
from infotune.trainables.encoders.packed import PackedEncoder
from infotune.trainables.encoders.stock import StockEncoder

__all__ = ["Encoder", "PackedEncoder", "StockEncoder", "encoder_for"]

_ONCE_STOCK = ("distilbert", "electra", "modernbert")


def encoder_for(model: PreTrainedModel, packs_all_families: bool = True) -> Encoder:
    """`packs_all_families` is false for an older study, so that it resumes to its own scores."""
    allowed = packs_all_families or model.config.model_type not in _ONCE_STOCK
    return (
        PackedEncoder(model) if allowed and PackedEncoder.supports(model) else StockEncoder(model)
    )
