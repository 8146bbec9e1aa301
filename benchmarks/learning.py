"""Accuracy after teaching new classes and new people, and the cycles that learning takes.

python -m benchmarks.learning DATA_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np

from kilofit.boards.analysis.profile import profile_program
from kilofit.boards.board import load_board
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer import AnomalyDetector, BayesClassifier, KNNClassifier
from kilofit.trainer.data.recordings import compute_model_inputs, extract_windows
from kilofit.trainer.model.learning.state import LearningState
from kilofit.trainer.model.model import Model
from kilofit.trainer.preprocessing.windowing import to_windows
from kilofit.trainer.reading import read_labelled, read_training
from kilofit.trainer.training import fit_model

from .datasets import RECORDING_DIRECTORIES, Split, load_splits
from .report import format_table, render_template

EXAMPLE_COUNT = 15
_PEOPLE = ("A", "Clay", "Jon")


def _make_classifiers() -> dict[str, KNNClassifier | BayesClassifier]:
    return {
        "default": KNNClassifier(learn=EXAMPLE_COUNT, spare_classes=1, prototypes="auto"),
        "`bayes`": BayesClassifier(learn=EXAMPLE_COUNT, spare_classes=1),
    }


def _teach_each_class(split: Split, learner: KNNClassifier | BayesClassifier) -> list[str]:
    results = []
    for label in np.unique(split.train_y):
        is_new, is_tested = split.train_y == label, split.test_y == label
        learner.fit(split.train_x[~is_new], split.train_y[~is_new])
        before = learner.predict(split.test_x) == split.test_y
        learner.partial_fit(split.train_x[is_new][:EXAMPLE_COUNT], [label] * EXAMPLE_COUNT)
        after = learner.predict(split.test_x) == split.test_y
        results.append([after[is_tested].mean(), (before * 1.0 - after)[~is_tested].mean()])
    recalls, losses = 100 * np.array(results).T
    return [
        f"{learner.learning_state_.store.state_size:,}",
        f"{recalls.mean():.0f}% ({recalls.min():.0f}%)",
        f"{losses.mean():.1f} ({losses.max():.1f})",
        f"{np.sum((recalls >= 85) & (losses <= 3))} of {len(recalls)}",
    ]


def _teach_person(data_directory: Path, person: str) -> list[str]:
    paths = {name: data_directory / RECORDING_DIRECTORIES[name] for name in _PEOPLE}
    training = read_training([paths[name] for name in _PEOPLE if name != person])
    data = to_windows(training.data, "whole", None, training.segment_ids)
    model = fit_model(KNNClassifier(learn=12, spare_classes=1, distance="manhattan"), data)
    assert data.window
    read = read_labelled([paths[person]], training.data.schema)
    test = extract_windows(read.data, data.window, data.schema.features, read.segment_ids, print)
    x, accuracies = compute_model_inputs(model, test), []
    recordings = np.array([np.flatnonzero(test.y == label) for label in np.unique(test.y)])
    for taught in recordings.T:
        state = LearningState(model)
        labels = [state.add_class(test.schema.classes[label]) for label in test.y[taught]]
        state.learn_examples(x[taught], labels)
        accuracies.append(np.delete(state.to_model().predict_indices(x) == test.y, taught).mean())
    values = np.mean(model.predict_indices(x) == test.y), np.mean(accuracies), min(accuracies)
    return [*(f"{value:.0%}" for value in values), str(LearningState(model).store.state_size)]


def _count_cycles(model: Model, x: np.ndarray, labels: np.ndarray, board: str) -> list[str]:
    """Return the most cycles of each call: `learn` while the state fills, and the others after."""
    calls = np.zeros(3 * len(x), [("x", "<f4", x.shape[1:]), ("label", "<i4")])
    calls["x"] = np.tile(x, (3, 1))
    calls["label"] = np.concatenate([labels, np.repeat([-1, -2], len(x))])
    sources = emit_sources(model, EmitOptions(name="measured"))
    sources["probe_glue.c"] = render_template("learning.c.j2")
    rows = calls.view(np.uint8).reshape(len(calls), -1)
    cycles = profile_program(load_board(board), sources, rows).cycles.reshape(3, -1).max(axis=1)
    return [f"{count:,}" for count in cycles[::-1]]


def _measure_costs(splits: dict[str, Split]) -> list[list[str]]:
    rows = []
    for name, table, learner in [
        ("default", "digits", KNNClassifier(prototypes="auto", learn=EXAMPLE_COUNT)),
        ("`knn`", "wine", KNNClassifier(learn=EXAMPLE_COUNT)),
        ("`knn --prototypes 3`", "wine", KNNClassifier(prototypes=3, learn=EXAMPLE_COUNT)),
        ("`bayes`", "wine", BayesClassifier(learn=EXAMPLE_COUNT)),
        ("`--task anomaly`", "wine", AnomalyDetector(learn=EXAMPLE_COUNT)),
    ]:
        split, is_detector = splits[table], isinstance(learner, AnomalyDetector)
        is_trained = split.train_y == 0 if is_detector else slice(None)
        model = learner.fit(split.train_x[is_trained], split.train_y[is_trained]).model_
        x, labels = split.test_x[:54], split.test_y[:54] * (not is_detector)
        cycles = [_count_cycles(model, x, labels, board) for board in ("uno", "cortex-m0plus")]
        rows.append([name, table, *(" / ".join(pair) for pair in zip(*cycles, strict=True))])
    return rows


def run_benchmark(data_directory: Path) -> str:
    splits = {split.name: split for split in load_splits(data_directory)}
    class_rows = [
        [table, name, *_teach_each_class(splits[table], learner)]
        for table in ("digits", "wine", "iris", "letter")
        for name, learner in _make_classifiers().items()
    ]
    class_header = ["State", "Recall (lowest)", "Points lost (most)", "Classes at 85% and 3 points"]
    people_header = ["Person", "Before", "After", "Worst choice", "State"]
    cost_header = ["Model", "Table", "`predict`", "`predict_learned`", "`learn`"]
    return "\n".join(
        [
            format_table(["Table", "Model", *class_header], class_rows),
            format_table(people_header, ([p, *_teach_person(data_directory, p)] for p in _PEOPLE)),
            format_table(cost_header, _measure_costs(splits)),
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(run_benchmark(Path(sys.argv[1])))
