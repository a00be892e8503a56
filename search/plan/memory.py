"""The memory that one run needs. It sets how many run at once, and `--dry-run` prints it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transformers import PreTrainedModel

from infotune.config import Settings
from infotune.gpu import CONTEXT_BYTES
from infotune.study.plan import Arm
from infotune.trainables.layers import depth_of

_IDLE_WORKER_BYTES = 0.5e9  # once it has imported Ray, PyTorch and transformers
_CUDA_HOST_BYTES = 1.5e9  # for its libraries and pinned memory
_STEP_BYTES_PER_ACTIVATION_BYTE = 1.5  # for short-lived gradients, and for gaps in the heap
_HEAD_IN_LAYERS = 0.25  # about the most that a head takes, beside one layer
# A checkpoint's copy of the trained and best weights and the two moments.
# Restoring a checkpoint holds it twice for a moment.
_WEIGHT_COPIES_ON_HOST = 6
_WEIGHT_COPIES_IN_TRAINING = 5  # trained and best weights, gradients, and the two moments
_MORE_WEIGHT_COPIES_ON_GPU = 2  # a second pass's gradients, and both in bfloat16


@dataclass(frozen=True)
class RunMemory:
    host_bytes: float
    gpu_bytes: float


class Weights(NamedTuple):
    """The bytes of a backbone, and the most bytes and layers that one of some arms' runs trains."""

    whole: int
    trained: int
    trained_layers: int


def weights_of(model: PreTrainedModel, arms: Sequence[Arm]) -> Weights:
    depth, whole = depth_of(model), int(4 * model.num_parameters())
    points = (point for arm in arms for point in arm.combinations("layers", "trained_layers"))
    every = [Settings.model_validate(point) for point in points]
    layers = max(each.kept_layers(depth) - each.frozen_layers(depth) for each in every)
    if not all(each.frozen_layers(depth) for each in every):
        return Weights(whole, whole, layers)
    of_a_layer = 4 * model.num_parameters(exclude_embeddings=True) / depth
    return Weights(whole, int(of_a_layer * (layers + _HEAD_IN_LAYERS)), layers)


def run_memory(sizes: Weights, activation_bytes: float, on_gpu: bool) -> RunMemory:
    """Estimate a run's peak from what its largest batch keeps for the backward pass."""
    weights = sizes.trained
    host = _IDLE_WORKER_BYTES + sizes.whole + _WEIGHT_COPIES_ON_HOST * weights
    step = _STEP_BYTES_PER_ACTIVATION_BYTE * activation_bytes + _WEIGHT_COPIES_IN_TRAINING * weights
    if not on_gpu:
        return RunMemory(host + step, 0.0)
    gpu_bytes = CONTEXT_BYTES + sizes.whole - weights + step + _MORE_WEIGHT_COPIES_ON_GPU * weights
    return RunMemory(host + _CUDA_HOST_BYTES, gpu_bytes)


def likely_activation_bytes(layers: int, width: int, tokens: float, padded_tokens: float) -> float:
    """Estimate a batch's activations without taking a step, for the most costly objective."""
    # In each layer, each of two views keeps about 20 float32 vectors for each token. A GPU's
    # attention also keeps four in bfloat16 for each padded token.
    vector_bytes = 2 * (20 * 4 * tokens + 4 * 2 * padded_tokens)
    return float(vector_bytes * layers * width)
