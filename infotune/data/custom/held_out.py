"""Give each of the user's rows its split, so that held-out rows are like fresh ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.data.copies import text_keys, units_of
from infotune.data.custom.labels import LabelColumn, label_key
from infotune.data.custom.rows import Rows
from infotune.data.custom.splitting import (
    FEWEST_ROWS,
    OPEN,
    TEST,
    TRAIN,
    Size,
    cut_by_hash,
    cut_by_time,
    hashed,
)
from infotune.data.dataset import SPLITS, Dataset, Split
from infotune.data.spec import DataSpec
from infotune.errors import UsageError
from infotune.messages import counted, user_log

# A very frequent text has this many times the usual copies, and this share of a test split.
_TIMES_THE_USUAL, _SHARE_OF_TEST = 5, 0.05


def split_rows(
    rows: Rows, whole: Split, joining: Joining, target: Target, spec: DataSpec, old: Dataset | None
) -> dict[str, tuple[NDArray, Split]]:
    """Give each split's places among the rows, and those rows. Texts keep their `old` splits."""
    earlier = [old.splits[name] for name in SPLITS] if old else []
    keys, *old_keys = text_keys([whole, *earlier], joining, target)
    whole, draws = replace(whole, keys=keys), hashed(keys, spec.split_seed)
    _, texts, copies = np.unique(draws, return_inverse=True, return_counts=True)
    groups = None
    if spec.group:
        cells = rows.filled(spec.group)
        names = {cell: label_key(cell) for cell in set(cells)}
        draws = hashed(map(names.__getitem__, cells), spec.split_seed)
        groups = np.unique(draws, return_inverse=True)[1]
        if spec.context:  # each file may number its dialogues anew
            groups = groups * len(rows.tables) + rows.table_numbers()
    test_rows = len(whole) * Size.of(TEST, None, len(whole), len(whole)).share
    most = max(_TIMES_THE_USUAL * np.median(copies), _SHARE_OF_TEST * test_rows)
    is_frequent = copies[texts] > most

    times, train = _times(rows, spec, groups), rows.of("train")
    if train.size and (sizes := _sizes(rows, spec, len(np.unique(draws[train])))):
        if times is None:
            splits = _as_before(keys, old_keys, draws if spec.group else None, sizes)
            splits[is_frequent & (not spec.group)] = TRAIN
            labels = None if target.kind == "regression" else whole.labels[train]
            rows.splits[train] = cut_by_hash(splits[train], draws[train], sizes, labels)
        else:
            rows.splits[train] = cut_by_time(times[train], draws[train], sizes)
        counts = (f"{SPLITS[split]} ({np.sum(rows.splits == split):,} rows)" for split in sizes)
        how = f", with the rows of each '{spec.group}' together" * bool(spec.group)
        how = f" by '{spec.time}'" if spec.time else how
        user_log.info(f"cut {' and '.join(counts)} out of the data{how}.")

    is_used = np.ones(len(whole), bool)
    if not spec.keep_overlap:
        is_used = _without_overlap(rows.splits, texts, is_frequent)
    found = {}
    for split, name in enumerate(SPLITS):
        if len(own := np.flatnonzero(is_used & (rows.splits == split))) < FEWEST_ROWS:
            raise UsageError(
                f"{spec.data} leaves {counted(len(own), 'row')} for the {name} split, too few to "
                f"use. Add rows with different {'groups' if spec.group else 'texts'}."
            )
        units = units_of(texts[own], None if groups is None else groups[own])
        has_units = spec.group or len(np.unique(units)) < len(own)
        found[name] = own, replace(whole.take(own), groups=units if has_units else None)
    return found


def _times(rows: Rows, spec: DataSpec, groups: NDArray | None) -> NDArray | None:
    if not spec.time:
        if spec.time_format:
            raise UsageError("--time-format needs --time, which names the column.")
        return None
    from infotune.data.custom.times import read_times  # pandas is slow to import

    times = read_times(LabelColumn(spec.time, rows.filled(spec.time), rows.error), spec.time_format)
    if spec.context and groups is not None:
        order = np.argsort(groups, kind="stable")
        if (back := (np.diff(times[order]) < 0) & (np.diff(groups[order]) == 0)).any():
            problem = f"--context needs each group's rows in order. Sort them by '{spec.time}'."
            raise rows.error(order[back.argmax() + 1], problem)
    return times


def _sizes(rows: Rows, spec: DataSpec, groups: int) -> dict[int, Size]:
    """Size each missing split."""
    sizes, total = {}, len(rows.of("train"))
    for name, asked in {"validation": spec.validation_size, "test": spec.test_size}.items():
        if not rows.of(name).size:
            sizes[SPLITS.index(name)] = Size.of(SPLITS.index(name), asked, total, groups)
        elif asked:
            raise UsageError(f"the data has a {name} split of its own. Leave out --{name}-size.")
    if sum(size.share for size in sizes.values()) >= 1:
        raise UsageError(f"these sizes leave none of the {total:,} rows for train. Lower them.")
    return sizes


def _as_before(
    keys: list[str], old_keys: Sequence[list[str]], groups: NDArray | None, sizes: dict[int, Size]
) -> NDArray:
    """Give each row the split that its text had. One that was in several counts as trained on."""
    if not old_keys:
        return np.full(len(keys), OPEN)
    earlier = {key: split for split, own in reversed([*enumerate(old_keys)]) for key in own}
    splits = np.array([earlier.get(key, OPEN) for key in keys])
    splits[~np.isin(splits, [TRAIN, *sizes])] = OPEN
    if groups is None:
        return splits
    known = dict(zip(groups[splits != OPEN], splits[splits != OPEN], strict=True))
    return np.where(splits == OPEN, [known.get(group, OPEN) for group in groups], splits)


def _without_overlap(splits: NDArray, texts: NDArray, is_frequent: NDArray) -> NDArray:
    """Mark the rows to use, so that no text is both trained on and scored.

    A frequent text is trained on. If train lacks it, one held-out row stands for it.
    """
    is_train, order = splits == TRAIN, np.argsort(splits, kind="stable")
    is_scored = ~is_train & ~is_frequent
    is_scored[order[np.unique(texts[order], return_index=True)[1]]] = True
    is_scored &= ~is_train
    is_trained = is_train & ~np.isin(texts, texts[is_scored])
    if is_train.any() and not is_trained.any():
        raise UsageError(
            "every training row's text is also in validation or test, so a score would say "
            "nothing of new texts. Give other splits, or pass --keep-overlap."
        )
    if count := np.sum(is_train & ~is_trained):
        user_log.warning(
            f"left out {count:,} of {is_train.sum():,} training rows, whose text is also in "
            "validation or test. --keep-overlap trains on them."
        )
    if count := np.sum(~is_train & ~is_scored):
        user_log.warning(
            f"left out {count:,} of {np.sum(~is_train):,} validation and test rows, whose text is "
            "so frequent that it would rule the score. --keep-overlap scores them."
        )
    if is_frequent.any():
        user_log.info(
            f"{counted(len(np.unique(texts[is_frequent])), 'text is', 'texts are')} very frequent, "
            f"with {is_frequent.sum():,} rows. The scores are those of the other texts."
        )
    return is_trained | is_scored
