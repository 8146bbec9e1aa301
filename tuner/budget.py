"""Resource limits, and a model's resource usage."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..trainer.common.errors import KilofitError

_BYTES_PER_UNIT = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + unit: size for prefix, size in [("k", 2**10), ("m", 2**20)] for unit in ("", "b", "ib")
}
_SECONDS_PER_UNIT = {"us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}


class Cost(NamedTuple):
    """The resources that a call to `model_predict` needs, built with one --optimize value."""

    optimize: str
    flash: int
    # Includes the stack.
    ram: int = 0
    # The slowest row's time, or None if the emulator cannot count cycles.
    seconds: float | None = None
    # False for an estimate.
    measured: bool = True
    # For a windowed model, the slowest push. `seconds` also covers `model_finish`.
    push_seconds: float | None = None
    mean_seconds: float | None = None
    # An upper bound on the time of any input. Infinite if a limit needs one and there is none.
    bound_seconds: float | None = None

    @property
    def usage(self) -> tuple[float, float, float]:
        """Flash, RAM and time, in the order of `Budget.limits`."""
        return self.flash, self.ram, max(self.seconds or 0, self.bound_seconds or 0)


@dataclass(frozen=True)
class Budget:
    """Inclusive limits: `flash` and `ram` in bytes, and `seconds` per prediction."""

    flash: float = math.inf
    ram: float = math.inf
    seconds: float = math.inf

    @staticmethod
    def parse_limits(flash: str | None, ram: str | None, time: str | None) -> Budget:
        """Return the budget for option values such as "2KB", "256" and "1ms". None is unlimited."""
        size_format = "size in bytes or KB, such as 256 or 1.5KB"
        time_format = "time in us, ms or s, such as 500us or 1.5ms"
        return Budget(
            _parse_quantity("--max-flash", flash, _BYTES_PER_UNIT, size_format),
            _parse_quantity("--max-ram", ram, _BYTES_PER_UNIT, size_format),
            _parse_quantity("--max-time", time, _SECONDS_PER_UNIT, time_format),
        )

    @property
    def limits(self) -> tuple[float, float, float]:
        return self.flash, self.ram, self.seconds

    def compute_utilization(self, cost: Cost) -> float:
        """Return the largest ratio of usage to limit over flash, RAM and time."""
        return max(used / limit for used, limit in zip(cost.usage, self.limits, strict=True))

    def allows_cost(self, cost: Cost | None) -> bool:
        return cost is not None and self.compute_utilization(cost) <= 1

    def is_only_time_exceeded(self, cost: Cost) -> bool:
        untimed_cost = cost._replace(seconds=0, bound_seconds=None)
        return not self.allows_cost(cost) and self.allows_cost(untimed_cost)


def _parse_quantity(
    option: str, text: str | None, units: Mapping[str, float], expected_format: str
) -> float:
    if text is None:
        return math.inf
    # Case folding also maps the micro sign to the Greek letter mu.
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(\w*)\s*", text.casefold())
    if not match or match[2] not in units or not float(match[1]):
        raise KilofitError(f"{option} is {text!r}; expected a positive {expected_format}.")
    return float(match[1]) * units[match[2]]
