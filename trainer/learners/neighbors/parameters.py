"""The hyperparameters that the k-NN classifier and regressor share."""

from typing import get_args

from ...common.errors import require
from ...common.limits import MAX_K
from ...model.kernels.neighbor_search import SearchAlgorithm
from ..base import Estimator, define_estimator

DISTANCES = ("euclidean", "manhattan", "hamming", "correlation")


@define_estimator
class NeighborsEstimator(Estimator):
    name = "knn"

    k: int = 5
    distance: str = "euclidean"
    # "uniform", or "distance" to weight each vote by the inverse distance.
    votes: str = "uniform"
    # Whether to scale the columns: to the same range, or by relevance where that is more accurate.
    scale: bool = True
    # The host's search algorithm. All give the same predictions.
    search: SearchAlgorithm = "auto"
    # The number of principal components to project onto.
    pca: int | None = None
    # Bits per stored value. By default, the fewest that lose no accuracy.
    bits: int | None = None

    def _validate_hyperparameters(self) -> None:
        self._require_range("k", 1, MAX_K)
        self._require_choice("distance", *DISTANCES)
        self._require_choice("votes", "uniform", "distance")
        self._require_choice("scale", True, False)
        self._require_choice("search", *get_args(SearchAlgorithm))
        if self.bits is not None:
            self._require_choice("bits", *range(1, 9), 16)
        if self.pca is not None:
            self._require_range("pca", 1)
            require(
                self.distance != "hamming",
                f"pca is {self.pca}, but distance 'hamming' compares unprojected values. "
                "Remove one of the two.",
            )
