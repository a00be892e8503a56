"""Load a pretrained encoder once, and refuse one that would give a meaningless score."""

import copy
import hashlib
import json
import logging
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
from tokenizers import AddedToken, Tokenizer
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from infotune.config import Value
from infotune.data.dataset import Split
from infotune.errors import UsageError, first_line
from infotune.messages import now_doing
from infotune.process_state import environment_defaults, log_level
from infotune.trainables.data import SPAN_MARKERS, tokenize
from infotune.trainables.encoders import StockEncoder
from infotune.trainables.layers import depth_of, layer_stack

_USUAL_LIMIT = 512
_CURE = "Give --model a text encoder's name on the Hugging Face Hub, or a folder that holds one."
_CURE_IF_GATED = "Accept its terms on the Hugging Face Hub, and put your access token in HF_TOKEN."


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

    @property
    def depth(self) -> int:
        return depth_of(self.model)

    def layer_parameters(self) -> int:
        """Count the parameters outside the embeddings, on which a step's cost depends."""
        return int(self.model.num_parameters(exclude_embeddings=True))

    def fingerprint(self) -> str:
        """Hash the pretrained weights with SHA-256."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def with_markers(self, markers: Sequence[str], pools_span: bool = False) -> "Backbone":
        """Return a copy that reads each marker as one special token, with its own embedding.

        With `pools_span` the markers only say which tokens `z` is taken from, and are not read.
        """
        if not markers:
            return self
        model: Any = copy.deepcopy(self.model)
        tokenizer = copy.deepcopy(self.tokenizer)
        added: list[Any] = [AddedToken(each, lstrip=pools_span, special=True) for each in markers]
        tokenizer.add_tokens(added, special_tokens=True)
        if pools_span:
            tokenizer.init_kwargs[SPAN_MARKERS] = list(markers)
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            with _seeded():
                model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        return Backbone(self.name, model, tokenizer)

    def with_prefix(self, prefix: str) -> "Backbone":
        """Return a copy whose tokenizer puts `prefix` after the first token of every row.

        It is part of the tokenizer's own template, so it travels with a saved or exported model.
        """
        if not prefix:
            return self
        old = self.tokenizer
        content = json.loads(old.backend_tokenizer.to_str())
        first = content["post_processor"]["special_tokens"][old.cls_token]
        first["tokens"] += old.tokenize(prefix)
        first["ids"] = old.convert_tokens_to_ids(first["tokens"])
        tokenizer = general_tokenizer(Tokenizer.from_str(json.dumps(content)), old)
        return Backbone(self.name, self.model, tokenizer)

    def token_limit(self) -> int:
        """Return the length of the longest row that the model has positions for."""
        positions = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        if isinstance(positions, torch.nn.Embedding):
            reserved = 0 if positions.padding_idx is None else positions.padding_idx + 1
            return positions.num_embeddings - reserved
        stated = getattr(self.model.config, "max_position_embeddings", 0)
        return int(stated if stated > 0 else min(self.tokenizer.model_max_length, _USUAL_LIMIT))

    def check_layers(self, layers: Value, trained: Value) -> None:
        kept = self.depth if layers == "all" else int(layers)
        if kept > self.depth:
            raise UsageError(f"layers={layers} is more than the {self.depth} of {self.name}.")
        if trained != "all" and int(trained) > kept:
            raise UsageError(f"trained_layers={trained} is more than the {kept} that are kept.")
        if trained not in ("all", kept) and layer_stack(self.model) is None:
            raise UsageError(f"{self.name} shares its layers' weights. Set trained_layers=all.")

    def check_can_read(self, max_tokens: int) -> None:
        if max_tokens > self.token_limit():
            raise UsageError(
                f"max_tokens={max_tokens} is more than {self.name} can read. "
                f"Set max_tokens={self.token_limit()}, or less."
            )


def general_tokenizer(backend: Tokenizer, like: Any) -> Any:
    """Wrap a changed tokenizer. A family's own class would undo the changes when it is loaded."""
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=like.model_max_length,
        model_input_names=like.model_input_names,
        **like.special_tokens_map,
    )


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Save it so that transformers 4 reads it too, which has another name for the general class."""
    tokenizer.save_pretrained(folder)
    file = folder / "tokenizer_config.json"
    file.write_bytes(
        file.read_bytes().replace(b'"TokenizersBackend"', b'"PreTrainedTokenizerFast"')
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
def load_backbone(name: str, revision: str | None = None) -> Backbone:
    """Load an encoder from a folder or the Hub. A cached one is loaded without any request."""
    now_doing(f"loading {name}")
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    elif folder.is_absolute() or name.startswith((".", "~")):
        raise UsageError(f"the model folder {name} does not exist. {_CURE}")
    # The libraries raise a dozen unrelated types for a model that they cannot find or read.
    try:
        try:
            backbone = _load(name, revision, local_only=True)
        except Exception:
            if folder.is_dir():
                raise
            now_doing(f"downloading {name}")
            backbone = _load(name, revision, local_only=False)
        _check_reads_whole_text(backbone)
    except Exception as error:
        cure = _CURE_IF_GATED if isinstance(error.__cause__, GatedRepoError) else _CURE
        raise UsageError(f"cannot use the model '{name}': {first_line(error)}.\n{cure}") from error
    return backbone


@quiet_transformers()
def load_tokenizer(folder: Path) -> Any:
    return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _load(name: str, revision: str | None, local_only: bool) -> Backbone:
    options: dict[str, Any] = {"local_files_only": local_only, "trust_remote_code": False}
    options["revision"] = revision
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
