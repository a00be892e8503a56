"""AutoGluon's side of `time_limits.py`. It runs in an environment that has AutoGluon."""

import json
import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

# Its own backbones are larger, and would get through few steps on a CPU.
BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"


def main(folder: Path, seconds: int) -> None:
    train, validation, test = (
        pd.read_json(folder / f"{name}.json") for name in ("train", "validation", "test")
    )
    predictor = MultiModalPredictor(
        label="label",
        problem_type="binary" if train["label"].nunique() == 2 else "multiclass",
        eval_metric="f1_macro",
        path=str(folder / "model"),
    )
    predictor.fit(
        train,
        tuning_data=validation,
        time_limit=seconds,
        presets="medium_quality",
        hyperparameters={"model.hf_text.checkpoint_name": BACKBONE},
    )
    (folder / "predictions.json").write_text(json.dumps(predictor.predict(test).tolist()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
