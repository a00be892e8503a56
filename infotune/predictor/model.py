"""Load an exported model, and label texts with it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file

from infotune.config import shared_settings
from infotune.data.dataset import Split
from infotune.errors import UsageError, first_line
from infotune.messages import messages_on_stderr
from infotune.predictor.choice import find_model
from infotune.predictor.folder import (
    HEAD_FILE,
    damaged_in_model,
    read_description,
    study_folder_of,
)
from infotune.scoring.kinds import kind_of
from infotune.study.damage import DamagedFileError
from infotune.trainables.backbone import load_backbone, quiet_transformers
from infotune.trainables.data import count_cut, tokenize
from infotune.trainables.encoders import encoder_for
from infotune.trainables.objectives.heads import CalibratedHead
from infotune.trainables.training.inference import outputs_of

# Rows are sorted by length within such a part, and no more than this are tokenised at once.
ROWS_PER_PART = 16_384


class Model:
    """A fine-tuned encoder with its head. `labels` names its classes or its numeric targets."""

    def __init__(self, folder: Path, device: str | None, trust_code: bool) -> None:
        self._about = about = read_description(folder)
        for file in damaged_in_model(folder):
            raise DamagedFileError(file, study_folder_of(folder))
        self.path = folder
        self.labels = list(about.target.names)
        objective = about.head_maker(trust_code)
        place = _device(device)
        self._backbone = load_backbone(str(folder.resolve()))
        self._settings = about.settings_for(objective)
        self._encoder = encoder_for(self._backbone.model).configure(self._settings).to(place)
        with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to move
            head = objective(self._settings, self._encoder.width, about.target).head
        try:
            head.load_state_dict(load_file(folder / HEAD_FILE))
        except (OSError, RuntimeError, SafetensorError) as error:
            raise UsageError(
                f"cannot use {folder / HEAD_FILE}: {first_line(error)}. Restore it from a copy."
            ) from error
        offsets = torch.tensor(about.offsets or [0.0])
        self._head = CalibratedHead(head, offsets, about.temperature or 1)
        self._head.to(place).eval()
        self._rows_cut, self._keep_tail = 0, shared_settings(self._settings).keep_tail

    def __repr__(self) -> str:
        return f"<infotune model {self._about.task}/{self._about.objective} at {self.path}>"

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Any]:
        """Predict each text's class, its list of labels, its number, or its list of numbers.

        Args:
            texts: The texts, such as a list or a pandas column.
            pairs: The second texts, for a model that was trained on pairs.

        Example:
            >>> model.predict(["Where is my parcel?", "I was charged twice."])
            ['delivery', 'billing']
        """
        columns = [c for name, c in self._columns(texts, pairs).items() if name.startswith("pred")]
        return columns[0] if len(columns) == 1 else [list(r) for r in zip(*columns, strict=True)]

    def predict_proba(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Predict probabilities, with a row for each text and a column for each class.

        A multi-label model's include its thresholds, so that it predicts the labels above 0.5.

        Args:
            texts: The texts, such as a list or a pandas column.
            pairs: The second texts, for a model that was trained on pairs.

        Example:
            >>> model.predict_proba(["Where is my parcel?"])["delivery"]
        """
        if self._about.target.kind == "regression":
            raise UsageError("this model predicts numbers, which have no probabilities.")
        probabilities = list(self._columns(texts, pairs).values())[1:]
        return pd.DataFrame(dict(zip(self.labels, probabilities, strict=True)))

    def export(self, out: str | os.PathLike[str], *, format: str, int8: bool = False) -> Path:
        """Write a folder that runs without infotune, and print how it compares with this model.

        Args:
            out: A new or empty folder.
            format: `"transformers"` or `"onnx"`.
            int8: Whether to quantise an ONNX model.

        Returns:
            The folder.

        Raises:
            UsageError: This export cannot be made. Nothing has been written.

        Example:
            >>> folder = model.export("classifier", format="transformers")
            >>> transformers.pipeline("text-classification", model=folder, truncation=True)
        """
        from infotune.predictor.exports.export import export

        folder = Path(out).expanduser()
        on_cpu = self._encoder.device.type == "cpu"  # a GPU's bfloat16 would blur the comparison
        with messages_on_stderr(), quiet_transformers():
            check = export(self if on_cpu else Model(self.path, "cpu", True), folder, format, int8)
        print(*check.sentences(), sep="\n")
        return folder

    def _columns(self, texts: Iterable[str], pairs: Iterable[str] | None) -> dict[str, list[Any]]:
        """Predict, and return the columns that `infotune predict` and a served model give."""
        kind, outputs = kind_of(self._about.target), self._outputs(texts, pairs)
        columns = kind.columns("prediction", kind.predictions(outputs))
        if (probabilities := kind.probabilities(outputs)) is None:
            return columns
        by_class = zip(self.labels, probabilities.T.tolist(), strict=True)
        return columns | {f"probability:{name}": values for name, values in by_class}

    @quiet_transformers()
    def _outputs(self, texts: Iterable[str], pairs: Iterable[str] | None) -> NDArray:
        firsts = _cleaned(texts, "texts")
        seconds = None if pairs is None else _cleaned(pairs, "pairs")
        self._about.check_inputs(paired=seconds is not None)
        if seconds is not None and len(seconds) != len(firsts):
            raise UsageError(f"there are {len(firsts)} texts but {len(seconds)} second texts.")
        rows = np.arange(len(firsts))
        whole = Split(firsts, seconds, rows, rows)
        parts = [np.empty((0, len(self.labels)), np.float32)]
        tokenizer, limit = self._backbone.tokenizer, self._settings.max_tokens
        for start in range(0, len(rows), ROWS_PER_PART):
            part = whole.take(rows[start : start + ROWS_PER_PART])
            tokens = tokenize(tokenizer, part, limit, self._keep_tail)
            self._rows_cut += count_cut(tokenizer, part, tokens, limit).rows
            parts.append(outputs_of(self._encoder, self._head, tokens, self._settings.batch_size))
        return np.concatenate(parts)


def load_model(
    path: str | os.PathLike[str],
    *,
    task: str | None = None,
    objective: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> Model:
    """Load an exported model.

    Args:
        path: A folder under a study's `models/`, or a study, which stands for its objective with
            the best mean on validation.
        task: Which of a study's tasks, if it has several.
        objective: Which of a study's objectives.
        device: Such as `"cpu"` or `"cuda:1"`. The default is a GPU if there is one.
        trust_code: Whether a model with a custom head may run the code that it carries.

    Raises:
        UsageError: The path holds no such model, or the model is damaged.

    Example:
        >>> model = infotune.load_model("runs/STUDY")
        >>> model.predict(["Where is my parcel?"])
        ['delivery']
    """
    return Model(find_model(Path(path).expanduser(), task, objective), device, trust_code)


def _cleaned(texts: Iterable[str], name: str) -> list[str]:
    """Check the texts, and normalise their white space as the training texts' was."""
    if isinstance(texts, str | pd.DataFrame | dict) or not isinstance(texts, Iterable):
        raise UsageError(f"{name} is a {type(texts).__name__}. Give a list of strings.")
    cleaned = []
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise UsageError(f"{name}[{place}] is {text!r:.40}. Give a string for each row.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UsageError(f"{name}[{place}] is not valid Unicode. Correct it.") from None
        cleaned.append(text.strip().replace("\r\n", "\n").replace("\r", "\n"))
    return cleaned


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"cannot use the device '{name}': {first_line(error)}. Try cpu.") from None
    return device
