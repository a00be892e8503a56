"""What MLflow loads to serve a model. Logged models name this module and `_load_pyfunc`."""

from pathlib import Path

import pandas as pd

from infotune.predictor.predictor import Predictor


class _Served:
    def __init__(self, folder: Path) -> None:
        # Whoever serves an MLflow model already runs the code that it carries.
        self._model = Predictor(folder, device=None, trust_code=True)

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(self._model.columns(rows["text"], rows.get("text_pair")))


def _load_pyfunc(path: str) -> _Served:
    return _Served(Path(path))
