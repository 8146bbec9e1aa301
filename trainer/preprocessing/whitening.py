"""A sparse whitening matrix, which regresses each axis on a few earlier ones."""

import numpy as np

from ..model.distance import WEIGHT_SHIFT, WhiteningRow

_MAX_PARENTS = 4
# The gain in twice the log-likelihood that a parent must bring.
_MIN_GAIN = 6.0


def fit_whitening(
    residuals: np.ndarray, max_parent_count: int, shrinkage: float
) -> list[WhiteningRow]:
    """Return rows that decorrelate `residuals`, whose columns have a variance of at most about 1.

    The correlations are multiplied by `1 - shrinkage`. All rows together have at most
    `max_parent_count` parents: those that raise the likelihood most.
    """
    covariance = residuals.T @ residuals / len(residuals)
    variances = np.maximum(covariance.diagonal(), 1)
    covariance *= 1 - shrinkage
    np.fill_diagonal(covariance, variances)
    min_gain = _MIN_GAIN / len(residuals)
    paths = [_select_parents(covariance, axis, min_gain) for axis in range(len(covariance))]
    ranked = sorted((-gain, axis) for axis, path in enumerate(paths) for _, gain in path)
    counts = np.bincount([axis for _, axis in ranked[:max_parent_count]], minlength=len(paths))
    return [
        _build_row(covariance, axis, sorted(parent for parent, _ in path[: counts[axis]]))
        for axis, path in enumerate(paths)
    ]


def _select_parents(covariance: np.ndarray, axis: int, min_gain: float) -> list[tuple[int, float]]:
    """Return (parent, gain per row) in the order of greedy forward selection.

    A gain is capped by the previous one, so that the largest gains are a prefix.
    """
    covariances, variances = covariance[axis, : axis + 1], covariance.diagonal()[: axis + 1]
    path: list[tuple[int, float]] = []
    # The columns of a partial Cholesky factor, one per parent.
    factors = np.zeros((0, axis + 1))
    while len(path) < min(_MAX_PARENTS, axis):
        explained = covariances[:axis] ** 2 / (variances[:axis].clip(1e-9) * variances[axis])
        parent = int(explained.argmax())
        gain = -float(np.log1p(-explained[parent]))
        if gain < min_gain:
            break
        path.append((parent, min(gain, path[-1][1]) if path else gain))
        factor = covariance[parent, : axis + 1] - factors[:, parent] @ factors
        factor /= np.sqrt(variances[parent])
        covariances, variances = covariances - factor[axis] * factor, variances - factor**2
        factors = np.vstack([factors, factor])
    return path


def _build_row(covariance: np.ndarray, axis: int, parents: list[int]) -> WhiteningRow:
    slopes = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, axis])
    variance = covariance[axis, axis] - slopes @ covariance[parents, axis]
    weights = np.append(1, -slopes) * 2**WEIGHT_SHIFT / np.sqrt(variance)
    own, *others = np.rint(weights * min(127 / np.abs(weights).max(), 1)).astype(int).tolist()
    return WhiteningRow(max(own, 1), [p for p in zip(parents, others, strict=True) if p[1]])
