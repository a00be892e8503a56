"""How evenly `z` spreads over the sphere, and how well the outputs cluster."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_samples
from torch.nn import functional

from infotune.analyses.variants import Case, Inspection, Rows
from infotune.scoring.resampling import Statistic, as_stored, resampled, tally
from infotune.study.analysis_runs import Measurement
from infotune.trainables.training.trained import Trained

# Both uniformity and the silhouette visit every pair of rows.
MOST_ROWS = 50_000
_ROWS_PER_BLOCK = 512


def variants(case: Case) -> Iterator[Inspection]:
    dataset = replace(case.dataset, splits={"test": case.dataset.splits["test"]})
    notes = []
    if len(dataset.splits["test"]) > MOST_ROWS:
        notes.append(f"On {MOST_ROWS:,} test rows, drawn at random.")
    if dataset.target.kind != "classification":
        lacks = "no classes" if dataset.target.kind == "regression" else "several labels a row"
        notes.append(f"{dataset.name} has {lacks}, so there are no clusters to measure.")
    yield Inspection("test", figures, dataset.sample(MOST_ROWS), note=" ".join(notes))


def figures(trained: Trained, rows: Rows) -> list[Measurement]:
    test = rows.splits["test"]
    statistics = {"uniformity": uniformity(trained.representations(test.tokens))}
    if rows.target.kind == "classification":
        statistics |= clustering(trained.outputs(test.tokens), test.labels)
    count = len(test.labels)
    return [
        Measurement(series=name, value=of_rows(statistic, count), resampled=as_stored(values))
        for (name, statistic), values in zip(
            statistics.items(),
            resampled(count, list(statistics.values()), rows.groups),
            strict=True,
        )
    ]


def of_rows(statistic: Statistic, rows: int) -> float:
    """Compute a statistic with each row drawn once."""
    return float(statistic(np.ones((1, rows)))[0])


def uniformity(z: NDArray) -> Statistic:
    """log mean exp(−2‖a − b‖²) over pairs of different rows, at unit length. Lower is evener."""
    unit = functional.normalize(torch.from_numpy(z).double(), dim=1)
    sums = torch.zeros(len(unit), dtype=unit.dtype)
    for start in range(0, len(unit), _ROWS_PER_BLOCK):
        squared = torch.cdist(unit[start : start + _ROWS_PER_BLOCK], unit[start:]).square()
        pairs = (-2 * squared).exp().triu(diagonal=1)
        sums[start : start + _ROWS_PER_BLOCK] += pairs.sum(dim=1)
        sums[start:] += pairs.sum(dim=0)
    by_row = sums.numpy() / (len(unit) - 1)
    mean = by_row.mean()
    # To first order, since visiting every pair for each resample would be slow.
    return lambda counts: math.log(mean) + 2 * (counts @ by_row / counts.sum(axis=1) / mean - 1)


def clustering(outputs: NDArray, labels: NDArray) -> dict[str, Statistic]:
    """Cluster the outputs by k-means, with a cluster for each class, and rate the clusters.

    A resample keeps each row's cluster and silhouette.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of equal outputs, which score 0
        clusters = KMeans(len(np.unique(labels)), n_init=10, random_state=0).fit_predict(outputs)
    defined = 1 < len(np.unique(clusters)) < len(clusters)
    by_row = silhouette_samples(outputs, clusters) if defined else np.zeros(len(labels))
    return {
        "silhouette": lambda counts: counts @ by_row / counts.sum(axis=1),
        "adjusted-rand": partial(_adjusted_rand, labels, clusters),
    }


def _adjusted_rand(labels: NDArray, clusters: NDArray, counts: NDArray) -> NDArray:
    def pairs_within(kinds: NDArray) -> NDArray:
        distinct, places = np.unique(kinds, return_inverse=True)
        sizes = tally(counts, places, len(distinct))
        pairs: NDArray = (sizes * (sizes - 1) / 2).sum(axis=1)
        return pairs

    same_label, same_cluster = pairs_within(labels), pairs_within(clusters)
    both = pairs_within(labels * (int(clusters.max()) + 1) + clusters)
    expected = same_label * same_cluster / pairs_within(np.zeros(len(labels))).clip(min=1)
    room = (same_label + same_cluster) / 2 - expected
    indices: NDArray = np.divide(both - expected, room, out=np.ones(len(room)), where=room != 0)
    return indices
