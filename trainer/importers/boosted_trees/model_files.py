"""XGBoost and LightGBM model files as kilofit models."""

import json
from typing import Any

import numpy as np

from ...common.errors import KilofitError, require
from ...common.limits import MAX_CLASSES
from ...data.frames import check_table_size
from ...model.model import Model
from ...model.schema import Feature, Schema
from ...model.thresholds import to_category_indices
from ..agreement import compare_predictions
from ..libraries import import_library
from .lightgbm_format import read_lightgbm
from .xgboost_format import read_xgboost


def detect_library(content: bytes) -> str | None:
    """Return "XGBoost" or "LightGBM" if `content` starts as their model files do."""
    start = content[:256].lstrip()
    if start.startswith((b"tree\n", b"tree\r\n")):
        return "LightGBM"
    return "XGBoost" if start.startswith(b"{") and b"gradient_booster" in content else None


class BoostedTreesFile:
    """A parsed model file. Classes are named by their indices, since the files have no names."""

    def __init__(self, content: bytes, library: str) -> None:
        self.library = library
        try:
            if library == "LightGBM":
                self._ensemble, self._reference = read_lightgbm(content.decode())
            else:
                self._ensemble, self._reference = read_xgboost(_decode_document(content))
        except KilofitError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise KilofitError(f"it is not a valid {library} model ({error!r})") from error
        self.schema = self._build_schema()

    def convert_model(self, x: np.ndarray | None = None) -> Model:
        """Return the model. With rows `x`, its settings have their agreement with the original."""
        kernel, target = self._ensemble.list_kernels(self.schema, x)[0]
        model = Model(
            task="regression" if target else "classification",
            learner="boost",
            settings={"imported": self.library},
            schema=self.schema,
            target=target,
            kernel=kernel,
        )
        model.validate()
        if x is not None:
            matches = compare_predictions(model, x, self._predict_original(x))
            model.settings["agreement"] = float(matches.mean())
        return model

    def _build_schema(self) -> Schema:
        ensemble = self._ensemble
        feature_count, class_count = ensemble.feature_count, len(ensemble.biases)
        check_table_size(1, feature_count)
        require(
            class_count <= MAX_CLASSES,
            f"it has {class_count:,} classes; the limit is {MAX_CLASSES}",
        )
        names = ensemble.feature_names or [f"x{index}" for index in range(feature_count)]
        require(len(names) == feature_count, f"it names {len(names)} of {feature_count} features")
        features = [Feature(name, ensemble.categories.get(i, [])) for i, name in enumerate(names)]
        if ensemble.is_regression:
            return Schema(features, ["target"], "target")
        return Schema(features, list(map(str, range(class_count))))

    def _predict_original(self, x: np.ndarray) -> np.ndarray:
        """Return treelite's floating-point predictions: class indices, or values."""
        # LightGBM compares float64 values, which are the decimals of the user's file.
        rows = x.astype(str).astype(np.float64) if self.library == "LightGBM" else x.copy()
        for feature, names in self._ensemble.categories.items():
            rows[to_category_indices(x[:, feature], len(names)) == len(names), feature] = np.nan
        for feature in self._ensemble.zero_as_missing:
            rows[np.abs(rows[:, feature]) <= 1e-35, feature] = np.nan
        outputs = import_library("treelite").gtil.predict(self._reference, rows, pred_margin=True)
        outputs = outputs.reshape(len(x), -1)
        if self._ensemble.is_regression:
            return outputs[:, 0]
        return (outputs[:, 0] > 0).astype(int) if outputs.shape[1] == 1 else outputs.argmax(axis=1)


def _decode_document(content: bytes) -> Any:
    """Return XGBoost's JSON or UBJSON as Python values. Only JSON has a quote after "{"."""
    if content.lstrip()[1:].lstrip().startswith(b'"'):
        return json.loads(content)
    # Typed arrays of bytes would otherwise become `bytes`, which JSON cannot encode.
    return import_library("ubjson").loadb(content, no_bytes=True)
