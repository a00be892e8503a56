"""Train on the first few rows of each class, and score on a test file, beside SetFit.

    python benchmarks/few_shot.py FOLDER --shots 8,10
    python benchmarks/few_shot.py FOLDER --shots 8,10 --setfit PYTHON

FOLDER has train.csv and test.csv, with the columns text and label. PYTHON has SetFit. Both times
run from the start of the program until it has predicted the test file.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from quality import timed
from sklearn.metrics import f1_score

from infotune.request.values import split
from infotune.study.folder import Study


def with_infotune(folder: Path) -> str:
    infotune, study = [sys.executable, "-m", "infotune"], folder / "study"
    places = [f"--out={study}", f"--tracking-uri=sqlite:///{folder}/mlflow.db"]
    search = timed([*infotune, "search", f"--data={folder}/train.csv", "--time-limit=3m", *places])
    out = f"--out={folder}/predictions.csv"
    seconds = timed([*infotune, "predict", study, folder / "test.csv", out])
    return f"{search:.0f} s and {seconds:.0f} s to predict, on {Study.open(study).plan.model}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shots", type=split, default="8,10")
    parser.add_argument("--setfit", metavar="PYTHON")
    parser.add_argument("--backbone", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rounds", default="5", help="SetFit's num_iterations")
    options = parser.parse_args()
    train, test = (pd.read_csv(options.folder / f"{name}.csv") for name in ("train", "test"))
    for shots in map(int, options.shots):
        with tempfile.TemporaryDirectory() as name:
            train.groupby("label").head(shots).to_csv(
                (folder := Path(name)) / "train.csv", index=False
            )
            test[["text"]].to_csv(folder / "test.csv", index=False)
            if options.setfit:
                script = Path(__file__).with_name("setfit_run.py")
                command = [options.setfit, script, folder, options.backbone, options.rounds]
                cost = f"{timed(command):.0f} s"
            else:
                cost = with_infotune(folder)
            predicted = pd.read_csv(folder / "predictions.csv")["prediction"]
        score = 100 * f1_score(test["label"], predicted, average="macro")
        print(f"{shots} rows a class: macro F1 {score:.2f}, in {cost}", flush=True)


if __name__ == "__main__":
    main()
