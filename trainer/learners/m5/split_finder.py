"""The search for the split after which linear models fit a node's residuals best."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ...model.kernels.tree_ensemble import Node
from ...model.thresholds import INFINITY_KEY, find_thresholds_between, to_category_indices
from ...preprocessing.quantization import FLOAT32_MAX
from ..linear_terms import LinearTerms

# The positions that one pass tries in an ordering.
_POSITION_COUNT = 16
# Features are compared on at most this many of a node's rows, and the threshold on more.
_MAX_COMPARISON_ROWS, _MAX_THRESHOLD_ROWS = 1500, 50_000
# A term counts by how much its gain exceeds this many residual variances.
_TERM_COST = 4.0
# Orderings are compared in batches of about this many keys, which bounds the memory.
_BATCH_KEYS = 1 << 13


class _Ordering(NamedTuple):
    """A way to sort rows by one feature. A split separates a prefix of the sorted rows."""

    feature: int
    # Numeric: the key of a missing value, which is an infinity.
    missing_key: float = np.inf
    # Categorical: the key of each category, and then of a missing value.
    category_keys: np.ndarray | None = None


class _Design:
    """The columns that the fits of all of a node's splits share: 1, main terms and residuals."""

    def __init__(self, columns: np.ndarray) -> None:
        """`columns` has shape (columns, rows)."""
        first, second = _get_triangle_indices(len(columns))
        self.columns, self.products = columns, columns[first] * columns[second]

    def compute_gains(self, is_left: np.ndarray, own_terms: np.ndarray) -> np.ndarray:
        """Return each split's penalized decrease in squared error, as (orderings, splits).

        `is_left` has shape (orderings, splits, rows). `own_terms` is each ordering's standardized
        feature, with shape (orderings, rows).
        """
        ordering_count, split_count, row_count = is_left.shape
        # The last mask selects all rows, and gives the totals.
        masks = np.ones((ordering_count, split_count + 1, row_count))
        masks[:, :-1] = is_left
        shared = (self.products @ masks.reshape(-1, row_count).T).reshape(-1, *masks.shape[:2])
        own_products = np.empty((ordering_count, len(self.columns) + 1, row_count))
        np.multiply(own_terms[:, None], self.columns, out=own_products[:, :-1])
        own_products[:, -1] = own_terms**2
        own = (own_products @ masks.mT).swapaxes(0, 1)
        # The upper triangles of the Gram matrices, with the own term as the second column.
        count = len(self.columns)
        sums = np.concatenate(
            [shared[:1], own[:1], shared[1:count], own[-1:], own[1:-1], shared[count:]]
        )
        sides = np.stack([sums[..., :-1], sums[..., -1:] - sums[..., :-1]], axis=1)
        return _eliminate_columns(sides, count + 1).sum(axis=0)


class SplitFinder:
    def __init__(self, terms: LinearTerms, min_leaf: int) -> None:
        self.terms, self.min_leaf = terms, min_leaf
        self.numeric_terms = {
            term.feature: index
            for index, term in enumerate(terms.ranges)
            if not terms.schema.features[term.feature].categories
        }
        self.features = sorted({term.feature for term in terms.ranges})
        self.has_missing = np.isnan(terms.x).any(axis=0).tolist()

    def find_split(
        self, rows: np.ndarray, residuals: np.ndarray, main_terms: np.ndarray
    ) -> Node | None:
        """Return a split node without children, or None if no split has a gain.

        Each side is scored by a linear fit of `residuals` on the split's own feature and on the
        term indices `main_terms`. `rows` is in random order.
        """
        rows, residuals = rows[:_MAX_THRESHOLD_ROWS], residuals[:_MAX_THRESHOLD_ROWS]
        columns = np.ones((len(main_terms) + 2, len(rows)))
        columns[1:-1] = _standardize_rows(self.terms.values[rows, main_terms[:, None]])
        columns[-1] = residuals / residuals.std()
        orderings = list(self._generate_orderings(rows, columns))
        sample = rows[:_MAX_COMPARISON_ROWS]
        design = _Design(columns[:, : len(sample)])
        min_rows = max(self.min_leaf * len(sample) // len(rows), 1)
        best_gain, best = 0.0, None
        for start in range(0, len(orderings), batch_size := _BATCH_KEYS // len(sample)):
            batch = orderings[start : start + batch_size]
            keys, own_terms = self._gather_keys(batch, sample)
            sorted_keys = np.sort(keys, axis=1)
            is_split = _find_splits(sorted_keys, min_rows)
            counts = is_split.sum(axis=1)
            if not counts.any():
                continue
            # An ordering with fewer splits than the others repeats some.
            indices = (counts.cumsum() - counts)[:, None] + _spread_indices(counts)
            bounds = sorted_keys[:, :-1][is_split].take(indices, mode="clip")
            gains = design.compute_gains(keys[:, None] <= bounds[..., None], own_terms)
            gains[counts == 0] = 0
            index, split = divmod(int(gains.argmax()), gains.shape[1])
            if gains[index, split] > best_gain:
                best_gain = gains[index, split]
                best = batch[index], keys[index], own_terms[index], gains[index]
        if best is None:
            return None
        ordering, keys, own_term, gains = best
        if len(rows) > len(sample):
            (keys,), (own_term,) = self._gather_keys([ordering], rows)
            return self._refine_split(ordering, keys, own_term, _Design(columns))
        return self._refine_split(ordering, keys, own_term, design, gains)

    def _refine_split(
        self,
        ordering: _Ordering,
        keys: np.ndarray,
        own_term: np.ndarray,
        design: _Design,
        gains: np.ndarray | None = None,
    ) -> Node | None:
        """Narrow down the best position in `ordering`. `gains` are the first pass's, if known."""
        sorted_keys = np.sort(keys)
        positions = np.flatnonzero(_find_splits(sorted_keys, self.min_leaf)) + 1
        while len(positions):
            indices = _spread_indices(np.array([len(positions)]))[0]
            if gains is None:
                is_left = keys <= sorted_keys[positions[indices] - 1, None]
                current = design.compute_gains(is_left[None], own_term[None])[0]
            else:
                current, gains = gains, None
            best = int(np.argmax(current[: len(indices)]))
            if len(indices) == len(positions):
                return _make_node(ordering, sorted_keys, int(positions[best]))
            bounds = [-1, *indices, len(positions)]
            positions = positions[bounds[best] + 1 : bounds[best + 2]]
        return None

    def _generate_orderings(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[_Ordering]:
        for feature in self.features:
            if count := len(self.terms.schema.features[feature].categories):
                indices = to_category_indices(self.terms.x[rows, feature], count)
                sizes = np.bincount(indices, minlength=count + 1)
                # Categories can differ in their mean, or in the slope of a main term.
                products = columns[:-1] * columns[-1]
                means = np.array([np.bincount(indices, p, count + 1) for p in products])
                means /= sizes + 1
                for keys in means[np.argsort(-(means**2) @ sizes, kind="stable")[:2]]:
                    keys[sizes == 0] = keys[sizes.argmax()]
                    yield _Ordering(feature, category_keys=keys)
            else:
                yield _Ordering(feature)
                if self.has_missing[feature] and np.isnan(self.terms.x[rows, feature]).any():
                    yield _Ordering(feature, -np.inf)

    def _gather_keys(
        self, orderings: list[_Ordering], rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and the standardized own terms, each with shape (orderings, rows)."""
        features = [ordering.feature for ordering in orderings]
        values = self.terms.x[rows, np.array(features)[:, None]]
        terms = np.array([self.numeric_terms.get(feature, 0) for feature in features])
        own_terms = _standardize_rows(self.terms.values[rows, terms[:, None]])
        keys = values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float64)
        for index, (feature, missing_key, category_keys) in enumerate(orderings):
            if category_keys is not None:
                categories = to_category_indices(values[index], len(category_keys) - 1)
                keys[index], own_terms[index] = category_keys[categories], 0
            elif self.has_missing[feature]:
                keys[index, np.isnan(values[index])] = missing_key
        return keys, own_terms


def _find_splits(sorted_keys: np.ndarray, min_rows: int) -> np.ndarray:
    """Return whether a split can follow each key but the last, along the last axis."""
    before, after = sorted_keys[..., :-1], sorted_keys[..., 1:]
    # The ordering with missing values last has the split that isolates them.
    is_split = (before != after) & (before > -np.inf)
    is_split[..., : min_rows - 1] = is_split[..., sorted_keys.shape[-1] - min_rows :] = False
    return is_split


def _standardize_rows(values: np.ndarray) -> np.ndarray:
    centered = values - values.sum(axis=1, keepdims=True) / values.shape[1]
    deviations = np.sqrt(np.vecdot(centered, centered) / values.shape[1])
    return centered / (deviations[:, None] + 1e-12)


def _spread_indices(counts: np.ndarray) -> np.ndarray:
    """Return a row of up to _POSITION_COUNT evenly spaced indices below each of `counts`.

    A row includes both ends, and repeats its last index if the count is below the row length.
    """
    steps, last = np.arange(min(counts.max(), _POSITION_COUNT)), counts[:, None] - 1
    return np.minimum(steps * np.maximum(last, _POSITION_COUNT - 1) // (_POSITION_COUNT - 1), last)


@cache
def _get_triangle_indices(size: int) -> tuple[np.ndarray, np.ndarray]:
    return np.triu_indices(size)


def _eliminate_columns(moments: np.ndarray, column_count: int) -> np.ndarray:
    """Return the penalized gains of fitting the last column, by Gaussian elimination.

    The first axis of `moments` is a Gram matrix's upper triangle, by rows. Overwrites `moments`.
    """
    gains = np.empty((column_count - 1, *moments.shape[1:]))
    for gain, size in zip(gains, range(column_count, 1, -1), strict=True):
        # The small ridge keeps a duplicate or constant column from gaining anything.
        pivot_row, factors = moments[1:size], moments[1:size] / (moments[0] + 1e-6)
        np.multiply(factors[-1], pivot_row[-1], out=gain)
        first, second = _get_triangle_indices(size - 1)
        update = factors.take(first, axis=0)
        update *= pivot_row.take(second, axis=0)
        moments = moments[size:]
        moments -= update
    return np.asarray(gains[0] + np.maximum(gains[1:] - _TERM_COST, 0).sum(axis=0))


def _make_node(ordering: _Ordering, keys: np.ndarray, position: int) -> Node:
    node = Node(0, 0, feature=ordering.feature)
    low, high = keys[position - 1 : position + 1]
    if ordering.category_keys is not None:
        *node.category_to_child, node.default_child = (
            (ordering.category_keys > low).astype(int).tolist()
        )
    elif high == np.inf:
        node.threshold, node.default_child = INFINITY_KEY, 1
    else:
        node.threshold = int(find_thresholds_between(np.array([low]), np.array([high]))[0])
        has_missing = ordering.missing_key in (keys[0], keys[-1])
        is_second = ordering.missing_key > 0 if has_missing else 2 * position < len(keys)
        node.default_child = int(is_second)
    return node
