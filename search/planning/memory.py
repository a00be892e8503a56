"""The memory that one run needs. It sets how many run at once, and `--dry-run` prints it."""

from dataclasses import dataclass

from transformers import PreTrainedModel

_IDLE_WORKER_BYTES = 0.5e9  # once it has imported Ray, PyTorch and transformers
_STEP_BYTES_PER_ACTIVATION_BYTE = 1.5  # for short-lived gradients, and for gaps in the heap
# Pretrained, trained and best weights, gradients, Adamax's two moments, and twice the three of
# those that a checkpoint packs.
_WEIGHT_COPIES = 12
_WEIGHT_COPIES_ON_GPU = 4


@dataclass(frozen=True)
class RunMemory:
    host_bytes: float
    gpu_bytes: float


def weight_bytes(model: PreTrainedModel) -> int:
    return int(4 * model.num_parameters())


def run_memory(model: PreTrainedModel, activation_bytes: float, on_gpu: bool) -> RunMemory:
    """Estimate a run's peak from what its largest batch keeps for the backward pass."""
    step = _STEP_BYTES_PER_ACTIVATION_BYTE * activation_bytes
    total = _IDLE_WORKER_BYTES + _WEIGHT_COPIES * weight_bytes(model) + step
    gpu_bytes = _WEIGHT_COPIES_ON_GPU * weight_bytes(model) + step if on_gpu else 0.0
    return RunMemory(total - gpu_bytes, gpu_bytes)


def likely_activation_bytes(model: PreTrainedModel, tokens_per_batch: float) -> float:
    """Estimate the activations without taking a step, for the most costly objective."""
    # Each of two views keeps about 20 float32 vectors for each token in each layer.
    vectors = 2 * 20 * tokens_per_batch * model.config.num_hidden_layers
    return float(4 * vectors * model.config.hidden_size)
