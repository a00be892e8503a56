"""Give each of the user's rows its split, so that held-out rows are like fresh ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.data.copies import hashed, text_keys, units_of, without_markers
from infotune.data.custom.labels import LabelColumn, label_key
from infotune.data.custom.rows import Rows
from infotune.data.custom.splitting import (
    FEWEST_ROWS,
    OPEN,
    TEST,
    TRAIN,
    VALIDATION,
    Size,
    cut_by_hash,
    cut_by_time,
)
from infotune.data.dataset import NO_FOLD, SPLITS, Dataset, Split
from infotune.data.folds import check_count, cut_folds
from infotune.data.spec import DataSpec
from infotune.errors import UsageError
from infotune.messages import counted, user_log

# A very frequent text has this many times the usual copies, and this share of a test split.
_TIMES_THE_USUAL, _SHARE_OF_TEST = 5, 0.05
USUAL_FOLDS, MOST_ROWS_FOR_FOLDS = 5, 5_000
_FEWEST_TEST_TEXTS, _FEWEST_OF_A_CLASS = 100, 3  # that are worth keeping from the folds


def split_rows(
    rows: Rows,
    whole: Split,
    joining: Joining,
    target: Target,
    spec: DataSpec,
    old: Dataset | None,
    folds: int | None,
) -> dict[str, tuple[NDArray, Split]]:
    """Give each split's places among the rows, and those rows. Texts keep their `old` splits.

    With folds, train has them all, and there is no validation split.
    """
    earlier = [old.splits[name] for name in SPLITS] if old else []
    # One text with several spans must not lie in two splits.
    unmarked = [without_markers(each, spec.markers or ()) for each in (whole, *earlier)]
    keys, *old_keys = text_keys(unmarked, joining, target)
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

    times, has_folds = _times(rows, spec, groups), _has_folds(rows, spec, folds)
    if has_folds:
        rows.splits[rows.of("validation")] = TRAIN
    train = rows.of("train")
    if train.size and (sizes := _sizes(rows, spec, len(np.unique(draws[train])), has_folds)):
        if times is None:
            splits = _as_before(keys, old_keys, draws if spec.group else None, sizes)
            splits[is_frequent & (not spec.group)] = TRAIN
            labels = None if target.kind == "regression" else whole.labels[train]
            rows.splits[train] = cut_by_hash(splits[train], draws[train], sizes, labels)
        else:
            rows.splits[train] = cut_by_time(times[train], draws[train], sizes)
        if has_folds and not spec.test_size and _are_too_few(texts[rows.of("test")], target):
            rows.splits[:] = TRAIN
            user_log.info("the data is too small to spare a test split. --test-size cuts one.")
        else:
            counts = (f"{SPLITS[each]} ({np.sum(rows.splits == each):,} rows)" for each in sizes)
            how = f", with the rows of each '{spec.group}' together" * bool(spec.group)
            how = f" by '{spec.time}'" if spec.time else how
            user_log.info(f"cut {' and '.join(counts)} out of the data{how}.")

    is_used = np.ones(len(whole), bool)
    if not spec.keep_overlap:
        is_used = _without_overlap(rows.splits, texts, is_frequent)
    if has_folds:
        is_free = is_used & (rows.splits == TRAIN) & (~is_frequent | spec.keep_overlap)
        of_rows, units = np.full(len(whole), NO_FOLD), draws[is_free]
        if units.size:
            of_rows[is_free] = cut_folds(whole.labels[is_free], units, folds or USUAL_FOLDS, target)
        if not spec.keep_overlap:
            is_used[is_free] = _in_one_fold(of_rows[is_free], texts[is_free])
        check_count(of_rows[is_used], folds or 2, spec.data)
        whole = replace(whole, folds=of_rows)
    found = {}
    for split, name in enumerate(SPLITS):
        own = np.flatnonzero(is_used & (rows.splits == split))
        if len(own) < FEWEST_ROWS and not (has_folds and split not in rows.splits):
            raise UsageError(
                f"{spec.data} leaves {counted(len(own), 'row')} for the {name} split, too few to "
                f"use. Add rows with different {'groups' if spec.group else 'texts'}."
            )
        units = units_of(texts[own], None if groups is None else groups[own])
        has_units = spec.group or len(np.unique(units)) < len(own)
        part = replace(whole.take(own), groups=units if has_units else None)
        found[name] = own, part if split == TRAIN else replace(part, folds=None)
    return found


def _has_folds(rows: Rows, spec: DataSpec, folds: int | None) -> bool:
    """They are the default for little data, unless the user has said what validation is."""
    own = "--time" if spec.time else "--validation-size" if spec.validation_size else ""
    if own and ((folds or 1) > 1 or spec.test_size == 0):
        raise UsageError(f"{own} keeps a single split, so it takes no --folds or --test-size 0.")
    suits = spec.test_size == 0 or len(rows.of("train")) <= MOST_ROWS_FOR_FOLDS
    has_folds = folds > 1 if folds else suits and not (own or VALIDATION in rows.splits)
    if spec.test_size == 0 and not has_folds:
        raise UsageError(f"without a test split, scores need folds. Pass --folds {USUAL_FOLDS}.")
    return has_folds


def _are_too_few(texts: NDArray, target: Target) -> bool:
    classes = len(target.names) * (target.kind == "classification")
    return len(np.unique(texts)) < max(_FEWEST_TEST_TEXTS, _FEWEST_OF_A_CLASS * classes)


def _in_one_fold(folds: NDArray, texts: NDArray) -> NDArray:
    """Mark the rows to use, where groups have put the copies of a text in several folds."""
    is_used: NDArray = folds == units_of(texts, folds)
    if count := np.sum(~is_used):
        user_log.warning(
            f"left out {count:,} of {len(folds):,} rows, whose text is also in another fold. "
            "--keep-overlap uses them."
        )
    return is_used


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


def _sizes(rows: Rows, spec: DataSpec, groups: int, has_folds: bool) -> dict[int, Size]:
    """Size each missing split."""
    sizes, total = {}, len(rows.of("train"))
    for name, asked in {"validation": spec.validation_size, "test": spec.test_size}.items():
        if (split := SPLITS.index(name)) in rows.splits:
            if asked is not None:
                cause = f"the data has a {name} split of its own"
                raise UsageError(f"{cause}. Leave out --{name}-size.")
        elif asked != 0 and not (has_folds and split == VALIDATION):
            sizes[split] = Size.of(split, asked, total, groups)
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
    splits[(splits == VALIDATION) & (VALIDATION not in sizes)] = TRAIN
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
