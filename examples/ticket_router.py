"""Route support tickets: from a table to a model, a person in the loop, and a server.

python examples/ticket_router.py tickets.csv
"""

import json
import shlex
import sys
from typing import Any

import pandas as pd

import infotune


def build_router(tickets: pd.DataFrame, **options: Any) -> Any:
    """`tickets` has the columns id, created, channel, subject, body and queue."""
    return infotune.tune(
        data=tickets,
        text=["channel", "subject", "body"],
        label="queue",
        time="created",  # the test rows are the latest, as tomorrow's tickets will be
        id="id",
        objective="ce",
        **options,  # next week: previous=study.path
    )


def route(study: Any, tickets: pd.DataFrame, min_accuracy: float = 0.95) -> pd.Series:
    """Give each ticket its queue, or "a person" where the model is not sure enough."""
    queues = study.best_model().predict(tickets, min_accuracy=min_accuracy)
    return pd.Series(queues, tickets.index).fillna("a person")


def serve_command(study: Any) -> str:
    """The server then takes {"dataframe_records": [{"channel": ..., "subject": ..., ...}]}."""
    tracking = json.loads((study.path / "study.json").read_bytes())["tracking"]
    model, *_ = tracking["models"].values()  # the model to use comes first
    store = shlex.quote(tracking["uri"])
    return f"MLFLOW_TRACKING_URI={store} mlflow models serve -m {model} --env-manager local"


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    study = build_router(table)
    print(route(study, table.tail(200)).value_counts())
    print(study.errors()[["id", "label", "prediction"]].head())
    print(serve_command(study))
