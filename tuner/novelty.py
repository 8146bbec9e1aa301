"""The size of a novelty detector's distance test under a budget."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from ..trainer.model.model import Model
from ..trainer.preprocessing.novelty_distance import DEFAULT_MAX_BYTES
from .budget import Budget
from .profiler import MIN_ROW_COUNT, ResourceProfiler

# The fraction of each limit that the distance test may take.
_MAX_UTILIZATION = 0.5


def choose_distance_bytes(
    fit_baseline: Callable[[int], Model], profiler: ResourceProfiler, budget: Budget
) -> int:
    """Return the table bytes of the distance test, or 0 if `budget` has no room for one.

    `fit_baseline` returns a minimal model whose distance test has the given table bytes.
    """
    if min(budget.limits) == math.inf:
        return DEFAULT_MAX_BYTES
    for max_bytes in (DEFAULT_MAX_BYTES, DEFAULT_MAX_BYTES // 4, DEFAULT_MAX_BYTES // 16):
        model = fit_baseline(max_bytes)
        assert model.novelty_detector
        ranges_only = replace(model.novelty_detector, distance_test=None)
        recordings = profiler.select_recordings(model, MIN_ROW_COUNT)
        cost, base_cost = (
            profiler.measure_cost(each, "size", recordings)
            for each in (model, replace(model, novelty_detector=ranges_only))
        )
        if cost and base_cost and budget.allows_cost(cost):
            extras = zip(cost.usage, base_cost.usage, budget.limits, strict=True)
            if all(used - base <= _MAX_UTILIZATION * limit for used, base, limit in extras):
                return max_bytes
    return 0
