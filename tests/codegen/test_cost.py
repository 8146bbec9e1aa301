"""Stored models stay within budgets for cycles, flash and RAM. Emulated counts are deterministic.

The keys are (model, optimize, input type, board). Each budget is about 10% above the measurement.
"""

import numpy as np
import pytest

from kilofit.harness.measure import measure_model
from kilofit.trainer.model.model import Model
from support.devices import require_board, train_penguin_model
from support.stored_models import STORED_MODELS, load_stored_results

# Mean cycles, flash bytes and RAM bytes of model_predict, on every tenth penguin.
PENGUIN_BUDGETS = {
    ("tree", "speed", "float", "uno"): (53, 207, 7),
    ("tree", "speed", "float", "microbit"): (43, 190, 14),
    ("forest", "speed", "float", "uno"): (390, 2330, 15),
    ("forest", "speed", "float", "microbit"): (267, 2011, 31),
    ("forest", "size", "float", "uno"): (1771, 1004, 28),
    ("forest", "size", "float", "microbit"): (1393, 876, 40),
    ("bayes", "size", "float", "uno"): (493, 476, 27),
    ("bayes", "size", "float", "microbit"): (365, 352, 49),
    ("knn", "size", "float", "uno"): (7213, 4057, 138),
    ("knn", "size", "float", "microbit"): (4967, 3534, 295),
    ("linear", "size", "float", "uno"): (2014, 656, 36),
    ("linear", "size", "float", "microbit"): (1578, 498, 66),
    ("prototypes", "size", "float", "uno"): (3326, 1037, 50),
    ("prototypes", "size", "float", "microbit"): (1995, 691, 97),
    ("tree", "speed", "int16", "uno"): (30, 117, 3),
    ("tree", "speed", "int16", "microbit"): (23, 80, 0),
    ("forest", "speed", "int16", "uno"): (266, 1243, 8),
    ("forest", "speed", "int16", "microbit"): (209, 986, 31),
    ("forest", "size", "int16", "uno"): (1156, 751, 10),
    ("forest", "size", "int16", "microbit"): (847, 709, 27),
    ("bayes", "size", "int16", "uno"): (364, 324, 14),
    ("bayes", "size", "int16", "microbit"): (279, 247, 44),
    ("knn", "size", "int16", "uno"): (6702, 3930, 129),
    ("knn", "size", "int16", "microbit"): (4770, 3472, 264),
    ("linear", "size", "int16", "uno"): (1643, 524, 24),
    ("linear", "size", "int16", "microbit"): (1427, 445, 44),
}
# Mean cycles, maximum cycles, flash bytes and RAM bytes, on the model's stored input rows.
# "guarded" has a novelty detector (--reject). "windowed" has one and a window, so the call is
# model_push, and the maximum is a push that completes a window.
STORED_INPUT_BUDGETS = {
    ("guarded", "size", "float", "uno"): (987, 1629, 951, 39),
    ("guarded", "size", "float", "microbit"): (735, 1219, 735, 80),
    ("guarded", "speed", "float", "uno"): (762, 1254, 861, 32),
    ("guarded", "speed", "float", "microbit"): (567, 944, 678, 70),
    ("windowed", "size", "float", "uno"): (3899, 19396, 3578, 302),
    ("windowed", "size", "float", "microbit"): (2242, 13581, 2654, 419),
    ("windowed", "size", "int16", "uno"): (3522, 19016, 3411, 293),
    ("windowed", "size", "int16", "microbit"): (2164, 13456, 2610, 419),
    ("knn_hamming", "size", "int16", "uno"): (5705, 5943, 874, 59),
    ("knn_hamming", "size", "int16", "microbit"): (4135, 4351, 599, 159),
}


@pytest.mark.parametrize(("name", "optimize", "input_type", "board"), PENGUIN_BUDGETS)
def test_kernel_stays_within_budget(name, optimize, input_type, board):
    model, rows = Model.load(STORED_MODELS[name]), train_penguin_model()[1][::10]
    if input_type == "int16":
        rows = np.rint(rows)
        for feature in model.schema.features:
            feature.int16 = True
    cost = measure_model(model, require_board(board), rows, optimize, input_type)
    actual = np.array([cost.cycles.mean(), cost.flash, cost.ram])
    assert (actual <= PENGUIN_BUDGETS[name, optimize, input_type, board]).all(), actual


@pytest.mark.parametrize(("name", "optimize", "input_type", "board"), STORED_INPUT_BUDGETS)
def test_pipeline_stays_within_budget(name, optimize, input_type, board):
    model, rows = Model.load(STORED_MODELS[name]), load_stored_results(name)[0]
    cost = measure_model(model, require_board(board), rows, optimize, input_type)
    actual = np.array([cost.cycles.mean(), cost.cycles.max(), cost.flash, cost.ram])
    assert (actual <= STORED_INPUT_BUDGETS[name, optimize, input_type, board]).all(), actual
