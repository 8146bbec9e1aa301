"""Split criteria. The first axis of every array of class counts is the class.

A split's impurity decrease is the sum of its children's proxy scores minus the parent's. It is
weighted by the node's size: for the `gain` criterion, it is bits per row times the row count.
"""

import numpy as np

CRITERIA = ("gain", "gain-ratio", "gini", "chi2")
_EPSILON = 1e-300
# A smaller weight is a rounding error of 0.
_MIN_WEIGHT = 1e-9


def compute_xlog2x(values: np.ndarray) -> np.ndarray:
    """Return values * log2(values), which is 0 at 0."""
    if values.dtype.kind == "i" and values.max(initial=0) < len(_XLOG2X):
        return _XLOG2X.take(values)
    products = np.log2(np.maximum(values, _EPSILON))
    products *= values
    return products


_XLOG2X = compute_xlog2x(np.arange(1 << 15, dtype=np.float64))


def compute_proxy_score(
    criterion: str, counts: np.ndarray, parent_counts: np.ndarray
) -> np.ndarray:
    """Return minus the size-weighted impurity of `counts`, up to terms that cancel in a split.

    Only chi2 reads `parent_counts`, from which it derives the expected frequencies.
    """
    terms = compute_class_terms(criterion, counts, parent_counts).sum(axis=0)
    parent_size = parent_counts.sum(axis=0) if criterion == "chi2" else 0
    return combine_class_terms(criterion, terms, counts.sum(axis=0), parent_size)


def compute_class_terms(
    criterion: str, counts: np.ndarray, parent_counts: np.ndarray
) -> np.ndarray:
    """Return each class's term of the proxy score, element by element."""
    if criterion.startswith("gain"):
        return compute_xlog2x(counts)
    squares = np.square(counts, dtype=np.float64)
    return squares if criterion == "gini" else squares / np.maximum(parent_counts, _EPSILON)


def combine_class_terms(
    criterion: str, term_sum: np.ndarray, size: np.ndarray, parent_size: np.ndarray | int
) -> np.ndarray:
    """Return the proxy score of a node of weight `size`, whose class terms add up to `term_sum`."""
    if criterion.startswith("gain"):
        return term_sum - compute_xlog2x(size)
    mean = term_sum / np.maximum(size, _MIN_WEIGHT)
    return mean if criterion == "gini" else mean * parent_size


def compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy of the class distribution `counts`, in bits."""
    bits = -compute_proxy_score("gain", counts, counts) / np.maximum(counts.sum(axis=0), _EPSILON)
    return np.abs(bits)


def compute_z_score(chi_squared: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the Wilson-Hilferty normal approximation of the statistic `chi_squared`.

    It ranks tests in the same order as their p-values, but does not underflow on large datasets.
    """
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(chi_squared / degrees_of_freedom) - 1 + variance) / np.sqrt(variance)
