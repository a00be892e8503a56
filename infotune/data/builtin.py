"""The tasks in `catalog/`, each described by one YAML file."""

from functools import cache, partial

import numpy as np

from infotune.config import Frozen, Joining, Target
from infotune.data.benchmark_readers import READERS, Part
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.download import Source, fetch
from infotune.data.inputs import InputBuilder
from infotune.data.names import CATALOG, catalog_files, resolve_tasks
from infotune.errors import UsageError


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


def load_task(name: str, context: int = 0) -> Dataset:
    """With `context`, a row has its speaker, and so many rows before it in its dialogue."""
    [name] = resolve_tasks([name])
    entry = catalog()[name]
    credit = " ".join([*entry.citation, *([f"Licence: {entry.licence}."] if entry.licence else [])])
    joining = (
        Joining(text=("speaker", "text"), context=context, group="dialogue") if context else None
    )
    splits = {split: _read(entry, split, joining) for split in SPLITS}
    columns = ("text",) if splits["train"].pairs is None else ("text", "text_pair")
    return Dataset(
        name, entry.target, splits, credit, entry.markers, columns=columns, joining=joining
    )


def _read(entry: Entry, split: str, joining: Joining | None) -> Split:
    rows = [row for part in entry.parts(split) for row in READERS[entry.reader](part)]
    texts, groups = [row.text.strip() for row in rows], None
    pairs = [row.pair.strip() for row in rows if row.pair is not None] or None
    if dialogues := [row.dialogue for row in rows if row.dialogue is not None]:
        # Each split numbers its dialogues from 0.
        groups = np.array(dialogues, int) * len(SPLITS) + SPLITS.index(split)
    if joining and not dialogues:
        raise UsageError(f"{entry.title} has no dialogues. Leave out --context.")
    if joining:
        speakers = [row.speaker for row in rows]
        texts, pairs = InputBuilder(joining)(
            {"speaker": speakers, "text": texts, "dialogue": dialogues}
        )
    return Split(texts, pairs, np.array([row.label for row in rows]), np.arange(len(rows)), groups)
