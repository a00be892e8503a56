"""Log an exported model, so that `mlflow models serve` serves it."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from infotune.cluster.package import copy_package
from infotune.config import Target
from infotune.predictor.folder import read_description
from infotune.scoring.kinds import kind_of
from infotune.study.own_files import sha256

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


class ModelPage(NamedTuple):
    """What MLflow shows of a model. An ensemble's run is the study's own."""

    run_id: str
    params: dict[str, str]
    tags: dict[str, str]
    scores: dict[str, float]


def log_model(client: "MlflowClient", experiment: str, folder: Path, page: ModelPage) -> str:
    """Log a model unless it is already logged, and return its URI."""
    from mlflow import pyfunc
    from mlflow.entities import Metric
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    about = read_description(folder)
    inputs = [ColSpec("string", "text")]
    if len(about.columns) != 1:
        inputs.append(ColSpec("string", "text_pair", required=bool(about.columns)))
    if about.joining:
        inputs = [ColSpec("string", name) for name in about.joining.columns]
    outputs, params = _output_columns(about.target), list[Any]()
    outputs += [ColSpec("boolean", "unfamiliar")] * bool(about.familiarity)
    if about.target.kind == "classification":
        outputs.append(ColSpec("boolean", "review", required=False))
        params.append(ParamSpec("min_accuracy", "double", 0.0))
    schema: Any = ParamSchema(params) if params else None
    name = f"{about.task}-{about.objective}"
    run_id, place, source = page.run_id, "model", page.run_id
    if about.seed is None:  # one run has each task's ensemble, and each that an extension makes
        place = f"ensemble-{sha256(folder / 'infotune.json')[:16]}"
        source += f"-{place}"
    earlier_ones = _logged_models(client, experiment, source)
    for earlier in earlier_ones or []:
        if earlier.status == "READY":
            return str(earlier.model_uri)
        client.delete_logged_model(earlier.model_id)  # its upload was cut off
    logged = None
    if earlier_ones is not None:
        tags = page.tags | {"source": source}
        logged = client.create_logged_model(experiment, name, run_id, tags, page.params)
    # A user's own head may import any part of infotune.
    imported_by = None if about.head_code else _LOADER
    with tempfile.TemporaryDirectory() as scratch:
        pyfunc.save_model(
            f"{scratch}/model",
            loader_module=_LOADER,
            data_path=str(folder),
            code_paths=[str(copy_package(Path(scratch), imported_by))],
            signature=ModelSignature(Schema([*inputs]), Schema(outputs), schema),
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in _NEEDED],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id if logged else None),
        )
        if not logged:
            client.log_artifacts(run_id, f"{scratch}/model", place)
            return f"runs:/{run_id}/{place}"
        client.log_model_artifacts(logged.model_id, f"{scratch}/model")
    now, model_id = logged.creation_timestamp, logged.model_id
    scores = [Metric(key, value, now, 0, model_id=model_id) for key, value in page.scores.items()]
    client.log_batch(run_id, scores)
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_uri)


def _logged_models(client: "MlflowClient", experiment: str, source: str) -> list[Any] | None:
    """Return None for an MLflow 2 server, where a model is a folder among its run's artifacts."""
    from mlflow.exceptions import MlflowException

    try:
        return client.search_logged_models([experiment], f"tags.source = '{source}'")
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise
        return None


def _output_columns(target: Target) -> list[Any]:
    from mlflow.types import ColSpec, DataType
    from mlflow.types.schema import Array

    if target.kind == "regression":
        names = kind_of(target).columns("prediction", np.empty((0, len(target.names))))
        return [ColSpec("double", name) for name in names]
    types = {bool: DataType.boolean, int: DataType.long, float: DataType.double}
    label, several = types.get(type(target.labels[0]), DataType.string), target.kind == "multilabel"
    numbers = [*(f"probability:{name}" for name in target.names), *["confidence"] * (not several)]
    prediction = ColSpec(Array(label) if several else label, "prediction")
    return [prediction, *(ColSpec("double", name) for name in numbers)]
