"""The members that read the backbone: a network's trained layers, or a linear model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.models.description import Description, Member, known_settings
from infotune.trainables.encoders import Encoder, encoder_for
from infotune.trainables.layers import depth_of, view_of, with_weights
from infotune.trainables.objectives.custom import type_of
from infotune.trainables.objectives.heads import native_layer

# These begin the names of a network's trained layers, and of the layer before its head.
ENCODER, NATIVE = "encoder.", "native."


@dataclass(frozen=True)
class Top:
    """What follows the backbone's first `encoder.frozen` layers, whose memory it shares."""

    encoder: Encoder
    head: nn.Module


def network(
    about: Description, member: Member, backbone: PreTrainedModel, tensors: dict[str, Tensor]
) -> Top:
    """A network that is alone in its folder has its trained layers in the `backbone` itself."""
    objective = type_of(member.head, about.head_code, about.target.kind)
    settings = known_settings(objective.settings_type, member.settings)
    trained = {n: tensors.pop(ENCODER + n) for n in backbone.state_dict() if ENCODER + n in tensors}
    encoder = encoder_for(with_weights(backbone, settings.layers, trained)).configure(settings)
    encoder.frozen = settings.frozen_layers(depth_of(backbone))
    encoder.native = native = native_layer(backbone.config, settings)
    native.load_state_dict({name: tensors.pop(NATIVE + name) for name in native.state_dict()})
    with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to move
        head = objective(settings, encoder.width, about.target).head
    head.load_state_dict(tensors)
    return Top(encoder.eval(), head.eval())


def frozen_linear(member: Member, backbone: PreTrainedModel, tensors: dict[str, Tensor]) -> Top:
    encoder = frozen_mean(backbone, int(member.settings["layers"]))
    head = nn.Linear(encoder.width, len(tensors["bias"]), device="meta")
    head.load_state_dict(tensors, assign=True)
    return Top(encoder, head)


def frozen_mean(backbone: PreTrainedModel, layers: int) -> Encoder:
    """Make an encoder whose `z` is the mean state after so many of the backbone's layers."""
    encoder = encoder_for(view_of(backbone, layers)).configure(Settings(pooling="mean"))
    encoder.frozen = layers
    return encoder.eval()
