"""The threshold on held-out scores that gives a false-positive rate."""

import math
from numbers import Real

import numpy as np
lazy from scipy.special import bdtr

from ..common.errors import require
from ..data.dataset import Dataset

MIN_RATE, MAX_RATE = 1e-6, 0.5
# The accepted probability that a threshold's true rate is over twice the requested one.
_RISK = 0.03
# The fraction of the scores, from the highest, whose spread sets an extrapolation.
_TAIL_FRACTION, _MIN_TAIL_COUNT = 0.2, 10
# Few scores give a noisy estimate of the tail's exponent.
_EXPONENT_RANGE = 0.25, 0.75


def validate_rate(rate: object) -> None:
    require(
        isinstance(rate, Real) and MIN_RATE <= float(rate) <= MAX_RATE,
        f"--false-positive-rate is {rate!r}; expected a fraction from {MIN_RATE:f} to {MAX_RATE}, "
        "such as 0.01 for 1%.",
    )


def count_required_samples(rate: float) -> int:
    """Return the fewest independent scores whose maximum is a threshold for `rate`."""
    return math.ceil(max(math.log(_RISK) / math.log1p(-min(2 * rate, 0.9)), 1 / rate - 1))


def count_independent_rows(data: Dataset) -> int:
    """Return the row count, less what overlapping windows repeat."""
    window = data.window
    if not window or window.whole:
        return len(data.y)
    return math.ceil(len(data.y) * min(window.hop / window.size, 1))


def compute_quantile(scores: np.ndarray, rate: float) -> float:
    """Return the score that a new one exceeds with probability `rate`, or else the highest."""
    rank = min(math.ceil((len(scores) + 1) * (1 - rate)), len(scores))
    return float(np.sort(scores)[rank - 1])


def extrapolate_maximum(scores: np.ndarray, factor: float) -> float:
    """Return the likely maximum of `factor` times as many scores, along a Pareto tail."""
    tail = np.sort(scores)[-max(round(_TAIL_FRACTION * len(scores)), _MIN_TAIL_COUNT) :] + 1.0
    # Hill's estimator.
    exponent = np.log(tail / tail[0]).sum() / max(len(tail) - 1, 1)
    return float(tail[-1] * factor ** np.clip(exponent, *_EXPONENT_RANGE))


def compute_threshold(scores: np.ndarray, rate: float, sample_size: int) -> float:
    """Return a threshold that new scores exceed at about `rate`, and rarely at twice that.

    `sample_size` is the number of independent scores. If they are too few, the threshold is
    extrapolated.
    """
    required = count_required_samples(rate)
    if sample_size < required:
        return extrapolate_maximum(scores, required / sample_size)
    counts = np.arange(max(math.floor(rate * (sample_size + 1)), 1))
    is_safe = bdtr(counts, sample_size, min(2 * rate, 1)) <= _RISK
    exceeding_count = int(counts[is_safe].max(initial=0)) * len(scores) // sample_size
    return float(np.sort(scores)[-1 - exceeding_count])
