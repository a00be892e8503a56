"""Load a pretrained encoder once, and refuse one that would give a meaningless score."""

import copy
import hashlib
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import huggingface_hub.constants
import numpy as np
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import disable_progress_bars
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.initialization import no_init_weights

from infotune.data.dataset import Split
from infotune.errors import UsageError, first_line
from infotune.process_state import environment_defaults, log_level
from infotune.trainables.data import tokenize
from infotune.trainables.encoders import StockEncoder

_CURE = "Give --model a text encoder's name on the Hugging Face Hub, or a folder that holds one."
_CURE_IF_GATED = "Accept its terms on the Hugging Face Hub, and put your access token in HF_TOKEN."
_OF_A_HEAD = re.compile("classif|summary|qa_|pooler")


@dataclass(frozen=True)
class Backbone:
    name: str
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def revision(self) -> str | None:
        """Its commit on the Hub. A folder has none."""
        if self.is_folder:
            return None
        cached = huggingface_hub.try_to_load_from_cache(self.name, "config.json")
        return Path(cached).parent.name if isinstance(cached, str) else None

    def layer_parameters(self) -> int:
        """Count the parameters outside the embeddings, on which a step's cost depends."""
        return int(self.model.num_parameters(exclude_embeddings=True))

    def save_tokenizer(self, folder: Path) -> None:
        """Save it without the limit that its latest call has left in it."""
        if self.tokenizer.is_fast:
            self.tokenizer.backend_tokenizer.no_truncation()
        self.tokenizer.save_pretrained(folder)

    def fingerprint(self) -> str:
        """Hash the pretrained weights with SHA-256."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def with_markers(self, markers: Sequence[str]) -> "Backbone":
        """Return a copy that reads each marker as one special token, with its own embedding."""
        if not markers:
            return self
        model: Any = copy.deepcopy(self.model)
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.add_tokens(list(markers), special_tokens=True)
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            with _seeded():
                model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        return Backbone(self.name, model, tokenizer)

    def token_limit(self) -> int:
        """Return the length of the longest row that the model has positions for."""
        limit = self.tokenizer.model_max_length
        positions = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        if isinstance(positions, torch.nn.Embedding):
            reserved = 0 if positions.padding_idx is None else positions.padding_idx + 1
            limit = min(limit, positions.num_embeddings - reserved)
        return int(limit)

    def check_can_read(self, max_tokens: int) -> None:
        if max_tokens > self.token_limit():
            raise UsageError(
                f"max_tokens={max_tokens} is more than {self.name} can read. "
                f"Set max_tokens={self.token_limit()}, or less."
            )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep Hugging Face's libraries from printing, and from calling the Hub unasked."""
    logs = transformers.logging
    with (
        log_level("transformers", logging.ERROR),
        # Its telemetry calls the Hub even when every file is read from the cache.
        patch.object(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True),
        # For a model without safetensors, transformers would ask the Hub to convert it.
        environment_defaults({"DISABLE_SAFETENSORS_CONVERSION": "1"}),
        patch.object(logs, "_tqdm_active", False),
        nullcontext() if sys.stderr.isatty() else disable_progress_bars(),  # of downloads
    ):
        yield


@quiet_transformers()
def load_backbone(name: str) -> Backbone:
    """Load an encoder from a folder or the Hub. A cached one is loaded without any request."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    elif folder.is_absolute() or name.startswith((".", "~")):
        raise UsageError(f"the model folder {name} does not exist. {_CURE}")
    # The libraries raise a dozen unrelated types for a model that they cannot find or read.
    try:
        try:
            backbone = _load(name, local_only=True)
        except Exception:
            if folder.is_dir():
                raise
            backbone = _load(name, local_only=False)
        _check_reads_whole_text(backbone)
    except Exception as error:
        cure = _CURE_IF_GATED if isinstance(error.__cause__, GatedRepoError) else _CURE
        raise UsageError(f"cannot use the model '{name}': {first_line(error)}.\n{cure}") from error
    return backbone


def copy_with_dropout(
    model: PreTrainedModel, rate: float | str, device: torch.device
) -> PreTrainedModel:
    """Copy a model to `device`, with every dropout at `rate` unless that is `"pretrained"`."""
    if rate == "pretrained":
        moved = {  # straight there, with no copy on the host
            id(tensor): torch.nn.Parameter(tensor.data.to(device, copy=True), tensor.requires_grad)
            for tensor in model.parameters()
        }
        return copy.deepcopy(model, moved)
    config = copy.deepcopy(model.config)
    config.update(dict.fromkeys(_dropout_rates(model), rate))
    # Built anew, since a model whose rate is 0 may have no dropout layers to change.
    with _seeded(), no_init_weights():
        rebuilt = type(model)(config)
    rebuilt.load_state_dict(model.state_dict())
    return rebuilt


def has_dropout(model: PreTrainedModel) -> bool:
    """Return whether two training passes over a text would differ."""
    return any(rate for name, rate in _dropout_rates(model).items() if not _OF_A_HEAD.search(name))


def _dropout_rates(model: PreTrainedModel) -> dict[str, Any]:
    settings = model.config.to_dict().items()
    return {name: rate for name, rate in settings if re.search("dropout(_prob)?$", name)}


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _load(name: str, local_only: bool) -> Backbone:
    options: dict[str, Any] = {"local_files_only": local_only, "trust_remote_code": False}
    with _seeded():  # a pooler that the checkpoint lacks is drawn at random
        # With its kernels on, transformers fetches code from the Hub once the model is on a GPU.
        model, loading = AutoModel.from_pretrained(
            name, dtype=torch.float32, use_kernels=False, output_loading_info=True, **options
        )
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # Without its files, transformers builds a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no tokenizer files")
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        raise ValueError("its tokenizer has more tokens than the model has embeddings")
    return Backbone(name, model.eval(), tokenizer)


def _check_reads_whole_text(backbone: Backbone) -> None:
    if backbone.model.config.is_encoder_decoder:
        raise ValueError("it is an encoder-decoder model")
    texts = Split(["the cat", "the cat sat on a mat"], None, np.zeros(2), np.arange(2))
    with torch.no_grad():
        short, long = StockEncoder(backbone.model)(tokenize(backbone.tokenizer, texts, 16))
    if torch.allclose(short, long, rtol=1e-4, atol=1e-5):
        raise ValueError("its first token does not see the rest of the text, as in a decoder")
