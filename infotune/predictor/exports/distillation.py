"""Train transformers' own classifier to give a model's outputs, where no closed form does."""

import copy
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn
from torch.nn import functional
from transformers import get_linear_schedule_with_warmup

from infotune.predictor.exports.closed_form import Affine, assign
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import StockEncoder
from infotune.trainables.training.inference import by_length

_BATCH_SIZE = 32
_STEPS = 400
_HELD_OUT_SHARE = 0.1
# The rate of the encoder falls with its width, as the rates that suit fine-tuning do.
_RATE_TIMES_WIDTH = 0.03


def distil(student: Any, tokens: Tokens, wanted: NDArray, last: Affine) -> None:
    """Make the student give `last(wanted)`.

    Its last layer is fitted by ridge regression. Then all weights are trained, if that helps.
    """
    order = np.random.default_rng(0).permutation(len(tokens))
    held_out, train = np.split(order, [max(1, int(_HELD_OUT_SHARE * len(order)))])

    def error() -> float:
        found, _ = _outputs_and_features(student, tokens.take(held_out))
        return float(np.mean((found - wanted[held_out]) ** 2))

    _fit_last_layer(student, tokens.take(train), wanted[train])
    fitted, fitted_error = copy.deepcopy(student.state_dict()), error()
    _train(student, tokens.take(train), wanted[train])
    if not error() < fitted_error:
        student.load_state_dict(fitted)
    layer = _last_layer(student.cpu())
    with torch.no_grad():
        assign(layer, Affine.of(layer).then(last))


def _fit_last_layer(student: Any, tokens: Tokens, wanted: NDArray) -> None:
    _, features = _outputs_and_features(student, tokens)
    ridge = RidgeCV(alphas=np.logspace(-4, 2, 7)).fit(features.astype(np.float64), wanted)
    fitted = Affine(torch.tensor(np.atleast_2d(ridge.coef_)), torch.tensor(ridge.intercept_))
    with torch.no_grad():
        assign(_last_layer(student), fitted)


def _train(student: Any, tokens: Tokens, wanted: NDArray) -> None:
    """Train with dropout off, since the aim is to copy a function."""
    rate = _RATE_TIMES_WIDTH / student.config.hidden_size
    optimizer = torch.optim.AdamW(student.parameters(), lr=rate, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, _STEPS // 10, _STEPS)
    batches = by_length(tokens, _BATCH_SIZE)
    places = chain.from_iterable(
        np.random.default_rng(n).permutation(len(batches)) for n in count()
    )
    for place in islice(places, _STEPS):
        rows = batches[place]
        found = _logits(student, tokens.take(rows))
        functional.mse_loss(found, torch.tensor(wanted[rows]).to(found)).backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def _outputs_and_features(student: Any, tokens: Tokens) -> tuple[NDArray, NDArray]:
    features: list[Tensor] = []
    batches = by_length(tokens, _BATCH_SIZE)
    with _last_layer(student).register_forward_pre_hook(lambda _, given: features.append(given[0])):
        outputs = [_logits(student, tokens.take(rows)) for rows in batches]
    order = np.argsort(np.concatenate(batches))
    return torch.cat(outputs).cpu().numpy()[order], torch.cat(features).cpu().numpy()[order]


def _logits(student: Any, tokens: Tokens) -> Tensor:
    [inputs] = StockEncoder(student).lay_out(tokens, [slice(0, len(tokens))])
    logits: Tensor = student(**inputs).logits
    return logits


def _last_layer(student: Any) -> nn.Linear:
    linears = [part for part in student.modules() if isinstance(part, nn.Linear)]
    return [layer for layer in linears if layer.out_features == student.config.num_labels][-1]
