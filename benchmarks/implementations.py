"""Classifiers exported as C source by kilofit and by its peers, behind one call."""

import ctypes
import re
import subprocess
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import emlearn
import m2cgen
import micromlgen
import numpy as np
import tl2cgen
import treelite
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.model.model import Model

from .datasets import Split
from .report import render_template

# Importing emlearn makes every floating-point warning an error. Restore numpy's defaults.
np.seterr(all="warn", under="ignore")


class Implementation(NamedTuple):
    tool: str
    # Source text by file name. It defines `int model_predict(const T *x)`.
    sources: dict[str, str]
    # The test rows as T, and the tool's predictions for them on the host.
    rows: np.ndarray
    predictions: np.ndarray


def export_kilofit_model(
    model: Model, split: Split, optimize: str, input_type: str = "float"
) -> Implementation:
    sources = emit_sources(model, EmitOptions(optimize=optimize, input=input_type))
    rows = split.test_x.astype(np.int16 if input_type == "int16" else np.float32)
    return Implementation("kilofit", sources, rows, model.classify(split.test_x).classes)


def export_float_trees(estimator: Any, split: Split) -> list[Implementation]:
    """Fit a tree or forest, and export it with each peer that takes float input."""
    estimator.fit(split.train_x, split.train_y)
    pattern = r"int predict\(float \*x\) (\{.*\})\s*protected"
    method = re.search(pattern, micromlgen.port(estimator), re.DOTALL)
    assert method
    return [
        _export_emlearn_trees(estimator, split, "inline", "float"),
        _adapt_peer("micromlgen", "micromlgen", method[1], split, split.test_x),
        _adapt_peer("m2cgen", "m2cgen", m2cgen.export_to_c(estimator), split, split.test_x),
    ]


def export_tl2cgen_trees(fitted: Any, split: Split, quantize: bool) -> Implementation:
    forest = fitted
    if not isinstance(fitted, RandomForestClassifier):
        # treelite imports forests only.
        forest = RandomForestClassifier(1, max_depth=1).fit(split.train_x, split.train_y)
        forest.estimators_ = [fitted]
    with TemporaryDirectory() as directory:
        trees = treelite.sklearn.import_model(forest)
        tl2cgen.generate_c_code(trees, directory, {"quantize": int(quantize)})
        files = {path.name: path.read_text("utf-8") for path in Path(directory).glob("*.[ch]")}
    # A class needs no doubles, no additions of zero and no division to average the trees.
    files = {name: text.replace("double", "float") for name, text in files.items()}
    files["main.c"] = re.sub(r"result\[\d+\] (\+= 0|/= \d+);", "", files["main.c"])
    files["main.c"] = re.sub(r"\+= ([-+.e\d]+);", r"+= (float)\1;", files["main.c"])
    files["model.c"] = render_template(
        "boosting_adapter.c.j2",
        tool="tl2cgen",
        feature_count=split.train_x.shape[1],
        output_count=fitted.n_classes_,
    )
    return _run_on_host(f"TL2cgen quantize={quantize}", files, split.test_x)


def export_int16_trees(estimator: Any, int16_split: Split) -> list[Implementation]:
    """Fit a tree or forest, and export it with each of emlearn's int16 methods."""
    estimator.fit(int16_split.train_x, int16_split.train_y)
    return [
        _export_emlearn_trees(estimator, int16_split, method, "int16_t")
        for method in ("inline", "loadable")
    ]


def _export_emlearn_trees(fitted: Any, split: Split, method: str, c_type: str) -> Implementation:
    code = emlearn.convert(fitted, method=method, dtype=c_type).save(name="peer")
    rows = split.test_x.astype(np.float32 if c_type == "float" else np.int16)
    tool = f"emlearn {method} {c_type}"
    return _adapt_peer(tool, "emlearn trees", code, split, rows, input_type=c_type)


def fit_gaussian_parameters(split: Split) -> dict[str, list[Any]]:
    """Return GaussianNB's parameters, such that cost = offset + sum(weight * (x - mean)²)."""
    fitted = GaussianNB().fit(split.train_x.astype(float), split.train_y)
    return {
        "means": fitted.theta_.tolist(),
        "weights": (0.5 / fitted.var_).tolist(),
        "offsets": (np.log(fitted.var_).sum(axis=1) / 2 - np.log(fitted.class_prior_)).tolist(),
    }


def export_gaussian_baseline(split: Split) -> Implementation:
    source = render_template("gaussian.c.j2", **fit_gaussian_parameters(split))
    return _run_on_host("float C", {"model.c": source}, split.test_x)


def export_emlearn_neighbors(split: Split) -> Implementation:
    scaler = StandardScaler().fit(split.train_x)
    # This scale loses no accuracy, and the limit keeps emlearn's distances from overflowing.
    train_x, test_x = (
        np.rint(np.asarray(scaler.transform(x)) * 100).clip(-4000, 4000).astype(np.int16)
        for x in (split.train_x, split.test_x)
    )
    fitted = KNeighborsClassifier(5).fit(train_x, split.train_y)
    # emlearn leaves build files in the working directory.
    with TemporaryDirectory() as directory, chdir(directory):
        code = emlearn.convert(fitted).save(name="peer")
    return _adapt_peer("emlearn", "emlearn neighbors", code, split, test_x)


def _adapt_peer(
    tool: str, api: str, code: str, split: Split, rows: np.ndarray, **template_values: str
) -> Implementation:
    """Wrap `code` in `model_predict`. `api` selects a branch of adapter.c.j2."""
    adapter = render_template(
        "adapter.c.j2",
        api=api,
        feature_count=rows.shape[1],
        class_count=split.train_y.max() + 1,
        row_count=len(split.train_y),
        **template_values,
    )
    headers = {path.name: path.read_text("utf-8") for path in Path(emlearn.includedir).glob("*.h")}
    return _run_on_host(tool, headers | {"peer.h": code, "model.c": adapter}, rows)


def _run_on_host(tool: str, sources: dict[str, str], rows: np.ndarray) -> Implementation:
    """Get a peer's reference predictions from its own C, compiled for the host."""
    rows = np.ascontiguousarray(rows)
    with TemporaryDirectory() as directory:
        for name, text in sources.items():
            Path(directory, name).write_text(text, "utf-8")
        c_files = [name for name in sources if name.endswith(".c")]
        command = ["cc", "-w", "-shared", "-fPIC", "-I.", *c_files, "-o", "peer.so", "-lm"]
        subprocess.run(command, cwd=directory, check=True)
        predict = ctypes.CDLL(str(Path(directory, "peer.so"))).model_predict
        predictions = np.array([predict(ctypes.c_void_p(row.ctypes.data)) for row in rows])
    return Implementation(tool, sources, rows, predictions)
