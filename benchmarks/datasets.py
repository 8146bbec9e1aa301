"""The data sets that the benchmarks run on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.model_selection import train_test_split

from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.preprocessing.windowing import to_windows
from kilofit.trainer.reading import read_labelled, read_training

BUNDLED = {
    "iris": load_iris,
    "wine": load_wine,
    "breast cancer": load_breast_cancer,
    "digits": load_digits,
}
# These paths are relative to the --data directory. docs/benchmarks.md gives their sources.
DOWNLOADED = {"occupancy": "occupancy/datatraining.txt", "letter": "letter/letter.dat"}
OCCUPANCY_TEST_FILES = ("occupancy/datatest.txt", "occupancy/datatest2.txt")
WISCONSIN_FILE = "wisconsin/breast-cancer-wisconsin.data"
RECORDING_DIRECTORIES = {
    "A": "accel_gestures/AGestures",
    "Clay": "accel_gestures/ClayGestures",
    "Jon": "accel_gestures/JonGestures",
    "Punch": "imu_punch",
}
LETTER_TRAINING_ROWS = 16_000
WINDOW_SIZE, WINDOW_HOP = 96, 16
# A small data set is split repeatedly, until its splits have about this many rows in total.
_TOTAL_SPLIT_ROWS, _MAX_SPLITS = 10_000, 20


@dataclass(frozen=True)
class Split:
    name: str
    # x is float32 (rows, features), and y holds class indices.
    train_x: np.ndarray
    test_x: np.ndarray
    train_y: np.ndarray
    test_y: np.ndarray

    def to_int16(self) -> Split:
        """Scale each column to integers in the int16 range, like raw sensor counts."""
        low, high = self.train_x.min(axis=0), self.train_x.max(axis=0)
        scale = 16000 / np.where(high > low, high - low, 1)
        train_x, test_x = (
            np.rint((x - low) * scale).clip(-32768, 32767).astype(np.float32)
            for x in (self.train_x, self.test_x)
        )
        return Split(self.name, train_x, test_x, self.train_y, self.test_y)


def _make_split(name: str, x: np.ndarray, y: np.ndarray, seed: int = 0) -> Split:
    parts = train_test_split(x.astype(np.float32), y, test_size=0.3, stratify=y, random_state=seed)
    return Split(name, *map(np.asarray, parts))


def _read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    data = read_training([path]).data
    return data.x, data.y


def load_splits(data_directory: Path | None = None) -> Iterator[Split]:
    """Yield a stratified 70/30 split of each data set in BUNDLED and, if available, DOWNLOADED."""
    for name, load in BUNDLED.items():
        yield _make_split(name, *load(return_X_y=True))
    if data_directory:
        for name, path in DOWNLOADED.items():
            yield _make_split(name, *_read_arrays(data_directory / path))


def load_letter_split(data_directory: Path) -> Split:
    """Return the standard split."""
    x, y = _read_arrays(data_directory / DOWNLOADED["letter"])
    train, test = np.split(np.arange(len(y)), [LETTER_TRAINING_ROWS])
    return Split("letter", x[train], x[test], y[train], y[test])


def load_repeated_splits(data_directory: Path | None = None) -> Iterator[Split]:
    """Yield many splits of each small data set, and the published split of each large one."""
    small_datasets = {name: load(return_X_y=True) for name, load in BUNDLED.items()}
    if data_directory:
        x, y = _read_arrays(data_directory / WISCONSIN_FILE)
        # Most of scikit-learn's classifiers reject missing values.
        small_datasets["Wisconsin"] = np.where(np.isnan(x), np.nanmedian(x, axis=0), x), y
    for name, (x, y) in small_datasets.items():
        for seed in range(min(_TOTAL_SPLIT_ROWS // len(y), _MAX_SPLITS)):
            yield _make_split(name, x, y, seed)
    if data_directory:
        train = read_training([data_directory / DOWNLOADED["occupancy"]]).data
        test_paths = [data_directory / name for name in OCCUPANCY_TEST_FILES]
        test = read_labelled(test_paths, train.schema).data
        yield Split("occupancy", train.x, test.x, train.y, test.y)
        yield load_letter_split(data_directory)


def load_windows(data_directory: Path | None) -> dict[str, Dataset]:
    """Return the windows of each set of recordings, or none without `data_directory`."""
    return {
        name: to_windows(
            read_training([data_directory / path]).data,
            WINDOW_SIZE,
            WINDOW_HOP,
            features="statistics",
        )
        for name, path in RECORDING_DIRECTORIES.items()
        if data_directory
    }
