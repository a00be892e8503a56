"""A trained model, as a Python program uses it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from infotune.data.dataset import Split
from infotune.errors import UsageError
from infotune.messages import messages_on_stderr
from infotune.models.ensemble import Scores
from infotune.predictor.choice import find_model
from infotune.predictor.explanation import explain
from infotune.predictor.predictor import NO_FAMILIARITY, Predictor
from infotune.scoring.kinds import kind_of


class Model:
    """An ensemble, or one fine-tuned network. `labels` names its classes or its numeric targets."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.path, self.labels = predictor.path, predictor.labels

    def __repr__(self) -> str:
        about = self._predictor.about
        return f"<infotune model {about.task}/{about.objective} at {self.path}>"

    def predict(
        self,
        texts: Iterable[str] | pd.DataFrame,
        pairs: Iterable[str] | None = None,
        *,
        min_accuracy: float | None = None,
    ) -> list[Any]:
        """Predict each text's class, its list of labels, its number, or its list of numbers.

        A class has the type that it had in the training data.

        Args:
            texts: A list, a pandas column, or a DataFrame that has the model's columns.
            pairs: The second texts, for a model that was trained on pairs.
            min_accuracy: Such as 0.95. A row that is unsure or unfamiliar then gets None, so that
                the others are right that often.

        Example:
            >>> model.predict(["Where is my parcel?", "I was charged twice."])
            ['delivery', 'billing']
        """
        kind, (_, scores) = kind_of(self._predictor.about.target), self._scored(texts, pairs)
        values = kind.values(kind.predictions(scores.outputs))
        if min_accuracy is None:
            return values
        flags = self._predictor.flags(scores, self._predictor.least_confidence(min_accuracy))
        return [
            None if flag else value for value, flag in zip(values, flags["review"], strict=True)
        ]

    def predict_proba(
        self, texts: Iterable[str] | pd.DataFrame, pairs: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Predict calibrated probabilities, with a row for each text and a column for each class.

        A pandas column keeps its index. `predict` applies the decision rule to these, so its answer
        may be a rare class that is not the likeliest.

        Args:
            texts: A list, a pandas column, or a DataFrame that has the model's columns.
            pairs: The second texts, for a model that was trained on pairs.

        Example:
            >>> model.predict_proba(["Where is my parcel?"])["delivery"]
        """
        about, outputs = self._predictor.about, self._scored(texts, pairs)[1].outputs
        index = texts.index if isinstance(texts, pd.Series | pd.DataFrame) else None
        return pd.DataFrame(about.rule.probabilities(about.target, outputs), index, self.labels)

    def unfamiliar(
        self, texts: Iterable[str] | pd.DataFrame, pairs: Iterable[str] | None = None
    ) -> list[bool]:
        """Say for each text whether it is unlike the training rows. About 5% of usual ones are.

        Args:
            texts: A list, a pandas column, or a DataFrame that has the model's columns.
            pairs: The second texts, for a model that was trained on pairs.

        Raises:
            UsageError: The model is from a release that kept no record for this.

        Example:
            >>> model.unfamiliar(["Where is my parcel?", "Preheat the oven."])
            [False, True]
        """
        if (marks := self._scored(texts, pairs)[1].unfamiliar) is None:
            raise UsageError(NO_FAMILIARITY)
        return list(marks.tolist())

    def explain(
        self, texts: Iterable[str] | pd.DataFrame, pairs: Iterable[str] | None = None
    ) -> list[list[str]]:
        """List for each text up to three words that did most for its prediction.

        It predicts again without each word, and so takes as many times longer.

        Args:
            texts: A list, a pandas column, or a DataFrame that has the model's columns.
            pairs: The second texts, for a model that was trained on pairs.

        Example:
            >>> model.explain(["Where is my parcel?"])
            [['parcel']]
        """
        (rows, scores), target = self._scored(texts, pairs), self._predictor.about.target
        return explain(self._predictor, rows, kind_of(target).predictions(scores.outputs))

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
            >>> transformers.pipeline("text-classification", model=folder)
        """
        from infotune.predictor.exports.export import export

        folder = Path(out).expanduser()
        with messages_on_stderr():
            check = export(self.path, folder, format, int8, trust_code=True)
        print(*check.sentences(), sep="\n")
        return folder

    def _scored(self, texts: Any, pairs: Iterable[str] | None) -> tuple[Split, Scores]:
        predictor = self._predictor
        if isinstance(texts, pd.DataFrame) and pairs is None:
            texts, pairs = predictor.inputs_of(texts)
        elif joining := predictor.about.joining:
            raise UsageError(
                f"this model reads a DataFrame with the columns {', '.join(joining.columns)}."
            )
        scores = predictor.scored(rows := predictor.checked(texts, pairs))
        predictor.warn_of_cut_rows(scores.rows_cut)
        return rows, scores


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
        path: A folder under a study's `models/`, or a study, which stands for its model to use.
        task: Which of a study's tasks, if it has several.
        objective: One of a study's objectives, for its best seed, or `"ensemble"`.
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
