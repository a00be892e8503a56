"""The tasks in `catalog/`, each described by one YAML file."""

from functools import cache, partial

import numpy as np

from infotune.config import Frozen, Target
from infotune.data.benchmark_readers import READERS, Part
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.download import Source, fetch
from infotune.data.names import CATALOG, catalog_files, resolve_tasks


class Entry(Frozen):
    title: str  # as the papers spell it
    target: Target
    markers: tuple[str, ...] = ()
    in_papers: bool = True
    unlike_papers: bool = False  # the papers' rows or splits are not known to be these
    licence: str = ""
    citation: list[str]
    reader: str
    splits: dict[str, list[str]]
    source: Source | None = None  # without one, the files lie in the catalogue

    def parts(self, split: str) -> list[Part]:
        locate = partial(fetch, self.source) if self.source else CATALOG.joinpath
        return [Part(locate, path, split, self.target.names) for path in self.splits[split]]


@cache
def catalog() -> dict[str, Entry]:
    return {name: Entry.model_validate(entry) for name, entry in catalog_files().items()}


def load_task(name: str) -> Dataset:
    [name] = resolve_tasks([name])
    entry = catalog()[name]
    credit = " ".join([*entry.citation, *([f"Licence: {entry.licence}."] if entry.licence else [])])
    splits = {split: _read(entry, split) for split in SPLITS}
    columns = ("text",) if splits["train"].pairs is None else ("text", "text_pair")
    return Dataset(name, entry.target, splits, credit, entry.markers, columns=columns)


def _read(entry: Entry, split: str) -> Split:
    rows = [row for part in entry.parts(split) for row in READERS[entry.reader](part)]
    pairs = [row.pair.strip() for row in rows if row.pair is not None]
    labels = np.array([row.label for row in rows])
    return Split([row.text.strip() for row in rows], pairs or None, labels, np.arange(len(rows)))
