"""Choosing a window's feature families, single features and regularisation on training rows.

Ridge regression stands in for the learner, since it has a closed form. Alternatives are compared
on inner folds, and a cheaper one is taken only if those show that it is no worse.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec import structs
lazy from scipy.linalg import cho_factor, cho_solve
lazy from scipy.special import expit, log_softmax
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import LogisticRegression

from ..common.blas import limit_blas_threads
from ..common.errors import KilofitError, require
from ..data.dataset import Dataset
from ..data.recordings import quantize_windows
from ..data.splits import make_folds
from ..model.schema import Schema
from ..model.window import Window
from ..model.window_features import WINDOW_FEATURES
from ..model.window_features.base import FeatureSet, QuantizedWindows
from ..model.window_features.convolution import group_by_kernel
from .augmentation import synthesize_windows
from .convolution import draw_convolution_features
from .windowing import name_features

DEFAULT_MAX_FEATURES = 200
# Selection reads a sample of about this many rows, so its time does not grow with the data.
_MAX_ROWS = 800
_INNER_FOLD_COUNT = 5
# With fewer rows than this, synthetic windows make up the difference, up to so many sample values.
_MIN_ROWS, _MAX_SYNTHETIC_CELLS = 400, 2_000_000
# Feature counts are halved down to this.
_MIN_FEATURES = 6
# A selection of n features may use n / this convolution kernels.
_FEATURES_PER_KERNEL = 4
# The fraction of the kernels or features that one round of elimination keeps.
_KEPT_FRACTION = 0.7
# An FFT's code and buffers are not worth less than this fraction of the selected features.
_MIN_SPECTRUM_FRACTION = 0.1
# Ridge penalties, per standardized feature.
_PENALTY, _TEACHER_PENALTY = 0.5, 0.05
_FAMILY_PENALTIES = (0.02, 0.5)
# An alternative is no worse if it adds at most this fraction of the loss, plus an absolute amount:
# an error rate, or a fraction of the target's variance.
_RELATIVE_TOLERANCE, _ERROR_TOLERANCE, _VARIANCE_TOLERANCE = 0.05, 0.003, 0.0005
# That must hold by this many standard errors.
_CONFIDENCE_Z = 1.645
# The width of the smoothed 0-1 loss, as a fraction of the mean absolute margin.
_MARGIN_WIDTH = 0.15
# From this many bytes of ring buffers, any families that need none count as cheaper.
_LARGE_RING_BYTES = 1024
# From the strongest, so that each fit starts from the previous one.
_REGULARISATIONS = (10.0, 1.0, 0.1)
_DEFAULT_REGULARISATION = 1.0


class _Fold(NamedTuple):
    training_rows: np.ndarray
    test_rows: np.ndarray


class FeatureSelection:
    """The features selected for a windowed dataset, in `data`."""

    def __init__(
        self,
        data: Dataset,
        seed: int = 0,
        max_features: int | None = None,
        keep_statistics: bool = False,
    ) -> None:
        max_features = DEFAULT_MAX_FEATURES if max_features is None else max_features
        require(max_features >= 1, f"max_features is {max_features}; expected at least 1.")
        assert data.window
        rows, windows = sample_rows(data.y, seed), quantize_windows(data)
        self._sample = data.select_rows(rows)
        self._seed, self._windows = seed, windows.select_rows(rows)
        self._window, x = add_convolutions(self._sample, self._windows, seed)
        self._x = _standardize_columns(x)
        self._is_regression = data.targets is not None
        if self._sample.targets is None:
            self._labels = np.unique(self._sample.y, return_inverse=True)[1]
            self._targets = np.eye(self._labels.max() + 1, dtype=np.float32)[self._labels]
        else:
            self._targets = _standardize_columns(self._sample.targets[:, None])
        self._folds = _make_inner_folds(self._sample, seed)
        # Each column's convolution kernel, from 1, or 0 for the other families.
        self._kernel_ids = np.zeros(x.shape[1], np.intp)
        first = len(self._window.features) - len(self._window.get_feature_set("convolution")[0])
        for index, columns in enumerate(group_by_kernel(self._window.features[first:]).values()):
            self._kernel_ids[first + np.array(columns)] = index + 1
        with limit_blas_threads():
            columns, self._fold_columns = self._select_columns(
                self._select_families(), max_features
            )
        if keep_statistics:
            columns = np.union1d(columns, self._window.group_by_family().get("statistics", columns))
        self.data = build_dataset(data, windows, self._window, columns)

    def select_regularisation(self) -> float:
        """Return logistic regression's penalty with the lowest log loss on the inner folds."""
        losses = dict.fromkeys(_REGULARISATIONS, 0.0)
        for (training_rows, test_rows), columns in zip(
            self._folds, self._fold_columns, strict=True
        ):
            x, y = self._x[:, columns].astype(np.float64), self._labels
            classes = np.unique(y[training_rows])
            test_rows = test_rows[np.isin(y[test_rows], classes)]
            if len(classes) < 2 or not len(test_rows):
                continue
            regression = LogisticRegression(max_iter=40, tol=1e-3, warm_start=True)
            for penalty in losses:
                with warnings.catch_warnings(), limit_blas_threads():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    warnings.filterwarnings("ignore", "The number of unique classes")
                    regression.set_params(alpha=penalty).fit(x[training_rows], y[training_rows])
                logits = regression.decision_function(x[test_rows])
                if logits.ndim == 1:
                    logits = np.column_stack([np.zeros_like(logits), logits])
                true_classes = classes.searchsorted(y[test_rows])
                losses[penalty] -= log_softmax(logits, 1)[range(len(logits)), true_classes].sum()
        return min(
            losses, key=lambda penalty: (losses[penalty], penalty != _DEFAULT_REGULARISATION)
        )

    def _select_families(self) -> np.ndarray:
        """Return the columns of the cheapest combination of families that is no worse than all."""
        columns = {name: np.array(group) for name, group in self._window.group_by_family().items()}
        if len(columns) == 1 or not self._folds:
            return np.arange(self._x.shape[1])
        # A family's weight is the square root of its size, so that no large one hides the others.
        weights = {name: len(group) ** 0.5 for name, group in columns.items()}
        grams = {
            name: _compute_gram(self._x[:, group]) / weights[name]
            for name, group in columns.items()
        }
        subsets = [
            names for count in range(len(columns)) for names in combinations(columns, count + 1)
        ]
        subsets.sort(key=self._estimate_cost)
        losses = []
        for names in subsets:
            gram: np.ndarray = np.stack([grams[name] for name in names]).sum(axis=0)
            gram = gram / sum(weights[name] for name in names)
            by_penalty = (self._cross_validate_gram(gram, penalty) for penalty in _FAMILY_PENALTIES)
            losses.append(min(by_penalty, key=np.mean))
            # Statistics suffice if they make no error, which is a smoothed loss of 0.5 or more.
            if names == ("statistics",) and not self._is_regression and losses[-1].max() < 0.5:
                break
        chosen = subsets[self._choose_cheapest(losses)]
        return np.sort(np.concatenate([columns[name] for name in chosen]))

    def _estimate_cost(self, families: tuple[str, ...]) -> tuple[bool, bool, int]:
        """Return a sort key: by RAM, then statistics alone, then by cycles."""
        groups = self._window.group_by_family()
        indices = [index for name in families for index in groups[name][:DEFAULT_MAX_FEATURES]]
        window = self._window.select_features(indices)
        ring_channels = {f.channel for f in window.features if WINDOW_FEATURES[f.kind].uses_ring}
        ring_bytes = 2 * window.size * len(ring_channels)
        return (
            ring_bytes >= _LARGE_RING_BYTES,
            families != ("statistics",),
            window.estimate_cycles(),
        )

    def _cross_validate_gram(self, gram: np.ndarray, penalty: float) -> np.ndarray:
        """Return the held-out rows' losses for ridge regression with the inner products `gram`."""
        outputs = []
        for training_rows, test_rows in self._folds:
            # The constant provides the intercept.
            columns = gram[:, training_rows] + 1
            solution = _solve_penalized(
                columns[training_rows], penalty, self._targets[training_rows]
            )
            outputs.append(columns[test_rows] @ solution)
        return self._compute_losses(outputs)

    def _select_columns(
        self, columns: np.ndarray, max_features: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the columns selected on all rows, and those selected on each inner fold."""
        counts = [min(max_features, len(columns))]
        while counts[-1] >= 2 * _MIN_FEATURES and self._folds:
            counts.append(counts[-1] // 2)
        paths = [
            list(self._eliminate_features(self._x[rows], self._targets[rows], columns, counts))
            for rows, _ in self._folds
        ]
        level = 0
        if len(counts) > 1:
            losses = [self._cross_validate_columns(level) for level in zip(*paths, strict=True)]
            level = len(counts) - 1 - self._choose_cheapest(losses[::-1])
        x, targets = self._augment_rows(columns)
        *_, selected = self._eliminate_features(x, targets, columns, counts[: level + 1])
        spectrum = self._window.group_by_family().get("spectrum", [])
        if 0 < np.isin(selected, spectrum).mean() < _MIN_SPECTRUM_FRACTION:
            columns = np.setdiff1d(columns, spectrum)
            *_, selected = self._eliminate_features(x, targets, columns, counts[: level + 1])
        return selected, [path[level] for path in paths]

    def _augment_rows(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and targets on which to select among `columns`.

        Of thousands of convolutions, some fit a few rows by chance, while a ridge model of them all
        is robust. So its outputs are the targets, on synthetic windows as well as the real ones.
        """
        cells_per_window = len(self._window.channels) * self._windows.lengths.mean()
        count = min(_MIN_ROWS - len(self._x), int(_MAX_SYNTHETIC_CELLS / cells_per_window))
        if count <= 0 or not self._kernel_ids[columns].any():
            return self._x, self._targets
        window = self._window.select_features(columns.tolist())
        real, synthetic = (
            window.compute_features(windows)
            for windows in (self._windows, synthesize_windows(self._windows, count, self._seed))
        )
        x = np.zeros((len(real) + count, self._x.shape[1]), np.float32)
        x[:, columns] = _standardize_columns(np.vstack([real, synthetic]), real)
        weights = _fit_ridge(self._x[:, columns], self._targets, _TEACHER_PENALTY)
        return x, x[:, columns] @ weights

    def _cross_validate_columns(self, fold_columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return the held-out rows' losses for ridge regression on each fold's own columns."""
        losses = []
        for penalty in _FAMILY_PENALTIES:
            outputs = []
            for (training_rows, test_rows), columns in zip(self._folds, fold_columns, strict=True):
                x, targets = self._x[:, columns], self._targets[training_rows]
                x -= x[training_rows].mean(axis=0)
                weights = _fit_ridge(x[training_rows], targets, penalty)
                outputs.append(x[test_rows] @ weights + targets.mean(axis=0))
            losses.append(self._compute_losses(outputs))
        return min(losses, key=np.mean)

    def _eliminate_features(
        self, x: np.ndarray, targets: np.ndarray, columns: np.ndarray, counts: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Yield at most each of the descending `counts` of columns, by recursive elimination.

        Whole kernels go first, since a kernel costs the same cycles for any number of features.
        """
        x, targets = x - x.mean(axis=0), targets - targets.mean(axis=0)
        for count in counts:
            max_kernels = max(count // _FEATURES_PER_KERNEL, 1)
            while True:
                kernel_ids = self._kernel_ids[columns]
                kernels = np.unique(kernel_ids[kernel_ids > 0])
                if len(kernels) <= max_kernels and len(columns) <= count:
                    break
                importances = (_fit_ridge(x[:, columns], targets, _PENALTY) ** 2).sum(axis=1)
                if len(kernels) > max_kernels:
                    totals = np.bincount(kernel_ids, importances)[kernels]
                    kept = _keep_largest(kernels, totals, max_kernels)
                    columns = columns[np.isin(kernel_ids, [0, *kept])]
                else:
                    columns = _keep_largest(columns, importances, count)
            yield columns

    def _compute_losses(self, fold_outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return each held-out row's squared error, or its 0-1 loss, smoothed to break ties."""
        outputs = np.concatenate(fold_outputs).astype(np.float64)
        targets = self._targets[np.concatenate([fold.test_rows for fold in self._folds])]
        if self._is_regression:
            return (outputs - targets)[:, 0] ** 2
        is_true = targets > 0
        margins = outputs[is_true] - outputs.max(axis=1, where=~is_true, initial=-1)
        return expit(-margins / (_MARGIN_WIDTH * np.abs(margins).mean() + 1e-12))

    def _choose_cheapest(self, losses: Sequence[np.ndarray]) -> int:
        """Return the index of the first adequate alternative. The last is the most complete.

        Few rows cannot show that a smaller alternative is no worse, so they keep the last.
        """
        floor = _VARIANCE_TOLERANCE if self._is_regression else _ERROR_TOLERANCE

        def compute_tolerance(reference: np.ndarray) -> float:
            return floor + _RELATIVE_TOLERANCE * float(reference.mean())

        def is_non_inferior(loss: np.ndarray) -> bool:
            excess = loss - losses[-1]
            standard_error = excess.std() / len(excess) ** 0.5
            return excess.mean() + _CONFIDENCE_Z * standard_error <= compute_tolerance(losses[-1])

        eligible = [index for index, loss in enumerate(losses) if is_non_inferior(loss)]
        best = min((losses[index] for index in eligible), key=np.mean)
        limit = best.mean() + compute_tolerance(best)
        return next(index for index in eligible if losses[index].mean() <= limit)


def sample_rows(y: np.ndarray, seed: int) -> np.ndarray:
    """Return at most _MAX_ROWS ascending row indices, with equal class sizes where possible."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    ranks = np.arange(len(y)) - y[by_class].searchsorted(y[by_class])
    return np.sort(by_class[np.argsort(ranks, kind="stable")[:_MAX_ROWS]])


def add_convolutions(
    data: Dataset, windows: QuantizedWindows, seed: int
) -> tuple[Window, np.ndarray]:
    """Return the window of all candidates, with the convolutions last, and their values."""
    assert data.window
    if "convolution" not in data.feature_families:
        return data.window, data.x
    drawn = FeatureSet(draw_convolution_features(windows, seed))
    values = structs.replace(data.window, features=drawn.features).compute_features(windows)
    return data.window.replace_family("convolution", drawn), np.hstack([data.x, values])


def _make_inner_folds(data: Dataset, seed: int) -> list[_Fold]:
    """Return folds that keep related rows together, or none if there are too few rows."""
    # The requested grouping may have only one group left in an outer fold.
    for group_by in dict.fromkeys([data.group_by, None]):
        try:
            split = make_folds(replace(data, group_by=group_by), _INNER_FOLD_COUNT, seed)
            # Each row's index stands in for its features, to find which rows a fold trains on.
            indexed = replace(data, x=np.arange(len(data.y)))
            return [
                _Fold(split.select_training_rows(indexed, fold).x, rows)
                for fold, rows in enumerate(split.held_out)
            ]
        except KilofitError:
            continue
    return []


def build_dataset(
    data: Dataset, windows: QuantizedWindows, candidates: Window, columns: np.ndarray
) -> Dataset:
    """Return `data` with only the features of `candidates` that the ascending `columns` index."""
    existing, added = np.split(columns, [columns.searchsorted(data.x.shape[1])])
    added_window = candidates.select_features(added.tolist())
    features = [data.schema.features[column] for column in existing] + name_features(added_window)
    return replace(
        data,
        schema=Schema(features, data.schema.classes, data.schema.label),
        x=np.hstack([data.x[:, existing], added_window.compute_features(windows)]),
        window=candidates.select_features(columns.tolist()),
        feature_families=(),
    )


def _standardize_columns(x: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Return float32 z-scores by the columns of `reference`, or of `x`. A constant one gives 0."""
    reference = x if reference is None else reference
    deviations = reference.std(axis=0, dtype=np.float64)
    centered = x - reference.mean(axis=0, dtype=np.float64)
    return (centered / np.where(deviations > 0, deviations, np.inf)).astype(np.float32)


def _keep_largest(items: np.ndarray, scores: np.ndarray, min_count: int) -> np.ndarray:
    """Return the sorted items that survive one round of elimination."""
    count = max(int(_KEPT_FRACTION * len(items)), min_count)
    return np.sort(items[np.argsort(-scores, kind="stable")[:count]])


def _compute_gram(x: np.ndarray) -> np.ndarray:
    return x @ x.T


def _solve_penalized(gram: np.ndarray, penalty: float, right_side: np.ndarray) -> np.ndarray:
    """Return `(gram + penalty * I)^-1 @ right_side`. Overwrites `gram`."""
    gram[np.diag_indices(len(gram))] += penalty
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right_side, check_finite=False)


def _fit_ridge(x: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return weights (columns, targets) for centered `x`, from the smaller of the two systems."""
    row_count, column_count = x.shape
    if row_count < column_count:
        return x.T @ _solve_penalized(
            _compute_gram(x), penalty * column_count, targets - targets.mean(axis=0)
        )
    return _solve_penalized(_compute_gram(x.T), penalty * column_count, x.T @ targets)
