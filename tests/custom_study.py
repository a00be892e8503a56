"""A user's study: awkward labels, pairs with two targets, custom objectives and a range."""

import csv
from pathlib import Path

import infotune
from infotune.data.builtin import load_task

LABELS = {
    "account": "=HYPERLINK(A1)",
    "billing": "<img src=x onerror=alert(1)>",
    "delivery": r"50% & $x_1$ \end{table} | *é*",
    "product": "../../产品",
}


def write_tasks():
    rows = [["message", "reply", "topic", "asks", "size", "split"]]
    for row in load_task("demo").records():
        text = row["text"]
        reply = " ".join(text.split()[:3])
        rows.append(
            [text, reply, LABELS[row["label"]], 100 * ("?" in text), len(text), row["split"]]
        )
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    common = "data: rows.csv\ntext: message\nsplit_column: split\n"
    metric = f"metric: [macro_f1, 'f1:{LABELS['delivery']}', 'f1:{LABELS['product']}']"
    Path("topics.yaml").write_text(f"{common}label: topic\n{metric}\n", "utf-8")
    Path("pairs.yaml").write_text(f"{common}text_pair: reply\nlabel: [asks, size]\n")
    Path("space.yaml").write_text("all:\n  learning_rate: {low: 0.003, high: 0.03, log: true}\n")


def write_study(model):
    """Into `study`, in the working folder."""
    write_tasks()
    source = Path(__file__).parent / "fixtures/custom_objectives.py"
    return infotune.tune(
        task=["topics.yaml", "pairs.yaml"],
        objective=[f"{source}:Shrink", f"{source}:DeepHead", "vib"],
        model=model,
        preset="smoke",
        space="space.yaml",
        settings={"epochs": 3, "latent": 4},
        trials=2,
        seeds=2,
        keep="best",
        gpus_per_trial=0,
        concurrency=1,
        out=Path("study"),
    )
