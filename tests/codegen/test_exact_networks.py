"""Each processor's assembly for the neural network kernel gives the host's sums."""

from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from kilofit.harness.firmware import build_firmware
from kilofit.harness.measure import measure_model
from kilofit.trainer.model.kernels.linear import DenseLayer
from kilofit.trainer.model.kernels.neural_network import HiddenLayer, NeuralNetwork
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.quantizer import FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.model.target import TargetScale
from support.devices import require_board
from support.native import run_command
from support.tools import require_program

# Unit counts that leave a remainder after blocks of 2, 4 and 32 products.
LAYER_SIZES = 7, 67, 35, 1


def make_regression_network(max_value, max_weight, first_bias):
    """Return a model whose value shows any error in a sum. `first_bias` sets the sums' range."""
    rng = np.random.default_rng(0)
    schema = Schema([Feature(f"x{index}") for index in range(LAYER_SIZES[0])], ["y"], "y")
    axes = [FeatureQuantizer(index, 1, 0, high=max_value) for index in range(LAYER_SIZES[0])]
    layers = []
    for input_count, unit_count in pairwise(LAYER_SIZES):
        weights = rng.integers(-max_weight, max_weight + 1, (unit_count, input_count))
        biases = max_weight * max_value // 2 - weights.sum(axis=1) * max_value // 2
        layers.append(
            HiddenLayer(weights.tolist(), biases.tolist(), max_weight.bit_length() + 1, max_value)
        )
    layers[0] = replace(layers[0], biases=[first_bias, *layers[0].biases[1:]])
    output = DenseLayer(layers[-1].weights, [-12345])
    kernel = NeuralNetwork(Quantizer(axes), layers[:-1], output, 0)
    model = Model(
        task="regression", learner="mlp", schema=schema, target=TargetScale(0, 0), kernel=kernel
    )
    model.validate()
    return model


@pytest.mark.parametrize(
    ("board", "optimize", "max_value", "max_weight", "first_bias"),
    [
        *(
            (board, optimize, 255, 127, first_bias)
            for board, first_bias in [
                ("uno", 0),
                ("uno", -(2**23)),
                ("microbit", 0),
                ("nucleo-f401re", 0),
                ("cortex-m33", 0),
            ]
            for optimize in ("size", "speed")
        ),
        ("nucleo-f401re", "size", 2000, 3000, 0),
        ("cortex-m33", "size", 2000, 3000, 0),
    ],
)
def test_assembly_matches_host(board, optimize, max_value, max_weight, first_bias):
    model = make_regression_network(max_value, max_weight, first_bias)
    rows = np.random.default_rng(0).integers(0, max_value + 1, (20, LAYER_SIZES[0])).astype("f4")
    # measure_model raises if the device's value differs from the host's.
    values = measure_model(model, require_board(board), rows, optimize).predictions
    assert len(set(values)) > 15


def test_cortex_m33_image_contains_dsp_instructions(tmp_path):
    model = make_regression_network(255, 127, 0)
    image = build_firmware(model, require_board("cortex-m33"), "speed").image
    (tmp_path / "firmware.elf").write_bytes(image.files["firmware.elf"])
    objdump = require_program("arm-none-eabi-objdump")
    assert b"smlad" in run_command(objdump, "-d", tmp_path / "firmware.elf")
