"""The memory that one run needs. It sets how many run at once, and `--dry-run` prints it."""

from dataclasses import dataclass

from transformers import PreTrainedModel

from infotune.gpu import CONTEXT_BYTES

_IDLE_WORKER_BYTES = 0.5e9  # once it has imported Ray, PyTorch and transformers
_CUDA_HOST_BYTES = 1.5e9  # for its libraries and pinned memory
_STEP_BYTES_PER_ACTIVATION_BYTE = 1.5  # for short-lived gradients, and for gaps in the heap
# The pretrained weights, and a checkpoint's copy of the trained and best ones and the two moments.
# Restoring a checkpoint holds it twice for a moment.
_WEIGHT_COPIES_ON_HOST = 7
_WEIGHT_COPIES_IN_TRAINING = 5  # trained and best weights, gradients, and the two moments
_MORE_WEIGHT_COPIES_ON_GPU = 3  # joined gradients, a second pass's, and both in bfloat16


@dataclass(frozen=True)
class RunMemory:
    host_bytes: float
    gpu_bytes: float


def weight_bytes(model: PreTrainedModel) -> int:
    return int(4 * model.num_parameters())


def run_memory(model: PreTrainedModel, activation_bytes: float, on_gpu: bool) -> RunMemory:
    """Estimate a run's peak from what its largest batch keeps for the backward pass."""
    weights = weight_bytes(model)
    host = _IDLE_WORKER_BYTES + _WEIGHT_COPIES_ON_HOST * weights
    step = _STEP_BYTES_PER_ACTIVATION_BYTE * activation_bytes + _WEIGHT_COPIES_IN_TRAINING * weights
    if not on_gpu:
        return RunMemory(host + step, 0.0)
    gpu_bytes = CONTEXT_BYTES + step + _MORE_WEIGHT_COPIES_ON_GPU * weights
    return RunMemory(host + _CUDA_HOST_BYTES, gpu_bytes)


def likely_activation_bytes(model: PreTrainedModel, tokens: float, padded_tokens: float) -> float:
    """Estimate a batch's activations without taking a step, for the most costly objective."""
    # In each layer, each of two views keeps about 20 float32 vectors for each token. A GPU's
    # attention also keeps four in bfloat16 for each padded token.
    vector_bytes = 2 * (20 * 4 * tokens + 4 * 2 * padded_tokens)
    return float(vector_bytes * model.config.num_hidden_layers * model.config.hidden_size)
