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

_SHARE_OF_PEAK = 0.35  # of the data sheet's arithmetic that a whole step reaches
_HOST_SECONDS = 1e-3  # to launch one layer's forward and backward pass, however few the tokens
_LAYERS_BESIDES = 1  # that the embeddings, the head and the optimiser take the host as long as
_BYTES_TO_UPDATE = 40  # that clipping and the optimiser read and write for each parameter
_SECONDS_FOR_METRICS = 0.1


class Arithmetic:
    def __init__(self, card: Card) -> None:
        self._card = card
        self.method = f"worked out from the data sheet of the {card.name}, and not timed"

    def layer_seconds(self, model: PreTrainedModel, tokens: Tokens) -> float:
        weights = model.num_parameters(exclude_embeddings=True) / depth_of(model)
        attention = 2 * tokens.windows()[0].lengths.max() * model.config.hidden_size
        return float(2 * (weights + attention) / (_SHARE_OF_PEAK * self._card.flops))

    def epochs(
        self, prepared: Prepared, points: Sequence[tuple[Arm, Point]]
    ) -> Iterator[EpochCost]:
        return (EpochCost(self._epoch(prepared, *each), 0) for each in points)

    def _epoch(self, prepared: Prepared, arm: Arm, point: Point) -> float:
        model, tokens = prepared.backbone.model, prepared.tokens[View.of(arm.task, point)]
        objective = type_of(arm.objective, arm.code, prepared.datasets[arm.task].target.kind)
        settings, depth = objective.settings_type.parse(point, arm.objective), depth_of(model)
        trained = settings.kept_layers(depth) - settings.frozen_layers(depth)
        uncached = 0 if PackedEncoder.supports(model) else settings.frozen_layers(depth)
        again = float(point["rate"]) if issubclass(objective, Perturbed) else 0
        views = objective.passes / (2 if issubclass(objective, Perturbed) else 1)

        def seconds(split: Tokens, layers: float, rows: float) -> float:
            """A backward pass counts as two more layers. The GPU or the host sets the pace."""
            batches = math.ceil(len(split) / settings.batch_size)
            on_gpu = rows * len(split.ids) * layers * self.layer_seconds(model, split)
            return max(on_gpu, batches * (layers / 3 + _LAYERS_BESIDES) * _HOST_SECONDS)

        steps = math.ceil(len(tokens["train"]) / settings.batch_size)
        update = prepared.weights().trained / 4 * _BYTES_TO_UPDATE / self._card.bandwidth
        training = (1 + again) * seconds(tokens["train"], 3 * trained + uncached, views)
        scoring = seconds(tokens["validation"], trained + uncached, 1)
        return training + steps * update + scoring + _SECONDS_FOR_METRICS
