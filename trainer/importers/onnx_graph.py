"""Reading the dense layers of an ONNX graph."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import KilofitError, require
from ..common.limits import MAX_FEATURES
from ..preprocessing.network_quantization import FloatLayer
from .libraries import import_library

_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
_HEADS = ("Softmax", "LogSoftmax")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_NO_OPS = ("Identity", "Dropout", "Cast")
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_LAYERS = ("Gemm", "MatMul", "BatchNormalization", "LeakyRelu", "PRelu", "Clip")
_OPERATORS = (*_LAYERS, *_ELEMENTWISE, *_ACTIVATIONS, *_HEADS, *_RESHAPES, *_NO_OPS)
# Exporters compute a Reshape's target from the batch size with these.
_SHAPE_OPERATORS = ("Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Cast", "Reshape")
# The TensorProto types FLOAT and DOUBLE.
_FLOAT_TYPES = (1, 11)
_KERAS_HINT = (
    ". Keras left the mean and variance of its Normalization layer out of the file. Replace that "
    "layer with Rescaling(1 / std, -mean / std), and export again"
)


class DenseGraph:
    """The chain of operators from a graph's one input to its one output, as layers."""

    def __init__(self, content: bytes, directory: Path) -> None:
        """`directory` holds the model file, and any file of external weights."""
        self._onnx, self._directory = import_library("onnx"), directory
        self.layers: list[FloatLayer] = []
        self.has_softmax = False
        # The number of leading layers that only shift and scale each input.
        self.scaling_layer_count = 0
        self._constants: dict[str, np.ndarray] = {}
        try:
            self._read_graph(self._onnx.load_model_from_string(content).graph)
        except KilofitError:
            raise
        except (
            import_library("google.protobuf.message").DecodeError,
            self._onnx.checker.ValidationError,
            *(LookupError, OSError, TypeError, ValueError),
        ) as error:
            raise KilofitError(f"it is not a valid ONNX model ({error})") from error

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    def _read_graph(self, graph: Any) -> None:
        self._constants = {tensor.name: self._read_tensor(tensor) for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self._constants]
        require(
            len(inputs) == len(graph.output) == 1,
            f"it has {len(inputs)} inputs and {len(graph.output)} outputs; expected 1 of each"
            + (_KERAS_HINT if any("normalization" in each.name for each in inputs[1:]) else ""),
        )
        dimensions = [each.dim_value for each in inputs[0].type.tensor_type.shape.dim]
        # The shape of one row of the current tensor, which is `current`.
        self._shape, current = tuple(dimensions[1:] or dimensions or [0]), inputs[0].name
        self.input_count = self._size
        require(
            min(self._shape) > 0 and self._size <= MAX_FEATURES,
            f"its input has shape {dimensions}; expected rows of 1 to {MAX_FEATURES:,} values",
        )
        shape_tensors: set[str] = set()
        for node in graph.node:
            operator = (
                node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            )
            variables = [name for name in node.input if name and name not in self._constants]
            data = [name for name in variables if name not in shape_tensors]
            if not variables and self._fold_constant(operator, node):
                continue
            if operator == "Shape" or (not data and operator in _SHAPE_OPERATORS):
                shape_tensors.update(node.output)
                continue
            require(
                operator in _OPERATORS,
                f"its operator {operator!r} is not supported. Supported: {', '.join(_OPERATORS)}",
            )
            require(
                data == [current] and (len(variables) == 1 or operator == "Reshape"),
                f"its {operator} node {node.name!r} does not take the previous node's output and "
                "constants; expected one chain of layers, without branches or skip connections",
            )
            self._apply_operator(operator, node, list(node.input).index(current))
            current = node.output[0]
        require(current == graph.output[0].name, "its output is not that of its last node")
        require(len(self.layers) > self.scaling_layer_count, "it has no Gemm or MatMul")

    def _read_tensor(self, tensor: Any) -> np.ndarray:
        for location in (entry.value for entry in tensor.external_data if entry.key == "location"):
            path = self._directory / location
            require(
                path.resolve().parent == self._directory.resolve() and path.is_file(),
                f"its weights are in {location!r}; expected a file in the model's directory",
            )
        return self._onnx.numpy_helper.to_array(tensor, str(self._directory)).astype(np.float64)

    def _read_attributes(self, node: Any) -> dict[str, Any]:
        return {each.name: self._onnx.helper.get_attribute_value(each) for each in node.attribute}

    def _fold_constant(self, operator: str, node: Any) -> bool:
        """Evaluate a node whose inputs are constants. Return False for an unknown operator."""
        attributes = self._read_attributes(node)
        if operator == "Constant":
            (value,) = attributes.values()
            value = self._read_tensor(value) if "value" in attributes else np.array(value, float)
        elif operator == "Transpose":
            value = self._constants[node.input[0]].transpose(attributes.get("perm"))
        elif operator == "Identity" or (operator == "Cast" and attributes["to"] in _FLOAT_TYPES):
            value = self._constants[node.input[0]]
        else:
            return False
        self._constants[node.output[0]] = value
        return True

    def _apply_operator(self, operator: str, node: Any, data_index: int) -> None:
        attributes = self._read_attributes(node)
        operands: list[Any] = [self._constants.get(name) for name in node.input]
        require(
            operator in _NO_OPS + _RESHAPES or not self.has_softmax,
            f"its {operator} follows a Softmax; expected Softmax as the last layer",
        )
        require(
            data_index == 0 or operator in ("Add", "Sub", "Mul"),
            f"its {operator} takes the data as operand {data_index + 1}; expected the first",
        )
        if operator in ("Gemm", "MatMul"):
            self._apply_matrix(operator, operands, attributes)
        elif operator in _ELEMENTWISE:
            self._apply_elementwise(operator, operands[1 - data_index], data_index)
        elif operator == "BatchNormalization":
            require(
                not attributes.get("training_mode"), "its BatchNormalization is in training mode"
            )
            channels = (-1, *[1] * (len(self._shape) - 1))
            scale, bias, mean, variance = (each.reshape(channels) for each in operands[1:])
            require((variance >= 0).all(), "its BatchNormalization has a negative variance")
            factors = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
            self._append_scaling(factors, bias - mean * factors)
        elif operator in _ACTIVATIONS:
            identity = np.eye(self._size)
            self.layers.append(FloatLayer(identity, np.zeros(self._size), _ACTIVATIONS[operator]))
        elif operator in ("LeakyRelu", "PRelu"):
            slopes = operands[1] if operator == "PRelu" else attributes.get("alpha", 0.01)
            self._append_ramps([(1, 0, 1), (-1, 0, -slopes)])
        elif operator == "Clip":
            low, high, *_ = *operands[1:], None, None
            low, high = attributes.get("min", low), attributes.get("max", high)
            require(low is not None, "its Clip has no minimum; expected one, as in ReLU6")
            self._append_ramps([(1, -low, 1), *([] if high is None else [(1, -high, -1)])], low)
        elif operator in _HEADS:
            self.has_softmax = True
        elif operator in _RESHAPES:
            self._apply_reshape(operands[1] if operator == "Reshape" else None)
        elif operator == "Cast":
            require(
                attributes["to"] in _FLOAT_TYPES,
                f"its Cast is to {self._onnx.TensorProto.DataType.Name(attributes['to'])}; "
                "expected FLOAT or DOUBLE",
            )
        elif operator == "Dropout":
            require(not np.any(operands[2:]), "its Dropout is in training mode")

    def _apply_matrix(self, operator: str, operands: list[Any], attributes: dict[str, Any]) -> None:
        weights = operands[1] if attributes.get("transB") else operands[1].T
        require(
            not attributes.get("transA") and weights.shape[1:] == (self._size,) == self._shape[-1:],
            f"its {operator} has weights of shape {operands[1].shape} for rows of shape "
            f"{self._shape}; expected one matrix times each flat row",
        )
        require(
            0 < len(weights) <= MAX_FEATURES,
            f"a layer has {len(weights):,} units; expected 1 to {MAX_FEATURES:,}",
        )
        self._shape = (*self._shape[:-1], len(weights))
        biases = 0 if len(operands) < 3 or operands[2] is None else operands[2]
        biases = self._broadcast_to_row(biases * attributes.get("beta", 1))
        self.layers.append(FloatLayer(weights * attributes.get("alpha", 1), biases))

    def _apply_elementwise(self, operator: str, constant: np.ndarray, data_index: int) -> None:
        if operator == "Add":
            self._append_scaling(1, constant)
        elif operator == "Sub":
            self._append_scaling(*((-1, constant) if data_index else (1, -constant)))
        elif operator == "Mul":
            self._append_scaling(constant, 0)
        else:
            require(constant.all(), "its Div divides by 0")
            self._append_scaling(1 / constant, 0)

    def _apply_reshape(self, target: np.ndarray | None) -> None:
        """Rows keep their order, so a later layer's size check covers an unknown `target`."""
        shape = () if target is None else tuple(target[1:].astype(int).tolist())
        is_explicit = bool(shape) and min(shape) > 0
        require(
            not is_explicit or math.prod(shape) == self._size,
            f"its Reshape makes rows of shape {shape} from rows of {self._size} values",
        )
        self._shape = shape if is_explicit else (self._size,)

    def _append_ramps(self, ramps: list[tuple[int, Any, Any]], offset: Any = 0) -> None:
        """Append offset + the sum of factor * relu(sign * x + bias) over (sign, bias, factor)."""
        signs, biases, factors = (
            list(map(self._broadcast_to_row, values)) for values in zip(*ramps, strict=True)
        )
        self.layers += [
            FloatLayer(np.vstack(list(map(np.diag, signs))), np.concatenate(biases), "relu"),
            FloatLayer(np.hstack(list(map(np.diag, factors))), self._broadcast_to_row(offset)),
        ]

    def _append_scaling(self, factors: Any, offsets: Any) -> None:
        self.scaling_layer_count += self.scaling_layer_count == len(self.layers)
        weights = np.diag(self._broadcast_to_row(factors))
        self.layers.append(FloatLayer(weights, self._broadcast_to_row(offsets)))

    def _broadcast_to_row(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, (1, *self._shape)).ravel().astype(np.float64)
