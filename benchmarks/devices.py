"""Cycles, flash and RAM on emulated CPUs, for kilofit and for the best peer in each case."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from joblib import delayed
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from kilofit.boards.analysis.profile import profile_program
from kilofit.boards.board import load_board
from kilofit.boards.image import MemoryLimitError
from kilofit.trainer import (
    BayesClassifier,
    ForestClassifier,
    KNNClassifier,
    TreeClassifier,
    from_sklearn,
)
from kilofit.trainer.common.errors import KilofitError

from .datasets import Split
from .execution import run_parallel
from .implementations import (
    Implementation,
    export_emlearn_neighbors,
    export_float_trees,
    export_gaussian_baseline,
    export_int16_trees,
    export_kilofit_model,
    export_tl2cgen_trees,
)
from .report import format_table

BOARD_FILES = {"AVR": "avr.toml", "Cortex-M0+": "m0plus.toml"}
CPU_COLORS = "#1f6fb2", "#e08a1e"
MAX_ROWS = 100
# Tracing takes seconds per million cycles, so the slowest implementations run on fewer rows.
MAX_TRACED_CYCLES = 20_000_000
SAME_MODEL, OWN_TRAINING = "The same scikit-learn model", "Each tool's own training"


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    kilofit: Implementation
    peers: list[Implementation]
    # What the predictions are scored against: scikit-learn's predictions, or the true classes.
    expected: np.ndarray
    # Whether a call may take so long that fewer than MAX_ROWS should be traced.
    is_slow: bool = False


@dataclass(frozen=True)
class Measurement:
    tool: str
    cycles: float
    flash: int
    ram: int
    # The tool's predictions on the host, for every test row.
    predictions: np.ndarray


@dataclass(frozen=True)
class Result:
    case: Case
    dataset: str
    cpu: str
    # None if the model does not fit the device.
    kilofit: Measurement | None
    # Among the peers that fit the device and reproduce their host predictions on it.
    fastest_peer: Measurement | None
    smallest_peer: Measurement | None


def run_benchmark(splits: list[Split], chart_path: Path) -> str:
    jobs = [delayed(measure_cases)(make, split) for make in CASE_FACTORIES for split in splits]
    results = [result for batch in run_parallel(jobs) for result in batch]
    results.sort(key=lambda result: result.case.group != SAME_MODEL)
    draw_chart(results, chart_path)
    return format_section(results)


def make_tree_cases(kind: str, input_type: str, split: Split) -> list[Case]:
    if kind == "tree":
        learner = TreeClassifier(max_depth=10)
        estimator = DecisionTreeClassifier(criterion="entropy", max_depth=10, random_state=0)
    else:
        learner = ForestClassifier(trees=10, max_depth=6)
        estimator = RandomForestClassifier(10, max_depth=6, random_state=0)
    if input_type == "int16":
        split = split.to_int16()
        peers = export_int16_trees(estimator, split)
    else:
        peers = export_float_trees(estimator, split)
        peers += [export_tl2cgen_trees(estimator, split, quantize) for quantize in (False, True)]
    imported, predictions = from_sklearn(estimator, split.train_x), estimator.predict(split.test_x)
    trained = learner.fit(split.train_x, split.train_y).model_
    return [
        Case(
            group,
            f"{kind}, {input_type}, {optimize}",
            export_kilofit_model(model, split, optimize, input_type),
            peers,
            expected,
        )
        for group, model, optimize, expected in [
            (SAME_MODEL, imported, "speed", predictions),
            (SAME_MODEL, imported, "size", predictions),
            (OWN_TRAINING, trained, "speed", split.test_y),
        ]
    ]


def make_bayes_cases(split: Split) -> list[Case]:
    model = BayesClassifier().fit(split.train_x, split.train_y).model_
    kilofit, peer = export_kilofit_model(model, split, "size"), export_gaussian_baseline(split)
    return [Case(OWN_TRAINING, "Bayes, float, size", kilofit, [peer], split.test_y)]


def make_knn_cases(split: Split) -> list[Case]:
    model = KNNClassifier(k=5).fit(split.train_x, split.train_y).model_
    kilofit, peer = export_kilofit_model(model, split, "size"), export_emlearn_neighbors(split)
    return [Case(OWN_TRAINING, "5-NN, float, size", kilofit, [peer], split.test_y, is_slow=True)]


CASE_FACTORIES: list[Callable[[Split], list[Case]]] = [
    *(partial(make_tree_cases, k, i) for k in ("tree", "forest") for i in ("float", "int16")),
    make_bayes_cases,
    make_knn_cases,
]


def measure_cases(make_cases: Callable[[Split], list[Case]], split: Split) -> list[Result]:
    """Measure cases that have the same peers."""
    cases, results = make_cases(split), []
    for cpu in BOARD_FILES:
        measure = partial(measure_implementation, cpu=cpu, is_slow=cases[0].is_slow)
        peers = list(filter(None, map(measure, cases[0].peers)))
        fastest = min(peers, key=lambda peer: peer.cycles, default=None)
        smallest = min(peers, key=lambda peer: peer.flash, default=None)
        results += [
            Result(case, split.name, cpu, measure(case.kilofit), fastest, smallest)
            for case in cases
        ]
    return results


def measure_implementation(
    implementation: Implementation, cpu: str, is_slow: bool
) -> Measurement | None:
    """Return None if the code does not fit the device, or if it is a peer's and fails there."""
    board = load_board(Path(__file__).parent / "boards" / BOARD_FILES[cpu])
    tool, sources, rows, predictions = implementation
    try:
        row_count = MAX_ROWS
        if is_slow:
            first_call = profile_program(board, sources, rows[:1])
            row_count = int(np.clip(MAX_TRACED_CYCLES // first_call.cycles[0], 3, MAX_ROWS))
        profile = profile_program(board, sources, rows[:row_count])
    except MemoryLimitError:
        return None
    except KilofitError:
        if tool == "kilofit":
            raise
        return None
    agreement = np.mean(profile.predictions == predictions[:row_count])
    if tool == "kilofit" and agreement < 1:
        raise AssertionError(f"The {cpu}'s predictions differ from the host's.")
    # A float peer may round a threshold differently on the device.
    if agreement < 0.95:
        return None
    return Measurement(tool, float(profile.cycles.mean()), profile.flash, profile.ram, predictions)


def _group_results(results: list[Result], group: str) -> dict[tuple[str, str], list[Result]]:
    """Return the results of all data sets by (case name, CPU), in table order."""
    results = [result for result in results if result.case.group == group]
    return {
        (name, cpu): [result for result in results if (result.case.name, result.cpu) == (name, cpu)]
        for name in dict.fromkeys(result.case.name for result in results)
        for cpu in BOARD_FILES
    }


def _select_comparable(results: list[Result]) -> list[Any]:
    return [result for result in results if result.kilofit and result.fastest_peer]


def _compute_speedup(results: list[Result]) -> float:
    comparable = _select_comparable(results)
    return geometric_mean(r.fastest_peer.cycles / r.kilofit.cycles for r in comparable)


def _compute_flash_ratio(results: list[Result], peer: str = "smallest_peer") -> float:
    comparable = _select_comparable(results)
    return geometric_mean(r.kilofit.flash / getattr(r, peer).flash for r in comparable)


def _format_match_rate(results: list[Result], side: str) -> str:
    rates = (
        np.mean(getattr(result, side).predictions == result.case.expected)
        for result in _select_comparable(results)
    )
    return f"{fmean(rates):.1%}"


def _format_pair(kilofit: Measurement | None, peer: Measurement | None, field: str) -> str:
    return " / ".join(f"{getattr(side, field):,.0f}" if side else "–" for side in (kilofit, peer))


def _format_summary(results: list[Result], group: str) -> str:
    rate_name = "Agreement" if group == SAME_MODEL else "Accuracy"
    header = ["Model", "CPU", "Speedup", "Flash, of fastest", "Flash, of smallest", "Max RAM"]
    rows = [
        [
            *key,
            f"{_compute_speedup(batch):.1f}×",
            f"{_compute_flash_ratio(batch, 'fastest_peer'):.2f}×",
            f"{_compute_flash_ratio(batch):.2f}×",
            f"{max(result.kilofit.ram for result in batch if result.kilofit)} B",
            " / ".join(_format_match_rate(batch, side) for side in ("kilofit", "fastest_peer")),
            len(_select_comparable(batch)),
        ]
        for key, batch in _group_results(results, group).items()
    ]
    return format_table([*header, f"{rate_name}, kilofit / peer", "Data sets"], rows)


def format_section(results: list[Result]) -> str:
    parts = []
    for group in (SAME_MODEL, OWN_TRAINING):
        parts += [f"### {group}\n", _format_summary(results, group)]
    header = ["Model", "CPU", *dict.fromkeys(result.dataset for result in results)]
    for title, format_cell in (
        ("Cycles, kilofit / fastest", lambda r: _format_pair(r.kilofit, r.fastest_peer, "cycles")),
        ("Flash, kilofit / smallest", lambda r: _format_pair(r.kilofit, r.smallest_peer, "flash")),
    ):
        rows = [
            [f"{prefix} {name}", cpu, *map(format_cell, batch)]
            for prefix, group in (("imported", SAME_MODEL), ("trained", OWN_TRAINING))
            for (name, cpu), batch in _group_results(results, group).items()
        ]
        parts += [f"### {title} peer\n", format_table(header, rows)]
    return "\n".join(parts)


def draw_chart(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    subfigures = figure.subfigures(2, 1, height_ratios=[4, 3.2], squeeze=False)[:, 0]
    metrics = [
        ("Times fewer cycles than the fastest peer", _compute_speedup, "{:.1f}×"),
        ("Flash, as a fraction of the smallest peer's", _compute_flash_ratio, "{:.2f}"),
    ]
    for subfigure, group in zip(subfigures, (SAME_MODEL, OWN_TRAINING), strict=True):
        batches = _group_results(results, group)
        names = list(dict.fromkeys(name for name, _ in batches))
        panels = subfigure.subplots(1, 2, sharey=True)
        for axes, (title, compute_ratio, label_format) in zip(panels, metrics, strict=True):
            for cpu, offset, color in zip(BOARD_FILES, (-0.2, 0.2), CPU_COLORS, strict=True):
                ratios = [compute_ratio(batches[name, cpu]) for name in names]
                positions = np.arange(len(names)) + offset
                bars = axes.barh(positions, ratios, 0.38, label=cpu, color=color)
                axes.bar_label(bars, fmt=label_format, padding=3)
            axes.axvline(1, color="#444444", linestyle=":", linewidth=1)
            axes.set_title(title, fontsize="medium")
            axes.margins(x=0.12)
            axes.spines[["top", "right"]].set_visible(False)
        subfigure.suptitle(group, fontweight="bold")
        panels[0].set_yticks(range(len(names)), names)
        panels[0].invert_yaxis()
        if group == SAME_MODEL:
            panels[0].legend(frameon=False, loc="lower right")
    # A fixed salt and no metadata make the file reproducible.
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
