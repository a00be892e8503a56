"""Log an exported model, so that `mlflow models serve` serves it."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from infotune.cluster.package import copy_package
from infotune.predictor.folder import read_description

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
    name = f"{about.task}-{about.objective}"
    for earlier in client.search_logged_models([experiment], f"tags.source = '{run_id}'"):
        if earlier.status == "READY":
            return str(earlier.model_uri)
        client.delete_logged_model(earlier.model_id)  # its upload was cut off
    logged = client.create_logged_model(experiment, name, run_id, tags={"source": run_id})
    # A user's own head may import any part of infotune.
    imported_by = None if about.head_code else _LOADER
    with tempfile.TemporaryDirectory() as scratch:
        pyfunc.save_model(
            f"{scratch}/model",
            loader_module=_LOADER,
            data_path=str(folder),
            code_paths=[str(copy_package(Path(scratch), imported_by))],
            signature=ModelSignature(Schema([*inputs])),
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in _NEEDED],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, f"{scratch}/model")
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_uri)
