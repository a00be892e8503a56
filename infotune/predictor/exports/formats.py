"""Write a model for transformers or for ONNX Runtime, and run what was written."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from infotune.config import Target
from infotune.data.dataset import Split
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.predictor.exports.closed_form import (
    Affine,
    as_it_is,
    in_closed_form,
    stock_classifier,
)
from infotune.predictor.exports.distillation import distil
from infotune.predictor.exports.quantization import quantize
from infotune.predictor.predictor import Predictor
from infotune.scoring.kinds import kind_of
from infotune.trainables.data import tokenize
from infotune.trainables.encoders.stock import pool
from infotune.trainables.objectives.heads import NativeLayer
from infotune.trainables.training.inference import by_length

ONNX_FILE = "model.onnx"
_BATCH_SIZE = 32
_MOST_ROWS_TO_DISTIL = 20_000


def write_transformers(model: Predictor, folder: Path, train: Split | None) -> bool:
    """Write a stock sequence classifier. Returns whether it is exact, and not distilled."""
    encoder = model.backbone.model
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        exact = in_closed_form(encoder, model.head, model.encoder.pooling, _last_map(model))
        stock = _distilled(model, train) if exact is None else exact
    stock.config.update(_label_config(model))
    stock.save_pretrained(folder)
    _save_tokenizer(model, folder)
    return exact is not None


def write_onnx(model: Predictor, folder: Path, int8: bool) -> None:
    tokenizer = _save_tokenizer(model, folder)
    config = copy.deepcopy(model.backbone.model.config)
    config.update(_label_config(model))
    config.save_pretrained(folder)
    texts = ["a b c d e", "a b", "a b c"]  # with padding, or the mask would be traced away
    inputs = dict(tokenizer(texts, padding=True, return_tensors="pt"))
    with _exporter_silenced():
        program = torch.onnx.export(
            _ForOnnx(model).eval(),
            kwargs=inputs,
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes={name: {0: "batch", 1: "length"} for name in inputs},
            verbose=False,
        )
        assert program is not None
        program.model.graph.metadata_props.clear()
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # tracebacks, with this machine's paths
        program.save(folder / ONNX_FILE)
        if int8:
            quantize(folder / ONNX_FILE)


def runner_for(folder: Path) -> Callable[[Split], NDArray]:
    """Load an export as its users would, and return a function from rows to its `logits`."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    forward = _onnx_forward(folder) if (folder / ONNX_FILE).is_file() else _stock_forward(folder)

    def run(split: Split) -> NDArray:
        batches = by_length(tokenize(tokenizer, split, tokenizer.model_max_length), _BATCH_SIZE)
        options = {"padding": True, "truncation": True, "return_tensors": "np"}
        parts = [forward(tokenizer(p.texts, p.pairs, **options)) for p in map(split.take, batches)]
        outputs: NDArray = np.concatenate(parts)[np.argsort(np.concatenate(batches))]
        return outputs

    return run


class _ForOnnx(nn.Module):
    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.encoder, self.head = copy.deepcopy(model.backbone.model), model.head
        self.encoder.set_attn_implementation("eager")  # fewer operations than SDPA's export has
        self.pooling, self.target = model.encoder.pooling, model.about.target

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **segments)
        outputs: Tensor = self.head(pool(states.last_hidden_state, attention_mask, self.pooling))
        if self.target.center:
            return outputs * torch.tensor(self.target.spread) + torch.tensor(self.target.center)
        return outputs


def _distilled(model: Predictor, train: Split | None) -> Any:
    about, encoder = model.about, model.backbone.model
    if train is None:
        raise UsageError(
            "transformers' classifier cannot express this model, and has to be trained on its "
            "study's rows. Name the study in place of the model, or use --format onnx."
        )
    user_log.info(
        "transformers' classifier cannot express this model, so it is trained to copy it."
    )
    train = train.take(np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS_TO_DISTIL])
    tokens = tokenize(model.backbone.tokenizer, train, model.settings.max_tokens, model.keep_tail)
    native, student = model.head.native, None
    if isinstance(native, NativeLayer):  # so that only the last layer is left to fit
        blank = Affine.of(nn.Linear(model.encoder.width, len(model.labels)))
        with torch.no_grad():
            student = as_it_is(encoder, native, blank, model.encoder.pooling)
    student = student or stock_classifier(encoder, len(model.labels))
    student.to("cuda" if torch.cuda.is_available() else "cpu")
    distil(student, tokens, model.outputs(train.texts, train.pairs), _rescaling(about.target))
    return student


def _last_map(model: Predictor) -> Affine:
    """Give all that follows the trained head: the offsets, the temperature and the units."""
    head, eye = model.head, torch.eye(len(model.labels)).double()
    calibrated = Affine(eye, head.offsets.double().expand(len(eye))).times(1 / head.temperature)
    return calibrated.then(_rescaling(model.about.target))


def _rescaling(target: Target) -> Affine:
    count = len(target.names)
    spread, center = target.spread or (1.0,) * count, target.center or (0.0,) * count
    return Affine(*(torch.tensor(np.array(each, float)) for each in (np.diag(spread), center)))


def _label_config(model: Predictor) -> dict[str, Any]:
    return {
        "id2label": dict(enumerate(model.labels)),
        "label2id": {name: index for index, name in enumerate(model.labels)},
        "problem_type": kind_of(model.about.target).problem_type,
    }


def _save_tokenizer(model: Predictor, folder: Path) -> Any:
    tokenizer = copy.deepcopy(model.backbone.tokenizer)
    tokenizer.model_max_length = model.settings.max_tokens
    tokenizer.padding_side = "right"
    tokenizer("a", truncation=True)  # so that tokenizer.json has the limit too
    for local in ("name_or_path", "is_local", "local_files_only"):
        tokenizer.init_kwargs.pop(local, None)
    tokenizer.save_pretrained(folder)
    return tokenizer


def _onnx_forward(folder: Path) -> Callable[[Mapping[str, NDArray]], NDArray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / ONNX_FILE, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(inputs))[0]


def _stock_forward(folder: Path) -> Callable[[Mapping[str, NDArray]], NDArray]:
    stock = AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    return lambda inputs: stock(**{n: torch.tensor(a) for n, a in inputs.items()}).logits.numpy()


@contextmanager
def _exporter_silenced() -> Iterator[None]:
    """Hold back the exporter's advice to its own developers. The export is checked afterwards."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
