"""The k-nearest neighbors estimator."""

from typing import Literal

import numpy as np

from ...common.errors import require
from ...data.dataset import Dataset
from ...model.kernels.nearest_neighbors import NearestNeighbors
from ...model.learning.rows import find_row_shift
from ...model.learning.settings import Learning
from ..base import define_estimator
from ..incremental import IncrementalLearner
from ..search_space import MANY_AXES_THRESHOLD, ParameterRange
from .feature_space import FeatureSpace
from .learnable import (
    MAX_AUTO_BYTES,
    MAX_AUTO_PROTOTYPES,
    LearnableSpace,
    choose_row_shift,
    fit_discount,
    store_centroids,
)
from .metric_selection import MetricSelector
from .parameters import NeighborsEstimator
from .prototypes import MAX_PROTOTYPES, learn_prototypes
from .row_storage import store_rows

# Limits of the hyperparameter search.
_MAX_TUNED_PROTOTYPES, _MAX_TUNED_AXES, _MIN_ROWS_PER_PROTOTYPE = 1200, 16, 6
_MAX_CLASS_WEIGHT = 63


@define_estimator
class KNNClassifier(IncrementalLearner, NeighborsEstimator):
    """The k nearest training rows vote, or the nearest learned prototype decides."""

    # The number of learned prototypes to store in place of the training rows. With `learn`, "auto"
    # stores the rows if they fit a small device, and otherwise as many prototypes as do.
    prototypes: int | Literal["auto"] | None = None

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        class_count, row_count = len(data.schema.classes), len(data.y)
        # On large tables, more prototypes take most of the search time and gain little.
        max_prototypes = min(
            row_count // _MIN_ROWS_PER_PROTOTYPE, 100 + row_count // 14, _MAX_TUNED_PROTOTYPES
        )
        prototype_counts = range(class_count, max(max_prototypes, class_count) + 1)
        if self.learn is not None:
            # Later examples may differ in any feature, so nothing is projected or left out.
            metric = {"distance": "manhattan"} if data.window else {}
            return [
                ParameterRange(metric, "prototypes", prototype_counts),
                ParameterRange(metric | {"bits": 4}, "prototypes", prototype_counts),
                ParameterRange(metric, "k", [1, 5]),
            ]
        axis_count = FeatureSpace(data, "euclidean", scale=True, pca=None).axis_count
        # The fewer the axes, the more bits each needs.
        encodings = [{"bits": 4 if axis_count > 6 else 6}]
        has_many_axes, max_pca = axis_count > MANY_AXES_THRESHOLD, min(axis_count, _MAX_TUNED_AXES)
        if has_many_axes:
            encodings.append({"bits": 2})
        for pca in dict.fromkeys(round(max_pca * fraction) for fraction in (1, 0.75, 0.4)):
            if pca > 1:
                encodings.append({"pca": pca, "bits": 4 if pca > 4 else 6})
        ranges = [
            ParameterRange(encoding, "prototypes", prototype_counts, has_many_axes or index == 0)
            for index, encoding in enumerate(encodings)
        ]
        # Rounding merges some rows and metric selection drops some axes, so count 3 bits, not 5.
        min_table_bytes = len(np.unique(data.x, axis=0)) * axis_count * 3 // 8
        return [*ranges, ParameterRange({"bits": 5}, "k", [1, 5], True, min_table_bytes)]

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> NearestNeighbors:
        self._validate_hyperparameters()
        if self.learn is not None:
            return self._fit_learnable_kernel(data, weights)
        space = FeatureSpace(data, self.distance, self.scale, self.pca)
        if self.prototypes:
            bits = int(self.bits or 4)
            kernel = learn_prototypes(space, weights, int(self.prototypes), bits, self.random_state)
            kernel.search = self.search
            return kernel
        selector = MetricSelector(data, min(int(self.k), len(data.y)), self.random_state)
        space = selector.select_metric(space, int(self.bits or 8))
        bits = int(self.bits or selector.select_bit_width(space))
        kernel, _, rows = space.encode_rows(bits, data.x)
        self._store_training_rows(kernel, rows, data, weights)
        return kernel

    def _fit_learnable_kernel(self, data: Dataset, weights: np.ndarray | None) -> NearestNeighbors:
        space = LearnableSpace(data, self.distance, self.scale, self.pca)
        # A new person or room changes which window features separate the classes.
        if space.is_adaptable and not data.window:
            space = space.with_metric(space.compute_weights(), {})
        bits = int(self.bits or space.choose_bit_width())
        kernel, queries, rows = space.encode_rows(bits, data.x)
        count = self.prototypes
        if count == "auto":
            count = max(MAX_AUTO_BYTES * 8 // (rows.shape[1] * bits), len(data.schema.classes))
            count = min(count, MAX_AUTO_PROTOTYPES) if count < len(rows) else None
        if count:
            kernel.search = self.search
            store_centroids(kernel, queries, rows, data.y, int(count), self.random_state)
        else:
            self._store_training_rows(kernel, rows, data, weights)
        return kernel

    def _store_training_rows(
        self, kernel: NearestNeighbors, rows: np.ndarray, data: Dataset, weights: np.ndarray | None
    ) -> None:
        kernel.k = min(int(self.k), len(data.y))
        kernel.weighted, kernel.search = self.votes == "distance", self.search
        store_rows(kernel, rows, data.y, self.random_state)
        if weights is not None:
            class_weights = np.zeros(len(data.schema.classes))
            class_weights[data.y] = weights
            scaled = np.rint(class_weights / class_weights.max() * _MAX_CLASS_WEIGHT)
            kernel.class_weights = scaled.clip(1).astype(int).tolist()

    def _fit_learning(self, data: Dataset, kernel: NearestNeighbors, capacity: int) -> Learning:
        learning = Learning(capacity, int(self.spare_classes), find_row_shift(kernel, data.schema))
        if self.bits is None:
            learning.row_shift = choose_row_shift(learning, kernel, data, self.random_state)
        kernel.learned_discount = fit_discount(learning, kernel, data, self.random_state)
        return learning

    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        if self.prototypes is None or (self.prototypes == "auto" and self.learn is not None):
            return
        self._require_range("prototypes", 2, MAX_PROTOTYPES)
        require(
            self.bits in (None, *range(2, 9)),
            f"bits is {self.bits}; expected 2 to 8 with prototypes.",
        )
        # With `learn`, prototypes are centroids in the metric that `distance` and `scale` select.
        for name in ("votes",) if self.learn else ("distance", "votes", "scale"):
            value, default = getattr(self, name), getattr(KNNClassifier, name)
            require(
                value == default,
                f"{name} is {value!r}; expected {default!r} with prototypes, "
                "which learn their own metric.",
            )
        require(
            self.k in (1, KNNClassifier.k),
            f"k is {self.k}; expected 1 with prototypes, where the nearest one decides.",
        )
        require(
            self.distance != "hamming",
            "distance is 'hamming'; expected another with prototypes, which are means of rows.",
        )
