"""The rejection rate of --reject on real rows, on synthetic faults and on a withheld class."""

from collections import defaultdict

import numpy as np

from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.data.splits import make_folds
from kilofit.trainer.learners import make_learner
from kilofit.trainer.model.model import Model
from kilofit.trainer.training import train


def measure_rejection_rates(data: Dataset, learner: str) -> dict[str, float]:
    """Return the rate for each kind of input, over five folds held out of the calibration too."""
    rng, rejections = np.random.default_rng(0), defaultdict(list)
    for rows in make_folds(data, 5, seed=1).held_out:
        model = train(make_learner(learner, {}), data.exclude_rows(rows), reject=True)
        for kind, x in _generate_inputs(data, rows, rng).items():
            recording_ids = np.arange(len(x)).repeat(x.shape[1])
            samples = x.reshape(len(recording_ids), -1).astype(np.float32)
            features = model.extract_features(samples, recording_ids)
            rejections[kind].extend(_is_rejected(model, features))
    return {kind: float(np.mean(rejected)) for kind, rejected in rejections.items()}


def measure_withheld_rate(data: Dataset, learner: str) -> float:
    """Return the mean rejection rate of a class that is left out of training, over all classes."""
    rates = []
    for label in range(len(data.schema.classes)):
        other_classes = data.select_rows(np.flatnonzero(data.y != label))
        model = train(make_learner(learner, {}), other_classes, reject=True)
        rates.append(_is_rejected(model, data.x[data.y == label]).mean())
    return float(np.mean(rates))


def _is_rejected(model: Model, features: np.ndarray) -> np.ndarray:
    return model.classify(features).classes == len(model.schema.classes)


def _generate_inputs(
    data: Dataset, rows: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the real input of `rows` and each synthetic fault, as (rows, samples, columns)."""
    raw = (data.samples or data).x
    real = raw[rows, None]
    if data.window and data.window_starts is not None:
        real = raw[data.window_starts[rows, None] + np.arange(data.window.size)]
    low, high = np.nanmin(raw, axis=0), np.nanmax(raw, axis=0)
    center, width = (low + high) / 2, np.where(high > low, high - low, 1)
    row_count, _, column_count = real.shape
    signs = rng.choice([-1, 1], (row_count, 1, column_count)) * np.ones(real.shape)
    stuck = center + signs * width * rng.uniform(2, 5, (row_count, 1, column_count))
    column_mask = np.arange(column_count) == rng.integers(column_count, size=(row_count, 1, 1))
    return {
        "real": real,
        "saturated": signs * 32767,
        "all columns stuck": stuck,
        "one column stuck": np.where(column_mask, stuck, real),
        "tenfold gain": real * 10,
        "tenfold range": center + width * rng.uniform(-5, 5, real.shape),
    }
