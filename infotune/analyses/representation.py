"""How evenly `z` spreads over the sphere, and how well the outputs cluster."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, silhouette_score
from torch.nn import functional

from infotune.analyses.variants import Case, Inspection, Rows
from infotune.study.analysis_runs import Measurement
from infotune.trainables.trained import Trained

# Both uniformity and the silhouette visit every pair of rows.
MOST_ROWS = 50_000
_ROWS_PER_BLOCK = 512


def variants(case: Case) -> Iterator[Inspection]:
    dataset = replace(case.dataset, splits={"test": case.dataset.splits["test"]})
    notes = []
    if len(dataset.splits["test"]) > MOST_ROWS:
        notes.append(f"On {MOST_ROWS:,} test rows, drawn at random.")
    if dataset.target.kind == "regression":
        notes.append(f"{dataset.name} has no classes, so there are no clusters to measure.")
    yield Inspection("test", figures, dataset.sample(MOST_ROWS), note=" ".join(notes))


def figures(trained: Trained, rows: Rows) -> list[Measurement]:
    test = rows.splits["test"]
    values = {"uniformity": uniformity(trained.representations(test.tokens))}
    if rows.target.kind == "classification":
        values |= clustering(trained.outputs(test.tokens), test.labels)
    return [Measurement(series=name, value=value) for name, value in values.items()]


def uniformity(z: NDArray) -> float:
    """log mean exp(−2‖a − b‖²) over pairs of different rows, at unit length. Lower is evener."""
    unit = functional.normalize(torch.from_numpy(z).double(), dim=1)
    total = 0.0
    for start in range(0, len(unit), _ROWS_PER_BLOCK):
        squared = torch.cdist(unit[start : start + _ROWS_PER_BLOCK], unit[start:]).square()
        total += (-2 * squared).exp().triu(diagonal=1).sum().item()
    return math.log(total / math.comb(len(unit), 2))


def clustering(outputs: NDArray, labels: NDArray) -> dict[str, float]:
    """Cluster the outputs by k-means, with a cluster for each class, and rate the clusters."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of equal outputs, which score 0
        clusters = KMeans(len(np.unique(labels)), n_init=10, random_state=0).fit_predict(outputs)
    defined = 1 < len(np.unique(clusters)) < len(clusters)
    return {
        "silhouette": float(silhouette_score(outputs, clusters)) if defined else 0.0,
        "adjusted-rand": float(adjusted_rand_score(labels, clusters)),
    }
