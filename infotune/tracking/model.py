"""Log an exported model, so that `mlflow models serve` serves it."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from infotune.cluster.package import copy_package
from infotune.config import Target
from infotune.predictor.folder import read_description
from infotune.scoring.kinds import kind_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOADER = "infotune.predictor.serving"
# infotune itself travels with the model, so that it needs no index to come from.
_NEEDED = (
    "mlflow",
    "numpy",
    "pandas",
    "pydantic",
    "pyyaml",
    "safetensors",
    "scikit-learn",
    "scipy",
    "torch",
    "transformers",
)


def log_model(client: "MlflowClient", experiment: str, run_id: str, folder: Path) -> str:
    """Log a run's model unless it is already logged, and return its URI."""
    from mlflow import pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, Schema

    about = read_description(folder)
    inputs = [ColSpec("string", "text")]
    if len(about.columns) != 1:
        inputs.append(ColSpec("string", "text_pair", required=bool(about.columns)))
    if about.joining:
        inputs = [ColSpec("string", name) for name in about.joining.columns]
    name = f"{about.task}-{about.objective}"
    earlier_ones = _logged_models(client, experiment, run_id)
    for earlier in earlier_ones or []:
        if earlier.status == "READY":
            return str(earlier.model_uri)
        client.delete_logged_model(earlier.model_id)  # its upload was cut off
    logged = None
    if earlier_ones is not None:
        logged = client.create_logged_model(experiment, name, run_id, tags={"source": run_id})
    # A user's own head may import any part of infotune.
    imported_by = None if about.head_code else _LOADER
    with tempfile.TemporaryDirectory() as scratch:
        pyfunc.save_model(
            f"{scratch}/model",
            loader_module=_LOADER,
            data_path=str(folder),
            code_paths=[str(copy_package(Path(scratch), imported_by))],
            signature=ModelSignature(Schema([*inputs]), _output_schema(about.target)),
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in _NEEDED],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id if logged else None),
        )
        if not logged:
            client.log_artifacts(run_id, f"{scratch}/model", "model")
            return f"runs:/{run_id}/model"
        client.log_model_artifacts(logged.model_id, f"{scratch}/model")
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_uri)


def _logged_models(client: "MlflowClient", experiment: str, run_id: str) -> list[Any] | None:
    """Return None for an MLflow 2 server, where a model is a folder among its run's artifacts."""
    from mlflow.exceptions import MlflowException

    try:
        return client.search_logged_models([experiment], f"tags.source = '{run_id}'")
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise
        return None


def _output_schema(target: Target) -> Any:
    from mlflow.types import ColSpec, DataType, Schema
    from mlflow.types.schema import Array

    if target.kind == "regression":
        names = kind_of(target).columns("prediction", np.empty((0, len(target.names))))
        return Schema([ColSpec("double", name) for name in names])
    types = {bool: DataType.boolean, int: DataType.long, float: DataType.double}
    label, several = types.get(type(target.labels[0]), DataType.string), target.kind == "multilabel"
    numbers = [*(f"probability:{name}" for name in target.names), *["confidence"] * (not several)]
    prediction = ColSpec(Array(label) if several else label, "prediction")
    return Schema([prediction, *(ColSpec("double", name) for name in numbers)])
