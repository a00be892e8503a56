"""Try a user's objective on a few rows, so that its mistakes show before any trial starts."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

from infotune.config import Code, Point
from infotune.errors import UsageError, first_line
from infotune.heartbeat import AbandonedError, Result, call_unless_hung
from infotune.messages import user_log
from infotune.trainables.data import TrainingData
from infotune.trainables.objectives.custom import fault_in, load_class
from infotune.trainables.training.trainer import Trainer

_LEAST_SECONDS_TO_HANG, _MOST_SECONDS_TO_HANG = 15, 180
_ROWS = 8
_MAY_MIX_DEVICES = ("copy_", "index", "index_put", "index_put_", "_index_put_impl_")


def unless_hung(code: Code, steps: Callable[[], Result], time_limit: float) -> Result:
    """Take a few steps with a user's objective, and refuse it if one of them does not return."""
    seconds = min(max(time_limit, _LEAST_SECONDS_TO_HANG), _MOST_SECONDS_TO_HANG)
    try:
        return call_unless_hung(steps, seconds)
    except AbandonedError as error:
        raise UsageError(
            f"{code.file}: a step of {code.name} on a few rows did not end in {seconds:.0f} s. "
            "Fix the objective."
        ) from error


def validate_objective(
    code: Code, values: Point, model: PreTrainedModel, data: TrainingData, for_gpu: bool
) -> None:
    objective = load_class(code)
    device = torch.device("cpu")
    batch = data.train.batch(np.arange(min(_ROWS, len(data.train.tokens))), device)
    try:
        settings = objective.settings_type.model_validate(values)
        trainer = Trainer(model, data, objective, settings, 0, device)
        terms = trainer.objective.terms(trainer.encoder, batch)
        _check_terms(terms, trainer.objective.weights())
        trainer.step(batch)
        shape = trainer.outputs(batch.tokens).shape
        if shape != (wanted := (len(batch.tokens), len(data.target.names))):
            raise ValueError(f"the head gives the shape {shape}, and not {wanted}")
        if for_gpu:
            _check_devices(Trainer(model, data, objective, settings, 0, torch.device("meta")))
    except UsageError:
        raise
    except Exception as error:
        raise fault_in(code.file, error) from error


def _check_devices(trainer: Trainer) -> None:
    """Take a step on PyTorch's `meta` device, which stands in for the trials' GPU."""
    rows = np.arange(min(_ROWS, len(trainer.data.train.tokens)))
    try:
        with _OneDevice():
            trainer.objective.backward(
                trainer.encoder, trainer.data.train.batch(rows, trainer.device)
            )
    except _StrayTensorError:
        raise
    except (RuntimeError, TypeError) as error:  # a GPU has values to read, and `meta` has none
        user_log.info(
            f"{type(trainer.objective).__name__} could not be checked for tensors that stay on the "
            f"CPU ({first_line(error)})."
        )


class _StrayTensorError(Exception):
    pass


class _OneDevice(TorchDispatchMode):
    """Refuses what a GPU would. `meta` itself lets some operations mix devices."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        name = function.overloadpacket.__name__
        mixed = any(t.is_meta for t in tensors) and any(t.is_cpu and t.ndim for t in tensors)
        if mixed and name not in _MAY_MIX_DEVICES:
            raise _StrayTensorError(
                f"`{name}` gets a tensor that is on the CPU, which fails on the trials' GPU. Make "
                "it with device=encoder.device, or register it as a buffer"
            )
        return function(*args, **kwargs or {})


def _check_terms(terms: object, weighted: Iterable[str]) -> None:
    if not isinstance(terms, dict) or not terms:
        raise TypeError("`terms` must return a dict, such as {'task': loss}")
    for name, term in terms.items():
        if not isinstance(term, torch.Tensor) or term.ndim:
            raise TypeError(f"the term '{name}' must be a tensor of one number, such as a mean")
    # A misspelt name would leave its setting without any effect.
    if stray := sorted(set(weighted) - set(terms)):
        raise ValueError(f"`weights` names '{stray[0]}', which `terms` does not return")
