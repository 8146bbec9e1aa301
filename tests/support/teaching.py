"""Learnable models with examples to teach them, and an emulated Uno that keeps its EEPROM."""

from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import serial

from kilofit.boards.emulators import simavr
from kilofit.harness.firmware import build_firmware
from kilofit.trainer.data.frames import to_dataset
from kilofit.trainer.learners import make_learner
from kilofit.trainer.model.learning.state import LearningState
from kilofit.trainer.preprocessing.windowing import to_windows
from support.devices import require_board

KINDS = ["knn", "bayes", "sliding", "whole"]
# Training sees the first two.
CLASS_NAMES = np.array(["low", "High", "héavy load"], object)
RECORDING_LENGTH = 12


class Examples(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    recording_ids: np.ndarray


def generate_examples(kind, count, seed=1, class_count=3):
    """Return `count` rows or recordings of two integer-valued features, with classes in turn."""
    recording_ids = np.repeat(np.arange(count), 1 if kind in KINDS[:2] else RECORDING_LENGTH)
    y = recording_ids % class_count
    rows = np.random.default_rng(seed).normal(0, 25, (len(y), 2))
    rows += np.array([[0, 0], [200, 0], [100, 150]])[y]
    return Examples(rows.round().astype(np.float32), CLASS_NAMES[y], recording_ids)


@cache
def train_learnable_model(kind="knn", capacity=12):
    rows, labels, recording_ids = generate_examples(kind, 20, seed=0, class_count=2)
    data = to_dataset(rows, labels)
    if kind in KINDS[2:]:
        size, hop = (6, 3) if kind == "sliding" else ("whole", None)
        data = to_windows(data, size, hop, recording_ids, features="statistics")
    settings = {"learn": capacity, "spare_classes": 1}
    return make_learner("bayes" if kind == "bayes" else "knn", settings).fit_dataset(data)


@cache
def build_learnable_firmware(board_name="uno", kind="knn", capacity=12, **options):
    model = train_learnable_model(kind, capacity)
    return build_firmware(model, require_board(board_name), **options)


def compute_expected_state(model, examples, state=None):
    """Return `state`, or a new one, after it has learned `examples` on the host alone."""
    state, (rows, labels, recording_ids) = state or LearningState(model), examples
    class_indices = np.array([state.add_class(label) for label in labels])
    starts = model.window.find_starts(recording_ids) if model.window else slice(None)
    state.learn_examples(model.extract_features(rows, recording_ids), class_indices[starts])
    return state


@contextmanager
def start_uno(firmware, eeprom_path, power_cuts=()):
    """Yield the path of the device's pseudo-terminal."""
    image, eeprom = firmware.image, simavr.Eeprom(eeprom_path, power_cuts)
    flash = image.files["firmware.bin"]
    with simavr.start_device(image.board, flash, ignore_baud_rate=True, eeprom=eeprom) as path:
        yield path


@contextmanager
def open_uno_port(firmware, eeprom_path, power_cuts=()):
    with start_uno(firmware, eeprom_path, power_cuts) as path, serial.Serial(path) as port:
        yield port
