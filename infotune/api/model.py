"""A trained model, as a Python program uses it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from infotune.errors import UsageError
from infotune.messages import messages_on_stderr
from infotune.predictor.choice import find_model
from infotune.predictor.predictor import Predictor


class Model:
    """A fine-tuned encoder with its head. `labels` names its classes or its numeric targets."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.path, self.labels = predictor.path, predictor.labels

    def __repr__(self) -> str:
        about = self._predictor.about
        return f"<infotune model {about.task}/{about.objective} at {self.path}>"

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Any]:
        """Predict each text's class, its list of labels, its number, or its list of numbers.

        Args:
            texts: The texts, such as a list or a pandas column.
            pairs: The second texts, for a model that was trained on pairs.

        Example:
            >>> model.predict(["Where is my parcel?", "I was charged twice."])
            ['delivery', 'billing']
        """
        columns = [
            c
            for name, c in self._predictor.columns(texts, pairs).items()
            if name.startswith("pred")
        ]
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
        if self._predictor.about.target.kind == "regression":
            raise UsageError("this model predicts numbers, which have no probabilities.")
        probabilities = list(self._predictor.columns(texts, pairs).values())[1:]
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
        # On a CPU, since a GPU's bfloat16 would blur the comparison.
        predictor = Predictor(self.path, "cpu", trust_code=True)
        with messages_on_stderr():
            check = export(predictor, folder, format, int8)
        print(*check.sentences(), sep="\n")
        return folder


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
    return Model(
        Predictor(find_model(Path(path).expanduser(), task, objective), device, trust_code)
    )
