"""Imported ONNX networks predict as the reference evaluator of the onnx package does."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from kilofit.trainer import KilofitError
from kilofit.trainer.importers.onnx import import_onnx

MEANS, DEVIATIONS = np.float32([900, -3, 0.5, 20, 7, 60]), np.float32([40, 1, 0.01, 5, 2, 9])


def draw_weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 2


def draw_rows(seed, count=500):
    return (MEANS + DEVIATIONS * np.random.default_rng(seed).normal(size=(count, 6))).astype("f4")


def make_gemm(input_count, unit_count):
    """Return a Linear layer as PyTorch exports it."""
    return "Gemm", draw_weights(unit_count, input_count), draw_weights(unit_count), {"transB": 1}


def make_dense(input_count, unit_count):
    """Return a Dense layer as tf2onnx exports it."""
    return ("MatMul", draw_weights(input_count, unit_count)), ("Add", draw_weights(unit_count))


def build_network(steps, row_shape=(6,)):
    """Return a chain of `steps`: each an operator, its constants, and optionally attributes."""
    nodes, constants = [], []
    for index, (operator, *operands) in enumerate(steps):
        attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
        names = [f"constant{index}_{position}" for position in range(len(operands))]
        constants += map(numpy_helper.from_array, operands, names, strict=True)
        nodes.append(
            helper.make_node(operator, [f"t{index}", *names], [f"t{index + 1}"], **attributes)
        )
    inputs = [helper.make_tensor_value_info("t0", TensorProto.FLOAT, ["batch", *row_shape])]
    outputs = [helper.make_tensor_value_info(f"t{len(steps)}", TensorProto.FLOAT, None)]
    return helper.make_model(helper.make_graph(nodes, "network", inputs, outputs, constants))


def save_network(network, directory, **options):
    onnx.save(network, directory / "network.onnx", **options)
    return directory / "network.onnx"


def assert_predictions_agree(model, network, row_shape=(6,)):
    x = draw_rows(1)
    outputs = ReferenceEvaluator(network).run(None, {"t0": x.reshape(-1, *row_shape)})[0]
    if model.target:
        matches = np.abs(model.predict(x) - outputs[:, 0]) <= 0.02 * outputs.std()
    else:
        expected = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0.5
        assert len(set(expected)) > 1
        matches = model.predict(x) == expected
    assert matches.mean() >= 0.99


SCALING = ("Sub", MEANS), ("Div", DEVIATIONS)
BATCH_NORM = "BatchNormalization", *(draw_weights(4, 12) + np.float32([[1], [0], [0], [3]]))
RELU_NETWORK = [*SCALING, make_gemm(6, 12), ("Relu",), make_gemm(12, 4)]
NETWORKS = {
    "logits": RELU_NETWORK,
    "batch_norm": [
        *SCALING,
        make_gemm(6, 12),
        BATCH_NORM,
        ("LeakyRelu", {"alpha": 0.2}),
        ("Dropout",),
        make_gemm(12, 3),
        ("LogSoftmax",),
    ],
    "keras": [
        ("Cast", {"to": TensorProto.FLOAT}),
        ("Sub", MEANS),
        ("Mul", 1 / DEVIATIONS),
        *make_dense(6, 9),
        ("Tanh",),
        *make_dense(9, 8),
        ("Relu",),
        *make_dense(8, 5),
        ("Softmax",),
        ("Identity",),
    ],
    "piecewise_linear": [
        *SCALING,
        make_gemm(6, 9),
        ("Clip", np.float32(-0.5), np.float32(1)),
        make_gemm(9, 8),
        ("PRelu", draw_weights(8)),
        make_gemm(8, 3),
    ],
    "binary": [*SCALING, *make_dense(6, 9), ("Tanh",), *make_dense(9, 1), ("Sigmoid",)],
    "regression": [
        *SCALING,
        make_gemm(6, 7),
        ("Sigmoid",),
        make_gemm(7, 1),
        ("Mul", np.float32([50])),
    ],
    "linear": [*SCALING, make_gemm(6, 3), ("Softmax",)],
}


def test_keras_normalization_without_constants_is_rejected_with_hint(tmp_path):
    network = build_network(RELU_NETWORK)
    mean = helper.make_tensor_value_info("model/normalization/Sub/y:0", TensorProto.FLOAT, [1, 6])
    network.graph.input.append(mean)
    with pytest.raises(KilofitError, match=r"2 inputs .* Rescaling"):
        import_onnx(save_network(network, tmp_path), draw_rows(0))


@pytest.mark.parametrize("has_rows", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_network_agrees_with_reference(name, has_rows, tmp_path):
    network = build_network(NETWORKS[name])
    model = import_onnx(save_network(network, tmp_path), draw_rows(0) if has_rows else None)
    assert (model.task == "regression") == (name == "regression")
    assert ("agreement" in model.settings) == has_rows
    assert_predictions_agree(model, network)


@pytest.mark.parametrize("step", [("Flatten",), ("Reshape", np.array([-1, 6]))], ids=str)
def test_rows_are_flattened(step, tmp_path):
    network = build_network([step, *RELU_NETWORK], (2, 3))
    model = import_onnx(save_network(network, tmp_path), draw_rows(0))
    assert_predictions_agree(model, network, (2, 3))


def test_column_names_carry_over(tmp_path):
    table = pd.DataFrame(draw_rows(0), columns=list("abcdef"))
    model = import_onnx(save_network(build_network(RELU_NETWORK), tmp_path), table)
    assert [feature.name for feature in model.schema.features] == list("abcdef")


def test_external_weights_must_be_beside_model(tmp_path):
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = save_network(build_network(RELU_NETWORK), tmp_path, **options)
    assert_predictions_agree(import_onnx(path), build_network(RELU_NETWORK))
    network = onnx.load(path, load_external_data=False)
    network.graph.initializer[0].external_data[0].value = "../weights"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "network.onnx").write_bytes(network.SerializeToString())
    with pytest.raises(KilofitError, match=r"'\.\./weights'; expected a file in"):
        import_onnx(tmp_path / "inner" / "network.onnx")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([make_gemm(6, 3), ("Gelu",)], "'Gelu' is not supported"),
        ([make_gemm(6, 3), ("Softmax",), make_gemm(3, 3)], "follows a Softmax"),
        ([("Cast", {"to": TensorProto.INT64}), make_gemm(6, 3)], "INT64"),
        ([make_gemm(5, 3)], r"shape \(3, 5\)"),
        ([("MatMul", np.full((6, 2), np.nan, np.float32))], "NaN"),
        (SCALING, "no Gemm"),
        (RELU_NETWORK[2:], "Pass training rows"),
    ],
)
def test_unsupported_network_is_rejected_with_cause(steps, cause, tmp_path):
    with pytest.raises(KilofitError, match=cause):
        import_onnx(save_network(build_network(steps), tmp_path))


def test_skip_connection_is_rejected(tmp_path):
    network = build_network([make_gemm(6, 6), ("Add",)])
    network.graph.node[1].input.append("t0")
    with pytest.raises(KilofitError, match="skip connections"):
        import_onnx(save_network(network, tmp_path))


def test_truncated_file_is_rejected(tmp_path):
    path = save_network(build_network(RELU_NETWORK), tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(KilofitError, match="not a valid ONNX model"):
        import_onnx(path)
