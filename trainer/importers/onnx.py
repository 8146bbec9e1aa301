"""Import of dense neural networks from ONNX files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import KilofitError, require
from ..common.limits import MAX_CLASSES, MAX_MODEL_BYTES
from ..data.frames import encode_inputs, find_int16_columns
from ..model.model import Model
from ..model.schema import Feature, Schema
from ..preprocessing.network_quantization import compute_float_outputs
from ..preprocessing.quantization import FLOAT32_MAX
from .agreement import compare_predictions
from .dense import (
    DenseModel,
    InputAxis,
    displace_rows,
    generate_standardized_probes,
    prepend_zero_logit,
)
from .onnx_graph import DenseGraph

_SCALING_HINT = "Subtract large offsets, take the logarithm of skewed features, and train it again"
_MIN_AGREEMENT, _TARGET_AGREEMENT = 0.99, 0.995
# Fewer rows than this cannot show 99% agreement, so probes are checked too.
_MIN_ROW_COUNT, _PROBE_COUNT = 100, 2000


def import_onnx(path: str | os.PathLike[str], x: Any = None) -> Model:
    """Return the model of the dense network in the ONNX file `path`.

    The rows `x`, an array or a DataFrame, set the ranges of inputs and activations, and their
    agreement goes to `settings["agreement"]`. They are optional only if the network standardizes
    its own inputs. Raise KilofitError if less than 99% of the predictions are the same.
    """
    path = Path(path)
    try:
        size = path.stat().st_size
        require(size <= MAX_MODEL_BYTES, f"it has {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")
        source = OnnxFile(path.read_bytes(), path.parent)
        names = list(getattr(x, "columns", []))
        if len(names) == len(source.schema.features) and all(isinstance(n, str) for n in names):
            source.schema.features = list(map(Feature, names))
        rows = None if x is None else encode_inputs(source.schema, x)
        if rows is not None:
            require(len(rows), "x has 0 rows; expected at least 1")
            for feature, is_int16 in zip(
                source.schema.features, find_int16_columns(rows), strict=True
            ):
                feature.int16 = is_int16
        return source.convert_model(rows)
    except (KilofitError, OSError) as error:
        cause = str(getattr(error, "strerror", error)).removesuffix(".")
        raise KilofitError(f"{path} cannot be imported: {cause}.") from error


class OnnxFile:
    """A network with several outputs, or one after a Sigmoid, is a classifier."""

    def __init__(self, content: bytes, directory: Path) -> None:
        self._graph = graph = DenseGraph(content, directory)
        layers = graph.layers.copy()
        has_sigmoid = layers[-1].activation == "logistic" and not graph.has_softmax
        if has_sigmoid:
            layers[-1] = layers[-1]._replace(activation="identity")
            if len(layers[-1].biases) == 1:
                layers[-1] = prepend_zero_logit(layers[-1])
        output_count = len(layers[-1].biases)
        require(
            graph.has_softmax < output_count <= MAX_CLASSES,
            f"it has {output_count:,} classes; expected 2 to {MAX_CLASSES:,}",
        )
        features = [Feature(f"x{index}") for index in range(graph.input_count)]
        self.schema = (
            Schema(features, list(map(str, range(output_count))))
            if output_count > 1
            else Schema(features, ["target"], "target")
        )
        self._network = DenseModel(self.schema, list(map(InputAxis, range(len(features)))), layers)

    def convert_model(self, x: np.ndarray | None) -> Model:
        """Return the first model that agrees closely on the encoded rows `x`, or else the best."""
        rng = np.random.default_rng(0)
        calibration_rows = self._generate_probes(rng) if x is None else x
        test_sets = [self._generate_probes(rng) if x is None else x]
        has_enough_rows = x is not None and len(x) >= _MIN_ROW_COUNT
        if x is not None and not has_enough_rows:
            test_sets.append(displace_rows(self.schema, x, _PROBE_COUNT, rng))
        pairs = [(rows, self._network.compute_predictions(rows)) for rows in test_sets]
        results = []
        for candidate in self._network.generate_kernels(calibration_rows, has_enough_rows):
            kernel, target = candidate if len(self.schema.classes) == 1 else (candidate, None)
            model = Model(
                task="regression" if target else "classification",
                learner="mlp" if len(self._network.layers) > 1 else "linear",
                settings={"imported": "ONNX"},
                schema=self.schema,
                target=target,
                kernel=kernel,
            )
            model.validate()
            agreements = [float(compare_predictions(model, *pair).mean()) for pair in pairs]
            if x is not None:
                model.settings["agreement"] = agreements[0]
            results.append((min(agreements), model))
            if min(agreements) >= _TARGET_AGREEMENT:
                break
        agreement, model = max(results, key=lambda result: result[0])
        require(
            agreement >= _MIN_AGREEMENT,
            f"it would keep {agreement:.2%} of its predictions; expected {_MIN_AGREEMENT:.0%}. "
            + ("Pass training rows with --data" if x is None else _SCALING_HINT),
        )
        return model

    def _generate_probes(self, rng: np.random.Generator) -> np.ndarray:
        """Return rows that the graph's leading operators standardize."""
        scaling = self._graph.layers[: self._graph.scaling_layer_count]
        offsets, ones = compute_float_outputs(
            scaling, np.outer([0, 1], np.ones(self._graph.input_count))
        )
        factors = ones - offsets
        require(
            offsets.any() and factors.all() and (factors != 1).any(),
            "it does not record the ranges of its inputs. Pass training rows with --data",
        )
        probes = generate_standardized_probes(
            -offsets / factors, np.abs(1 / factors), _PROBE_COUNT, rng
        )
        return probes.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
