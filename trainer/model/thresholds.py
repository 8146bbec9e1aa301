"""Sort keys, which order float32 values as integers, and thresholds between them.

A sort key is a float32's magnitude bits, complemented if the value is negative. A threshold is a
sort key too, and a value is below it when `key < threshold`. That means `x < t` for a positive t
and `x <= t` for a negative one. No threshold is 0, since that would separate -0 from +0.
"""

import math
import struct
from functools import lru_cache

import numpy as np

from ..common.errors import KilofitError

INFINITY_KEY = 0x7F800000
# Signalling NaNs with infinity's high 16 bits count as infinity, so those bits identify a NaN.
FIRST_NAN_KEY = 0x7F810000
MAGNITUDE_MASK = 0x7FFFFFFF


def to_sort_keys(x: np.ndarray) -> np.ndarray:
    bits = x.view(np.int32)
    return bits ^ ((bits >> 31) & MAGNITUDE_MASK)


def from_sort_keys(keys: np.ndarray | list[int]) -> np.ndarray:
    return to_sort_keys(np.asarray(keys, np.int32)).view(np.float32)


def is_missing(x: np.ndarray) -> np.ndarray:
    return (x.view(np.int32) & MAGNITUDE_MASK) >= FIRST_NAN_KEY


def to_category_indices(x: np.ndarray, category_count: int | np.integer | np.ndarray) -> np.ndarray:
    """Return each value's category index, or `category_count` if it is not a valid index."""
    with np.errstate(invalid="ignore"):
        is_valid = (x >= 0) & (x < category_count) & (np.floor(x) == x)
        return np.where(is_valid, x, category_count).astype(np.intp)


def decode_threshold(threshold: int) -> float:
    return math.copysign(struct.unpack("<f", struct.pack("<I", abs(threshold)))[0], threshold)


@lru_cache(1 << 16)
def format_comparison(threshold: int, below: bool = True) -> str:
    """Return the test for values below the threshold, or its negation, such as "< 2.5"."""
    operators = ("<", ">=") if threshold > 0 else ("<=", ">")
    shortest_digits = str(np.float32(decode_threshold(threshold))).removesuffix(".0")
    return f"{operators[not below]} {shortest_digits}"


def to_int16_threshold(threshold: int) -> int:
    """Return the integer t for which `x < t` holds for the same int16 values as the threshold."""
    value = min(max(decode_threshold(threshold), -32769.0), 32768.0)
    return math.ceil(value) if threshold > 0 else math.floor(value) + 1


def count_threshold_bytes(threshold: int) -> int:
    """Return how many high bytes of a float the comparison has to read."""
    return next(size for size in (1, 2, 3, 4) if threshold % 256 ** (4 - size) == 0)


def find_thresholds_above(values: np.ndarray) -> np.ndarray:
    """Return the lowest threshold that each float32 value is below."""
    return to_sort_keys(np.asarray(values, np.float32) + np.float32(0)).astype(np.int64) + 1


def find_thresholds_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a threshold in the middle half of each interval `low < high`.

    It has the fewest significant bytes, and among those it is nearest to the midpoint.
    """
    float_max = float(np.finfo(np.float32).max)
    start, end = (np.clip(np.asarray(v, np.float64), -float_max, float_max) for v in (low, high))
    width, target = end - start, (start + end) / 2
    # Short thresholds are dense around zero, where they would print as 2.35e-38.
    target = np.where(np.abs(target) < width / 64, np.copysign(width / 64, target), target)
    sign = np.where(target < 0, -1, 1)
    magnitude = np.abs(target).astype(np.float32).view(np.int32).astype(np.int64)
    lowest, highest = find_thresholds_above(low), find_thresholds_above(high) - 1
    best = lowest
    for step in (1, 1 << 8, 1 << 16, 1 << 24):
        # The target rounded down and up to a multiple of the step.
        pair = np.minimum((magnitude // step + np.array([[0], [1]])) * step, INFINITY_KEY)
        values = sign * pair.astype(np.int32).view(np.float32).astype(np.float64)
        pair = pair * sign
        is_valid = (np.abs(values - (start + end) / 2) <= width / 4) & (pair != 0)
        is_valid &= (lowest <= pair) & (pair <= highest)
        errors = np.where(is_valid, np.abs(values - target), np.inf)
        nearer = np.where(errors[1] < errors[0], pair[1], pair[0])
        best = np.where(is_valid.any(axis=0), nearer, best)
    return best


def validate_threshold(threshold: int, field: str) -> None:
    if not 0 < abs(threshold) <= INFINITY_KEY:
        raise KilofitError(
            f"{field} has the threshold {threshold}; expected a magnitude from 1 to {INFINITY_KEY}"
        )
