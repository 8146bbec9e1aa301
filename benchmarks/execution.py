"""Runs calls on the host: in parallel, or measuring their time or peak memory."""

import gc
import os
import time
import tracemalloc
from collections.abc import Callable, Iterable
from timeit import repeat
from typing import Any

from joblib import Parallel


def run_parallel(jobs: Iterable[Any]) -> list[Any]:
    """Return the results of joblib's delayed calls, using every core."""
    return list(Parallel(-1)(jobs))


def measure_seconds(
    function: Callable[..., Any],
    *arguments: Any,
    repeats: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the minimum time of `repeats` calls, with the garbage collector enabled."""
    return min(repeat(lambda: function(*arguments), gc.enable, clock, repeats, number=1))


def read_cpu_seconds() -> float:
    """Return the CPU time of this process and of its terminated child processes."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> float:
    return measure_seconds(function, *arguments, repeats=repeats, clock=read_cpu_seconds)


def measure_peak_bytes(function: Callable[..., Any], *arguments: Any) -> int:
    tracemalloc.start()
    function(*arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes
