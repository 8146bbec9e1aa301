"""Accuracy on windows of real recordings, and the models' resource use on an Uno."""

from joblib import delayed

from kilofit.boards.board import load_board
from kilofit.harness.firmware import build_firmware
from kilofit.harness.measure import measure_model
from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.learners import make_learner
from kilofit.trainer.training import train

from .execution import run_parallel
from .report import format_table

LEARNERS = ("linear", "forest", "tree")


def run_benchmark(datasets: dict[str, Dataset]) -> str:
    rows = run_parallel(
        delayed(_measure_learner)(name, data, learner)
        for name, data in datasets.items()
        for learner in LEARNERS
    )
    header = ["Data", "`--model`", "Recording accuracy", "Window accuracy", "Flash", "RAM"]
    return format_table([*header, "Slowest push"], rows)


def _measure_learner(name: str, data: Dataset, learner: str) -> list[str]:
    """Return one table row. Accuracy is without the novelty detector, and resources with it."""
    validation = train(make_learner(learner, {}), data).validation
    assert validation and validation.recording_counts and data.samples
    correct_count, recording_count = validation.recording_counts
    accuracies = f"{correct_count / recording_count:.1%}", f"{validation.accuracy:.0%}"
    model, uno = train(make_learner(learner, {}), data, reject=True), load_board("uno")
    image = build_firmware(model, uno).image
    max_seconds = measure_model(model, uno, data.samples.x).cycles.max() / uno.clock
    resources = f"{image.flash:,}", f"{image.ram:,}", f"{max_seconds * 1e3:.1f} ms"
    return [name, learner, *accuracies, *resources]
