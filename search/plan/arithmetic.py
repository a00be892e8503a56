"""Work out what a step costs on a GPU that is not at hand, from its data sheet."""

import math
from collections.abc import Iterator, Sequence

from transformers import PreTrainedModel

from infotune.cards import Card
from infotune.config import Point
from infotune.search.plan.prepared import Prepared, View
from infotune.study.plan import Arm
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import PackedEncoder
from infotune.trainables.layers import depth_of
from infotune.trainables.objectives.adversarial import Perturbed
from infotune.trainables.objectives.custom import type_of
from infotune.trainables.training.timing import EpochCost

# These are fitted to steps on an H100, as `benchmarks/gpu.py` times them.
_SHARE_OF_PEAK = 0.6  # of the data sheet's arithmetic that the products reach
_BYTES_PER_NUMBER = 300  # that the rest of a layer reads and writes, for each number of a state
_BYTES_TO_UPDATE = 80  # that clipping and the optimiser read and write for each parameter
_HOST_SECONDS = 2.3e-3  # to launch one layer's forward and backward pass, however few the tokens
_LAYERS_BESIDES = 2  # that the embeddings, the head and the optimiser take the host as long as
_FLOAT32_OVER_BFLOAT16 = 4  # in time
_SECONDS_FOR_METRICS = 0.1


class Arithmetic:
    def __init__(self, card: Card) -> None:
        self._card = card
        self.method = f"worked out from the data sheet of the {card.name}, and not timed"

    def layer_seconds(self, model: PreTrainedModel, tokens: Tokens) -> float:
        weights = model.num_parameters(exclude_embeddings=True) / depth_of(model)
        width, card = model.config.hidden_size, self._card
        products = 2 * (weights + 2 * tokens.windows()[0].lengths.max() * width)
        moving = _BYTES_PER_NUMBER * width / card.bandwidth
        return float(products / (_SHARE_OF_PEAK * card.flops) + moving)

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        return (self._epoch(prepared, *each) for each in points)

    def _epoch(self, prepared: Prepared, arm: Arm, point: Point) -> EpochCost:
        model, tokens = prepared.backbone.model, prepared.tokens[View.of(arm.task, point)]
        objective = type_of(arm.objective, arm.code, prepared.datasets[arm.task].target.kind)
        settings, depth = objective.settings_type.parse(point, arm.objective), depth_of(model)
        trained = settings.kept_layers(depth) - settings.frozen_layers(depth)
        uncached = 0 if PackedEncoder.supports(model) else settings.frozen_layers(depth)
        again = float(point["rate"]) if issubclass(objective, Perturbed) else 0
        views = objective.passes / (2 if issubclass(objective, Perturbed) else 1)

        def on_gpu(split: Tokens, layers: float) -> float:
            return len(split.ids) * layers * self.layer_seconds(model, split)

        # A backward pass counts as two more layers.
        train, layers = tokens["train"], 3 * trained + uncached
        steps = math.ceil(len(train) / settings.batch_size)
        update = prepared.weights().trained / 4 * _BYTES_TO_UPDATE / self._card.bandwidth
        busy = (1 + again) * views * on_gpu(train, layers) + steps * update
        host = (1 + again) * steps * (layers / 3 + _LAYERS_BESIDES) * _HOST_SECONDS
        scoring = _FLOAT32_OVER_BFLOAT16 * on_gpu(tokens["validation"], trained + uncached)
        seconds = max(busy, host) + scoring + _SECONDS_FOR_METRICS
        return EpochCost(seconds, 0, busy_share=(busy + scoring) / seconds)
