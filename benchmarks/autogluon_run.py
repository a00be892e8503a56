"""AutoGluon's side of `quality.py`. It runs in an environment that has AutoGluon."""

import json
import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    train, validation, test = (
        pd.DataFrame(job["splits"][name]) for name in ("train", "validation", "test")
    )
    classes = "binary" if train["label"].nunique() == 2 else "multiclass"
    predictor = MultiModalPredictor(
        label="label",
        problem_type=classes if job["kind"] == "classification" else "regression",
        eval_metric=job["metric"],
        path=str(folder / "model"),
    )
    predictor.fit(
        train,
        tuning_data=validation,
        time_limit=int(job["seconds"]),
        presets="medium_quality",
        hyperparameters={"model.hf_text.checkpoint_name": job["model"]},
    )
    (folder / "predictions.json").write_text(json.dumps(predictor.predict(test).tolist()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
