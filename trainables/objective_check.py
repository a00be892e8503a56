"""Try a user's objective on a few rows, so that its mistakes show before any trial starts."""

from collections.abc import Iterable

import numpy as np
import torch
from transformers import PreTrainedModel

from infotune.config import Code, Point
from infotune.errors import UsageError
from infotune.trainables.data import TrainingData
from infotune.trainables.objectives.custom import fault_in, load_class
from infotune.trainables.trainer import Trainer

_ROWS = 8


def validate_objective(
    code: Code, values: Point, model: PreTrainedModel, data: TrainingData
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
    except UsageError:
        raise
    except Exception as error:
        raise fault_in(code.file, error) from error


def _check_terms(terms: object, weighted: Iterable[str]) -> None:
    if not isinstance(terms, dict) or not terms:
        raise TypeError("`terms` must return a dict, such as {'task': loss}")
    for name, term in terms.items():
        if not isinstance(term, torch.Tensor) or term.ndim:
            raise TypeError(f"the term '{name}' must be a tensor of one number, such as a mean")
    # A misspelt name would leave its setting without any effect.
    if stray := sorted(set(weighted) - set(terms)):
        raise ValueError(f"`weights` names '{stray[0]}', which `terms` does not return")
