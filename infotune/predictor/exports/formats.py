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
from tokenizers import Regex
from tokenizers.normalizers import Replace, Sequence, Strip
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES as CLASSIFIERS,
)
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from infotune.data.dataset import Split
from infotune.predictor.exports import modeling_infotune
from infotune.predictor.exports.classifiers import (
    classifier_config,
    is_stock,
    own_classifier,
    stock_classifier,
)
from infotune.predictor.exports.onnx_graph import OnnxGraph
from infotune.predictor.exports.quantization import quantize
from infotune.predictor.predictor import Predictor
from infotune.trainables.backbone import general_tokenizer, save_tokenizer
from infotune.trainables.data import tokenize
from infotune.trainables.training.inference import by_length

ONNX_FILE = "model.onnx"
_BATCH_SIZE = 32


def write_transformers(model: Predictor, folder: Path) -> None:
    _save_tokenizer(model, folder)
    if is_stock(model):
        stock_classifier(model).save_pretrained(folder)
        return
    (own, head), file = own_classifier(model), Path(modeling_infotune.__file__)
    own.save_pretrained(folder)
    (folder / file.name).write_bytes(file.read_bytes() + head.encode())


def onnx_outputs(model: Predictor) -> list[str]:
    names = ["logits", *["probabilities"] * (model.about.target.kind != "regression")]
    return names + ["unfamiliar"] * bool(model.about.familiarity)


def write_onnx(model: Predictor, folder: Path, int8: bool) -> None:
    tokenizer = _save_tokenizer(model, folder)
    config = classifier_config(model, AutoConfig.from_pretrained(model.path))
    # Servers tell a classifier from an embedder by this name.
    config.architectures = [
        CLASSIFIERS.get(config.model_type, "AutoModelForSequenceClassification")
    ]
    if assured := model.rule.assured_accuracies():
        config.update({"assured_accuracies": [*assured.items()]})
    config.save_pretrained(folder)
    # With padding and several windows, or those would be traced away.
    texts = ["a " * 2 * model.settings.max_tokens, "a b", "a b c"]
    inputs = dict(tokenizer(texts, padding=True, verbose=False, return_tensors="pt"))
    with _exporter_silenced():
        program = torch.onnx.export(
            OnnxGraph(model).eval(),
            kwargs=inputs,
            input_names=list(inputs),
            output_names=onnx_outputs(model),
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


def runner_for(folder: Path, limit: int) -> Callable[[Split], NDArray]:
    """Load an export as its users would, and return a function from rows to its `logits`."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    is_onnx = (folder / ONNX_FILE).is_file()
    forward = _onnx_forward(folder) if is_onnx else _transformers_forward(folder)
    # A stock classifier reads all that it has positions for. The others cut a row themselves.
    is_cut = not is_onnx and not any(folder.glob("*.py"))

    def run(split: Split) -> NDArray:
        batches = by_length(tokenize(tokenizer, split, limit), _BATCH_SIZE)
        options = {"padding": True, "truncation": is_cut, "return_tensors": "np"}
        parts = [forward(tokenizer(p.texts, p.pairs, **options)) for p in map(split.take, batches)]
        outputs: NDArray = np.concatenate(parts)[np.argsort(np.concatenate(batches))]
        return outputs

    return run


def export_tokenizer(model: Predictor) -> Any:
    """Copy the tokenizer. One that reads white space first cleans it, as the model does."""
    tokenizer = copy.deepcopy(model.tokenizer)
    if tokenizer(" a\r\nb\n")["input_ids"] == tokenizer("a\nb")["input_ids"]:
        return tokenizer
    backend, steps = tokenizer.backend_tokenizer, [Strip(), Replace(Regex("\r\n?"), "\n")]
    backend.normalizer = Sequence(
        steps if backend.normalizer is None else [*steps, backend.normalizer]
    )
    return general_tokenizer(backend, tokenizer)


def _save_tokenizer(model: Predictor, folder: Path) -> Any:
    tokenizer, settings = export_tokenizer(model), model.settings
    # So that `truncation=True` never takes away an end that the model reads.
    reads_on = settings.keep_tail or settings.windows > 1 or bool(model.ensemble.tfidfs)
    reads_on = reads_on or bool(model.about.markers)
    tokenizer.model_max_length = VERY_LARGE_INTEGER if reads_on else settings.max_tokens
    tokenizer.padding_side = tokenizer.truncation_side = "right"
    tokenizer("a", truncation=True)  # so that tokenizer.json has the limit too
    for local in ("name_or_path", "is_local", "local_files_only"):
        tokenizer.init_kwargs.pop(local, None)
    save_tokenizer(tokenizer, folder)
    return tokenizer


def _onnx_forward(folder: Path) -> Callable[[Mapping[str, NDArray]], NDArray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / ONNX_FILE, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(inputs))[0]


def _transformers_forward(folder: Path) -> Callable[[Mapping[str, NDArray]], NDArray]:
    loaded = AutoModelForSequenceClassification.from_pretrained(
        folder, trust_remote_code=True, use_kernels=False
    )
    loaded.requires_grad_(False)
    return lambda inputs: loaded(**{n: torch.tensor(a) for n, a in inputs.items()}).logits.numpy()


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
