"""What MLflow loads to serve a model. Logged models name this module and `_load_pyfunc`."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from infotune.predictor.predictor import Predictor


class _Served:
    def __init__(self, folder: Path) -> None:
        # Whoever serves an MLflow model already runs the code that it carries.
        self._model = Predictor(folder, device=None, trust_code=True)

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        # MLflow gives a parameter that was left out its default, which is 0.
        accuracy = (params or {}).get("min_accuracy")
        least = self._model.least_confidence(accuracy) if accuracy else None
        joined = self._model.about.joining
        inputs = self._model.inputs_of(rows) if joined else (rows["text"], rows.get("text_pair"))
        scores = self._model.scores(*inputs)
        self._model.warn_of_cut_rows(scores.rows_cut)
        columns = {**self._model.columns(scores.outputs), **self._model.flags(scores, least)}
        return pd.DataFrame(columns, rows.index)


def _load_pyfunc(path: str) -> _Served:
    # MLflow's server has no option for this. It would read the text `None` as a missing value.
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        vars(server)["parse_csv_input"] = _read_texts
    return _Served(Path(path))


def _read_texts(csv_input: Any, schema: Any = None) -> pd.DataFrame:
    from mlflow.exceptions import MlflowException

    try:
        return pd.read_csv(csv_input, dtype=str, keep_default_na=False, index_col=False)
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"This is no valid CSV: {error}") from error
