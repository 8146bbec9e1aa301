"""The splitter, which keeps related rows in one fold so that validation does not leak."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from ..common.errors import KilofitError
from ..common.formatting import escape_unprintable, format_count
from .dataset import Dataset
from .dependence import find_originals, has_serial_correlation

# A group is dominant if it has over this fraction of its classes' rows. Holding it out would test
# a model of the little that remains, on most of the data.
_DOMINANT_FRACTION = 0.8
# With this many rows per class elsewhere, a dominant group is only trained on, and not split.
_MIN_TEST_ROWS = 15
_TRAINING_ONLY, _UNASSIGNED = -1, -2


class GroupingError(KilofitError):
    """The requested grouping cannot split the data."""


class FoldSplit(NamedTuple):
    # The row indices that each fold tests. Empty if the data is too small to split.
    held_out: list[np.ndarray]
    # A plural noun phrase, such as "folds of whole files".
    description: str
    # Whether the folds are random samples, so that any one represents the others.
    exchangeable: bool = False
    # Sentences that say why the rows were split this way.
    reason: str = ""
    # The row indices that no fold trains on.
    test_only: np.ndarray | None = None

    def describe(self) -> str:
        return f"Validating on {len(self.held_out)} {self.description}. {self.reason}"

    def select_training_rows(self, data: Dataset, fold: int) -> Dataset:
        return data.select_rows(self.find_training_rows(data, fold))

    def find_training_rows(self, data: Dataset, fold: int) -> np.ndarray:
        excluded = self.held_out[fold] if self.test_only is None else self.test_only
        return data.find_other_rows(excluded)

    def compute_fold_ids(self, row_count: int) -> np.ndarray:
        """Return the fold that tests each row, or -1 if none does."""
        fold_ids = np.full(row_count, _TRAINING_ONLY)
        for fold, rows in enumerate(self.held_out):
            fold_ids[rows] = fold
        return fold_ids


class _Grouping(NamedTuple):
    ids: np.ndarray
    noun: str
    plural: str
    reason: str


def make_folds(data: Dataset, fold_count: int, seed: int) -> FoldSplit:
    """Return at most `fold_count` folds, each with its part of every class as far as possible."""
    fold_count = min(fold_count, int(np.bincount(data.y).max()))
    if fold_count < 2:
        return FoldSplit([], "")
    with warnings.catch_warnings():
        # A class may have fewer rows than there are folds.
        warnings.filterwarnings("ignore", "The least populated class")
        if data.group_by is None:
            return _split_automatically(data, fold_count, seed)
        if data.group_by == "none":
            folds = _assign_randomly(data.y, fold_count, seed)
            return _collect_folds(
                folds, _describe_random_folds(data), ["--group none was given."], True
            )
        grouping = _get_requested_grouping(data)
        folds = _assign_groups(data.y, grouping.ids, fold_count)
        return _collect_folds(folds, f"folds of whole {grouping.plural}", [grouping.reason])


def _get_requested_grouping(data: Dataset) -> _Grouping:
    name = escape_unprintable(str(data.group_by))
    ids, noun, plural = {
        "file": (data.file_ids, "file", "files"),
        "directory": (data.directory_ids, "directory", "directories"),
    }.get(name if data.group_ids is None else "", (data.group_ids, "group", f"groups by {name}"))
    if ids is None or ids.min() == ids.max():
        raise GroupingError(
            f"--group {name} gives only one {noun}; validation needs at least 2. "
            "Add data, choose another --group, or use --folds 0."
        )
    return _Grouping(ids, noun, plural, f"--group {name} was given.")


def _list_groupings(data: Dataset) -> list[_Grouping]:
    """Return the groupings that have several groups, from the coarsest to the finest."""
    groupings = []
    has_classes = len(data.schema.classes) > 1
    if data.directory_ids is not None and (
        not has_classes or _hold_same_classes(data.y, data.directory_ids)
    ):
        reason = "The directories hold like data, so each may be a person, a room or a device."
        groupings.append(_Grouping(data.directory_ids, "directory", "directories", reason))
    for ids, noun in [(data.file_ids, "file"), (data.recording_ids, "recording")]:
        if ids is not None:
            groupings.append(
                _Grouping(ids, noun, f"{noun}s", f"Rows of one {noun} tend to be alike.")
            )
    return [grouping for grouping in groupings if grouping.ids.min() < grouping.ids.max()]


def _count_rows(y: np.ndarray, group_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the group, class and row count of each (group, class) pair that occurs."""
    class_count = int(y.max()) + 1
    pairs, counts = np.unique(group_ids.astype(np.int64) * class_count + y, return_counts=True)
    return pairs // class_count, pairs % class_count, counts


def _hold_same_classes(y: np.ndarray, group_ids: np.ndarray) -> bool:
    """Return whether most rows are in groups of several classes that other groups have too."""
    groups, labels, counts = _count_rows(y, group_ids)
    is_shared = np.bincount(labels)[labels] > 1
    is_mixed = np.bincount(groups, is_shared)[groups] > 1
    return bool(counts[is_shared & is_mixed].sum() > len(y) / 2)


def _split_automatically(data: Dataset, fold_count: int, seed: int) -> FoldSplit:
    originals = find_originals(data)
    is_original = originals == np.arange(len(originals))
    folds = np.full(len(data.y), _UNASSIGNED)
    units, reasons = [], []
    remaining = np.flatnonzero(is_original)
    # Each grouping takes the rows that it can hold out whole, and leaves the rest to the next.
    for grouping in _list_groupings(data):
        if not len(remaining):
            break
        y, ids = data.y[remaining], grouping.ids[remaining]
        is_whole, is_training_only = _classify_groups(y, ids)
        if is_whole.any():
            folds[remaining[is_whole]] = _assign_groups(y[is_whole], ids[is_whole], fold_count)
            folds[remaining[is_training_only]] = _TRAINING_ONLY
            units.append(f"whole {grouping.plural}")
            reasons.append(grouping.reason)
            if count := len(np.unique(ids[is_training_only])):
                reasons.append(
                    f"Only trained on: {format_count(count, grouping.noun, grouping.plural)} with "
                    f"over {_DOMINANT_FRACTION:.0%} of a class."
                )
            remaining = remaining[~(is_whole | is_training_only)]

    if units and len(remaining):
        reasons.append("A class that is nearly all in one of them has that one split into blocks.")
    elif not units and (data.time_ordered or data.recording_ids is not None):
        reasons.append("The rows are a recording, in which neighbours tend to be alike.")
    elif not units and has_serial_correlation(data.select_rows(remaining)):
        reasons.append("The rows resemble their neighbours in file order, as in a log.")
    is_random = not reasons
    if is_random:
        folds = _assign_randomly(data.y, fold_count, seed)
        reasons.append("The rows do not resemble their neighbours in file order.")
    elif len(remaining):
        folds[remaining] = _assign_blocks(data.y[remaining], fold_count)
        units.append("consecutive rows")
    if copy_count := int((~is_original).sum()):
        reasons.append(f"Copies stay in their original's fold ({format_count(copy_count, 'row')}).")
    description = _describe_random_folds(data) if is_random else f"folds of {' and '.join(units)}"
    return _collect_folds(folds[originals], description, reasons, is_random)


def _describe_random_folds(data: Dataset) -> str:
    return "stratified folds" if data.task == "classification" else "random folds"


def _classify_groups(y: np.ndarray, group_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows to hold out with their group, and of those only to train on.

    The other rows need a finer split: without their group, their class could not be learned.
    """
    groups, labels, counts = _count_rows(y, group_ids)
    class_sizes = np.bincount(y)
    is_shared_class = np.bincount(labels) > 1
    is_shared = is_shared_class[labels]
    inside, total, class_counts = (
        np.bincount(groups, weights * is_shared) for weights in (counts, class_sizes[labels], 1)
    )
    is_dominant = inside > _DOMINANT_FRACTION * total
    is_testable = total - inside >= _MIN_TEST_ROWS * class_counts
    is_shared_row = is_shared_class[y]
    return is_shared_row & ~is_dominant[group_ids], is_shared_row & (is_dominant & is_testable)[
        group_ids
    ]


def _assign_randomly(y: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    folds = np.empty(len(y), np.intp)
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    for fold, (_, rows) in enumerate(splitter.split(y, y)):
        folds[rows] = fold
    return folds


def _assign_blocks(y: np.ndarray, fold_count: int) -> np.ndarray:
    """Split the rows into consecutive blocks.

    A class that is absent from a block, or has most of its rows in one, is split on its own, since
    a log may hold one class after another.
    """
    folds = np.arange(len(y)) * fold_count // len(y)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        if np.count_nonzero(np.bincount(folds[rows])) < fold_count or 2 * np.bincount(
            folds[rows]
        ).max() > len(rows):
            folds[rows] = np.arange(len(rows)) * fold_count // len(rows)
    return folds


def _assign_groups(y: np.ndarray, group_ids: np.ndarray, fold_count: int) -> np.ndarray:
    distinct, folds = np.unique(group_ids, return_inverse=True)
    fold_count = min(fold_count, int(np.bincount(y).max()))
    if len(distinct) > fold_count > 1:
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(fold_count).split(y, y, group_ids)):
            folds[rows] = fold
    return folds % fold_count


def _collect_folds(
    folds: np.ndarray, description: str, reasons: list[str], exchangeable: bool = False
) -> FoldSplit:
    held_out = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    test_only = None
    if len(held_out) == 1:
        # Model selection needs two folds. Neither half is trained on, since the halves are related.
        (test_only,) = held_out
        has_enough_rows = 1 < len(test_only) < len(folds)
        held_out = [test_only[::2], test_only[1::2]] if has_enough_rows else []
    return FoldSplit(held_out, description, exchangeable, " ".join(reasons), test_only)
