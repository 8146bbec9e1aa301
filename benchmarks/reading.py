"""CPU time and peak memory of reading a table of ten numeric columns and a label."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from kilofit.trainer.reading import read_training

from .execution import measure_cpu_seconds, measure_peak_bytes
from .report import format_table

ROW_COUNTS = (100_000, 1_000_000)


def run_benchmark() -> str:
    rng, rows = np.random.default_rng(0), []
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for row_count in ROW_COUNTS:
            frame = pd.DataFrame(rng.normal(0, 50, (row_count, 10)).round(3)).add_prefix("x")
            frame["label"] = rng.choice(["walk", "run", "rest"], row_count)
            csv = frame.to_csv(index=False, lineterminator="\n")
            for name, content in (("Clean CSV", csv), ("Serial log", _to_serial_log(csv))):
                size = _format_megabytes(path.write_bytes(content.encode()))
                cpu_time = _time_call(read_training, [path])
                memory = _format_megabytes(measure_peak_bytes(read_training, [path]))
                pandas_time = _time_call(pd.read_csv, path) if content is csv else ""
                rows.append([name, f"{row_count:,}", size, cpu_time, memory, pandas_time])
    return format_table(["File", "Rows", "Size", "Time", "Memory", "`pandas.read_csv` alone"], rows)


def _to_serial_log(csv: str) -> str:
    """Add a serial monitor's timestamps, and an invalid cell and a reset every 5,000 rows."""
    lines = csv.splitlines()
    for index in range(5, len(lines), 5000):
        lines[index] = "ERR," + lines[index].partition(",")[2]
        lines[index + 1] = lines[0]
    return "".join(f"12:34:56.789 -> {line}\r\n" for line in ["Starting...", *lines])


def _time_call(function: Callable[..., Any], *arguments: Any) -> str:
    """Return the minimum CPU time of three calls, formatted."""
    return f"{measure_cpu_seconds(function, *arguments, repeats=3):.2f} s"


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:.0f} MB"
