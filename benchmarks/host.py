"""CPU times of kilofit and scikit-learn on large tables, and of whole commands."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sklearn.base import clone

from kilofit.boards.board import load_board
from kilofit.harness.devices import emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.verify import verify_model
from kilofit.trainer import TreeClassifier
from kilofit.trainer.learners import make_learner

from .counterparts import COUNTERPARTS
from .execution import measure_cpu_seconds, read_cpu_seconds
from .report import format_table
from .workloads import generate_table, to_frame

KILOFIT = Path(sys.executable).with_name("kilofit")
# (learner, rows, classes, hyperparameters of both libraries) of each fitting benchmark.
FIT_CASES = [
    *(("tree", 10_000, class_count, {}) for class_count in (4, 26, 200)),
    ("tree", 300_000, 4, {"max_depth": 10}),
    *(("forest", 10_000, class_count, {}) for class_count in (4, 26, 200)),
]
SKLEARN_PROGRAM = """
import json, sys
import pandas as pd
from sklearn.model_selection import cross_val_score
sys.path.append(sys.argv[2])
from counterparts import COUNTERPARTS
x = pd.read_csv("wide.csv")
y, estimator = x.pop("label"), COUNTERPARTS[sys.argv[1]]
print(json.dumps({"accuracy": cross_val_score(estimator, x, y).mean()}))
estimator.fit(x, y)
"""
# (learner, column count) of each prediction benchmark.
PREDICTION_CASES = [(name, 20) for name in ("tree", "id3", "forest", "bayes", "linear", "knn")]
PREDICTION_CASES += [("knn", 4)]
# Each command's arguments and repeat count. The number in a file's name is its row count.
COMMANDS = {
    "--help": 3,
    "run 300.csv": 3,
    "train 300.csv -o m.json": 3,
    "predict m.json 300.csv": 3,
    "train 100000.csv -o m.json": 1,
    "predict m.json 100000.csv": 1,
    "emit m.json -o c": 1,
    "tune 10000.csv --board uno --max-flash 2KB -o t.json": 1,
    "tune 10000.csv -o t.json": 1,
}


@dataclass(frozen=True)
class Timing:
    task: str
    seconds: float
    # None if scikit-learn has no equivalent task.
    sklearn_seconds: float | None = None
    note: str = ""


def run_benchmark() -> str:
    timings = [*time_fits(), *time_wide_tables(), *time_predictions()]
    timings += [time_verification(), *time_commands()]
    rows = [
        [t.task, _format_duration(t.seconds), _format_duration(t.sklearn_seconds), t.note]
        for t in timings
    ]
    return format_table(["Task", "kilofit", "scikit-learn", "Accuracy"], rows)


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def time_fits() -> list[Timing]:
    timings = []
    for name, row_count, class_count, parameters in FIT_CASES:
        x, y = generate_table(row_count + 5000, class_count=class_count)
        pair: Any = make_learner(name, parameters), clone(COUNTERPARTS[name])
        pair[1].set_params(**parameters)
        seconds = [measure_cpu_seconds(each.fit, x[5000:], y[5000:]) for each in pair]
        note = " against ".join(f"{each.score(x[:5000], y[:5000]):.1%}" for each in pair)
        depth = f" of depth {parameters['max_depth']}" if parameters else ""
        task = f"{name}{depth}: fit {row_count:,} × 20, {class_count} classes"
        timings.append(Timing(task, *seconds, note=note))
    return timings


def time_wide_tables() -> list[Timing]:
    """Time whole programs that read a table, validate on five folds and fit."""
    timings = []
    with TemporaryDirectory() as directory:
        write_table(Path(directory, "wide.csv"), 3000, 1000)
        for name in ("bayes", "knn"):
            seconds, accuracies = [], []
            for command in (
                [KILOFIT, "train", "wide.csv", "--model", name, "-o", "m.json", "--json"],
                [sys.executable, "-c", SKLEARN_PROGRAM, name, Path(__file__).parent],
            ):
                start = read_cpu_seconds()
                output = subprocess.run(command, cwd=directory, check=True, capture_output=True)
                seconds.append(read_cpu_seconds() - start)
                accuracies.append(f"{json.loads(output.stdout)['accuracy']:.1%}")
            task = f"`kilofit train --model {name}`, 3,000 × 1,000"
            timings.append(Timing(task, *seconds, note=" against ".join(accuracies)))
    return timings


def write_table(path: Path, row_count: int, column_count: int = 20) -> None:
    to_frame(*generate_table(row_count, column_count)).to_csv(path, index=False)


def time_predictions() -> list[Timing]:
    timings = []
    for name, column_count in PREDICTION_CASES:
        learner: Any = make_learner(name, {})
        estimator: Any = clone(COUNTERPARTS[name])
        if name == "forest":
            estimator.n_estimators = learner.trees
        x, y = generate_table(110_000, column_count)
        fitted = [each.fit(x[:10_000], y[:10_000]) for each in (learner, estimator)]
        seconds, sklearn_seconds = (
            measure_cpu_seconds(each.predict, x[10_000:], repeats=3) for each in fitted
        )
        timings.append(
            Timing(f"{name}: predict 100,000 × {column_count}", seconds, sklearn_seconds)
        )
    return timings


def time_verification() -> Timing:
    x, y = generate_table(10_000, 4)
    model = TreeClassifier(max_depth=10).fit(x, y).model_
    with emulated(build_firmware(model, load_board("microbit"))) as link:
        start = read_cpu_seconds()
        sample_count = verify_model(link, model, rows=x).samples
        elapsed = read_cpu_seconds() - start
    return Timing(f"verify {sample_count:,} × 4 on an emulated micro:bit", elapsed)


def time_commands() -> list[Timing]:
    def run_command(line: str) -> None:
        subprocess.run([KILOFIT, *line.split()], cwd=directory, check=True, capture_output=True)

    with TemporaryDirectory() as directory:
        for row_count in (300, 10_000, 100_000):
            write_table(Path(directory, f"{row_count}.csv"), row_count)
        return [
            Timing(f"`kilofit {line}`", measure_cpu_seconds(run_command, line, repeats=repeats))
            for line, repeats in COMMANDS.items()
        ]
