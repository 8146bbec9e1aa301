"""Generated data, and a benchmark case for each task, learner and window feature family."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from kilofit.trainer.learners import LEARNERS, REGRESSORS
from kilofit.trainer.model.window_features import FAMILIES

from .counterparts import COUNTERPARTS

COLUMN_COUNT, CLASS_COUNT, CHANNEL_COUNT = 20, 4, 3
WINDOW_SIZE, RECORDING_LENGTH = 64, 250
# The training rows of a table, and the recordings of a signal, at scale 1.
ROW_COUNT, RECORDING_COUNT = 1000, 20

# Ensembles and networks have the size of kilofit's defaults.
_CLASSIFIERS = COUNTERPARTS | {
    "forest": RandomForestClassifier(50, random_state=0),
    "boost": HistGradientBoostingClassifier(max_iter=60, random_state=0),
    "mlp": make_pipeline(StandardScaler(), MLPClassifier((32,), random_state=0)),
}
_REGRESSORS = {
    "linear": make_pipeline(StandardScaler(), RidgeCV()),
    "knn": make_pipeline(StandardScaler(), KNeighborsRegressor()),
    "tree": DecisionTreeRegressor(random_state=0),
    "forest": RandomForestRegressor(REGRESSORS["forest"]().get_params()["trees"], random_state=0),
    "boost": HistGradientBoostingRegressor(max_iter=60, random_state=0),
    "mlp": make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(32,), random_state=0)),
}


@dataclass(frozen=True)
class Case:
    task: str
    # Empty for the task's default.
    learner: str
    # The other options of `kilofit train`.
    options: str = ""
    # The unfitted scikit-learn estimator for the same job, if there is one.
    counterpart: Any = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """The options of `kilofit train`."""
        task = f"--task {self.task}" if self.task != "classification" else ""
        learner = f"--model {self.learner}" if self.learner else ""
        return " ".join(filter(None, (task, learner, self.options)))

    @property
    def is_windowed(self) -> bool:
        return "--window" in self.options


_WINDOW = f"--window {WINDOW_SIZE}"
CASES = [
    *(Case("classification", name, "", _CLASSIFIERS[name]) for name in LEARNERS),
    *(Case("regression", name, "", _REGRESSORS.get(name)) for name in REGRESSORS),
    Case("anomaly", "", "", IsolationForest(random_state=0)),
    Case("classification", "tree", "--reject"),
    *(Case("classification", name, "--learn 16") for name in ("bayes", "knn")),
    Case("anomaly", "", "--learn 16"),
    *(Case("classification", "", f"{_WINDOW} --features {family}") for family in FAMILIES),
    Case("classification", "", _WINDOW),
    Case("classification", "", f"{_WINDOW} --reject"),
    Case("classification", "", "--window whole"),
    Case("regression", "", _WINDOW),
    Case("anomaly", "", _WINDOW),
]


def generate_table(
    row_count: int, column_count: int = COLUMN_COUNT, class_count: int = CLASS_COUNT
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and classes. With over 40 columns, 20 are informative and the others noise."""
    is_easier = class_count > 4 or column_count > 40
    x, y = make_classification(
        row_count,
        column_count,
        n_informative=min(max(column_count // 2, 4), 20),
        n_redundant=0,
        n_classes=class_count,
        class_sep=2 if is_easier else 1,
        random_state=0,
    )
    return np.asarray(x, np.float32), np.asarray(y)


def to_frame(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").assign(label=y)


def generate_split(case: Case, scale: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a training and a test table of equal size, whose last column is `label`.

    For anomaly detection, the training rows are those of one class, and a test row's label is 1 if
    it is of another.
    """
    class_count = CLASS_COUNT if case.task == "anomaly" else 1
    if case.is_windowed:
        count = RECORDING_COUNT * scale * RECORDING_LENGTH
        table = _generate_recordings(RECORDING_COUNT * scale * (class_count + 1), case.task)
    else:
        count = ROW_COUNT * scale
        if case.task == "regression":
            x, y = make_friedman1(2 * count, COLUMN_COUNT, noise=1, random_state=0)
        else:
            x, y = generate_table(count * (class_count + 1))
        table = to_frame(np.asarray(x, np.float32), np.asarray(y))
    test, training = table[:count], table[count:]
    if case.task == "anomaly":
        return training[training.label == 0], test.assign(label=(test.label != 0).astype(int))
    return training, test


def _generate_recordings(recording_count: int, task: str) -> pd.DataFrame:
    """Return noisy sines, whose frequency depends on the class. A regression's label is that."""
    rng = np.random.default_rng(0)
    classes = np.arange(recording_count) % CLASS_COUNT
    frequencies = (classes + 2 + rng.normal(0, 0.2, recording_count)) / 40
    phases, amplitudes = rng.uniform(1, 7, (2, recording_count, 1, CHANNEL_COUNT))
    angles = 2 * np.pi * frequencies[:, None, None] * np.arange(RECORDING_LENGTH)[:, None] + phases
    samples = amplitudes * np.sin(angles) + rng.normal(0, 2, angles.shape)
    labels = frequencies if task == "regression" else classes
    table = to_frame(
        samples.reshape(-1, CHANNEL_COUNT).astype(np.float32), labels.repeat(RECORDING_LENGTH)
    )
    table.insert(0, "recording", np.arange(recording_count).repeat(RECORDING_LENGTH))
    return table
