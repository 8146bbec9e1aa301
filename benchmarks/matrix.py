"""Each case's time in the commands, in Python, in C and in MicroPython, at two input sizes."""

import contextlib
import io
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from kilofit.boards.board import load_board
from kilofit.cli.main import app
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.measure import measure_model
from kilofit.trainer import Model
from kilofit.trainer.learners import choose_default_learner, make_learner

from .execution import measure_cpu_seconds
from .report import format_table, render_template
from .workloads import CASES, RECORDING_LENGTH, Case, generate_split

SCALES = (1, 10)
BOARD = "cortex-m0plus"
# The arguments of each command after `train`.
COMMANDS = {
    "predict": "predict model.json test.csv",
    "evaluate": "evaluate model.json test.csv",
    "explain": "explain model.json",
    "emit C": "emit model.json -o c",
    "emit MicroPython": "emit model.json -o . --lang micropython",
}
# The rows of a table that each device runs. A windowed model runs one recording.
DEVICE_ROW_COUNT = 20
# Each table's title and columns.
TABLES = {
    "Commands, in seconds": ["train", *COMMANDS, "verify"],
    "Python": [
        f"{figure}{library}"
        for figure in ("fit, s", "predict, ms", "score")
        for library in ("", " (scikit-learn)")
    ],
    "Generated code": ["C, cycles", "C, flash bytes", "MicroPython, µs", "Viper, µs"],
}

# A value for some columns of TABLES.
Figures = dict[str, float]


def run_benchmark(cases: Sequence[Case] = CASES) -> str:
    # The first run loads the modules and compiles the templates.
    measure_case(cases[0], SCALES[0])
    return format_results({case: [measure_case(case, s) for s in SCALES] for case in cases})


def format_results(results: Mapping[Case, list[Figures]]) -> str:
    """Return a table for each of TABLES. A cell has its value at each scale."""
    sections = []
    for title, columns in TABLES.items():
        rows = [
            [f"`{case.name}`", *(_format_cell(column, by_scale) for column in columns)]
            for case, by_scale in results.items()
            if columns[0] in by_scale[0]
        ]
        sections.append(f"### {title}\n\n{format_table(['Options', *columns], rows)}")
    return "\n".join(sections)


def _format_cell(column: str, by_scale: list[Figures]) -> str:
    def format_value(value: float) -> str:
        if column.startswith("score"):
            return f"{value:.3f}"
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

    return " / ".join(format_value(figures[column]) for figures in by_scale if column in figures)


def measure_case(case: Case, scale: int) -> Figures:
    print(f"  {case.name}, scale {scale}", file=sys.stderr)
    training, test = generate_split(case, scale)
    with TemporaryDirectory() as directory, contextlib.chdir(directory), threadpool_limits(1):
        training.to_csv("training.csv", index=False)
        test.to_csv("test.csv", index=False)
        figures = dict(_time_commands(case, includes_verify=scale == SCALES[0]))
        rows = _to_inputs(test)[: RECORDING_LENGTH if case.is_windowed else DEVICE_ROW_COUNT]
        figures.update(_time_generated_code(Model.load("model.json"), rows))
        if not case.options:
            figures.update(_time_estimators(case, training, test))
    return figures


def _to_inputs(table: pd.DataFrame) -> np.ndarray:
    return np.ascontiguousarray(table.filter(regex=r"^x\d"), np.float32)


def _time_commands(case: Case, includes_verify: bool) -> Iterator[tuple[str, float]]:
    def run_command(line: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            status = app(line.split(), standalone_mode=False)
        if status:
            raise AssertionError(f"`kilofit {line}` gave the exit status {status}; expected 0.")

    options = f"{case.name} --label label" + (" --group recording" if case.is_windowed else "")
    lines = {"train": f"train training.csv --test test.csv -o model.json {options}", **COMMANDS}
    if includes_verify:
        lines["verify"] = f"verify model.json --board {BOARD} --all"
    for column, line in lines.items():
        yield column, measure_cpu_seconds(run_command, line)


def _time_generated_code(model: Model, rows: np.ndarray) -> Iterator[tuple[str, float]]:
    """Measure the model's C, the `model.py` in the current directory, and then its viper form."""
    profile = measure_model(model, load_board(BOARD), rows)
    yield "C, cycles", float(np.mean(profile.cycles))
    yield "C, flash bytes", profile.flash
    timer = render_template(
        "call_timer.py.j2",
        row_count=len(rows),
        feature_count=rows.shape[1],
        is_windowed=bool(model.window),
    )
    Path("timer.py").write_text(timer, "utf-8")
    Path("rows.bin").write_bytes(rows.tobytes())
    command = ["micropython", "-X", "heapsize=256M", "timer.py"]
    yield "MicroPython, µs", float(subprocess.check_output(command))
    source = emit_sources(model, EmitOptions("micropython", optimize="speed"))["model.py"]
    Path("model.py").write_text(source, "utf-8")
    yield "Viper, µs", float(subprocess.check_output(command))


def _time_estimators(
    case: Case, training: pd.DataFrame, test: pd.DataFrame
) -> Iterator[tuple[str, float]]:
    name = case.learner or choose_default_learner({}, False, case.task)
    estimators: dict[str, Any] = {"": make_learner(name, {}, case.task)}
    if case.counterpart is not None:
        estimators[" (scikit-learn)"] = clone(case.counterpart)
    x, y, test_x = _to_inputs(training), training["label"].to_numpy(), _to_inputs(test)
    for library, estimator in estimators.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield f"fit, s{library}", measure_cpu_seconds(estimator.fit, x, y)
        seconds = measure_cpu_seconds(estimator.predict, test_x, repeats=3)
        yield f"predict, ms{library}", seconds * 1000
        if case.task == "anomaly":
            score = roc_auc_score(test["label"], -estimator.score_samples(test_x))
        else:
            score = estimator.score(test_x, test["label"])
        yield f"score{library}", float(score)
