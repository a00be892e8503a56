"""Take corrected labels from a study's list of suspects, given after the data's own files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from infotune.config import Target
from infotune.data.custom.files import read_whole
from infotune.data.custom.labels import label_key
from infotune.data.custom.sources import paths_in
from infotune.data.custom.table import Table
from infotune.data.dataset import Split
from infotune.data.spec import DataSpec, FramesSpec
from infotune.errors import UsageError
from infotune.messages import counted, user_log
from infotune.request.data import FileOptions

_COLUMNS = ("text", "label", "suggested", "confidence")


def apart_from_corrections(spec: DataSpec) -> tuple[DataSpec, list[Table]]:
    """Tell the lists of suspects from the data by their columns."""
    paths = [] if isinstance(spec, FramesSpec) else paths_in(spec.data)
    lists = {path: table for path in paths if paths[1:] and (table := _as_a_list(path, spec))}
    if not (lists and (data := [str(path) for path in paths if path not in lists])):
        return spec, []
    return spec.model_copy(update={"data": ",".join(data)}), [*lists.values()]


def corrected(whole: Split, target: Target, lists: Sequence[Table]) -> tuple[Split, Target]:
    """A class that loses all its rows, such as a misspelt one, is gone."""
    if not lists:
        return whole, target
    if target.kind != "classification":
        raise UsageError(f"{lists[0].source} corrects classes, and this data has none.")
    labels = whole.labels
    for table in lists:
        before, labels = labels, labels.copy()
        for row, label in _changes(replace(whole, labels=before), target, table):
            labels[row] = label
        user_log.info(f"{table.source} corrects {counted(np.sum(labels != before), 'label')}.")
    kept = np.setdiff1d(range(len(target.names)), np.setdiff1d(whole.labels, labels))
    if len(kept) < 2:
        raise UsageError(f"{lists[-1].source} leaves only one class, so there is nothing to learn.")
    classes = {
        name: tuple(each[index] for index in kept)
        for name, each in (("names", target.names), ("values", target.values))
        if each
    }
    return replace(whole, labels=np.searchsorted(kept, labels)), target.model_copy(update=classes)


def _changes(whole: Split, target: Target, table: Table) -> Iterator[tuple[int, int]]:
    """Give each line's row and class. Of rows with one text, it is of one that was suspected."""
    classes = {label_key(name): index for index, name in enumerate(target.names)}
    names = ["id"] if whole.ids else [n for n in ("text", "text_pair") if n in table.columns]
    own = {"id": whole.ids, "text": whole.texts, "text_pair": whole.pairs}
    rows_of = defaultdict[tuple[str, ...], list[int]](list)
    for row, key in enumerate(zip(*(own[name] or [] for name in names), strict=True)):
        rows_of[tuple(cell.strip() for cell in key)].append(row)
    for line, place in enumerate(table.places):
        cells = {name: column[line] for name, column in table.columns.items()}
        if (label := classes.get(label_key(cells["label"]))) is None:
            problem = f"'{cells['label'][:40]}' is no class of the data"
            cure = "To add a class or to drop a row, edit the data itself."
            raise table.error(place, f"{problem}. {cure}")
        if not (rows := rows_of[tuple(cells[name] for name in names)]):
            problem = f"no row of the data has this {names[0]}"
            raise table.error(place, f"{problem}. Edit only the labels here, or delete the line.")
        suggested = classes.get(label_key(cells["suggested"]))
        row = min(rows, key=lambda r: (whole.labels[r] == suggested, whole.labels[r] != label))
        rows.remove(row)
        yield row, label


def _as_a_list(file: Path, spec: DataSpec) -> Table | None:
    """A study writes UTF-8, whatever the data's encoding. Any other file is then read as data."""
    more = ["text_pair"] * bool(spec.text_pair or spec.context) + ["id"] * bool(spec.id)
    wanted, faults = [*_COLUMNS, *more], []
    for encoding in dict.fromkeys([None, spec.encoding]):
        table = Table(str(file), wanted, FileOptions(encoding=encoding, quoting="csv"))
        has_the_columns = False
        try:
            next(iter(read_whole(file, table)), None)
            has_the_columns = True
            return table.fill(partial(read_whole, file))
        except UsageError as error:
            faults += [error] * has_the_columns
    if faults:
        raise faults[-1]
    return None
