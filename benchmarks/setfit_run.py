"""SetFit's side of `few_shot.py`. It runs in an environment that has SetFit."""

import sys
from pathlib import Path

import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def main(folder: Path, backbone: str, rounds: int) -> None:
    model = SetFitModel.from_pretrained(backbone)
    # Its default of every pair of rows would take hours for 77 classes.
    how = TrainingArguments(
        str(folder), num_iterations=rounds, save_strategy="no", report_to="none"
    )
    rows = Dataset.from_pandas(pd.read_csv(folder / "train.csv"))
    Trainer(model=model, args=how, train_dataset=rows).train()
    test = pd.read_csv(folder / "test.csv")
    test.assign(prediction=model.predict([*test["text"]])).to_csv(folder / "predictions.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
