"""Sketches prune the k-NN search without changing its result."""

import msgspec
import numpy as np
import pytest

from kilofit.codegen.options import EmitOptions
from kilofit.codegen.packing import nearest_neighbors, pack_kernel
from kilofit.codegen.packing.sketch import fit_sketch
from kilofit.harness.devices import emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.verify import compare_row
from kilofit.trainer import KNNClassifier
from kilofit.trainer.model.kernels.nearest_neighbors import NearestNeighbors
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.quantizer import FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import require_board
from support.interpreters import compute_micropython_results, run_unix_port
from support.native import compute_host_results, compute_native_results
from support.random_models import generate_random_rows


def generate_correlated_data(random, row_count, column_count):
    factors = random.normal(size=(row_count, 3))
    x = factors @ random.normal(size=(3, column_count)) + 0.3 * random.normal(
        size=(row_count, column_count)
    )
    return x.astype(np.float32), (factors[:, 0] > 0) + 2 * (factors[:, 1] > 0)


@pytest.mark.parametrize("seed", range(40))
def test_sketch_distance_is_within_bound(seed):
    random = np.random.default_rng(seed)
    max_value, axis_count = random.choice([1, 15, 63, 255]), random.choice([12, 30, 200])
    x = generate_correlated_data(random, 300, axis_count)[0] * random.choice([0, 0.01, 0.1, 1])
    rows = np.rint((x + 0.5) * max_value).clip(0, max_value).astype(np.int64)
    sketch = fit_sketch(rows, 4)
    # The bound is tightest for short steps along the sketch's components.
    weights = np.array(sketch.projection.layer.weights)
    steps = random.normal(size=(300, 4)) @ weights * random.choice([0.003, 0.01, 0.1], (300, 1))
    neighbors = np.rint(rows + steps).clip(0, max_value).astype(np.int64)
    sketch_distances = (
        (sketch.projection.project_rows(rows) - sketch.projection.project_rows(neighbors)) ** 2
    ).sum(axis=1)
    assert (sketch_distances <= sketch.compute_bound(((rows - neighbors) ** 2).sum(axis=1))).all()


@pytest.mark.parametrize(
    "hyperparameters",
    [{}, {"bits": 3, "k": 1}, {"bits": 5, "votes": "distance"}, {"distance": "correlation"}],
    ids=str,
)
@pytest.mark.parametrize("target", ["native", "uno", "micropython"])
def test_search_with_sketches_matches_host(hyperparameters, target, tmp_path):
    x, y = generate_correlated_data(np.random.default_rng(0), 900, 24)
    model = KNNClassifier(**hyperparameters).fit(x[:500], y[:500]).model_
    options = EmitOptions(optimize="speed")
    assert pack_kernel(model.kernel, model.schema, options).sketch
    if target == "native":
        rows = np.concatenate([x, generate_random_rows(model, 0, 2000)])
        device = compute_native_results(model, options, rows, tmp_path)
        np.testing.assert_array_equal(device, compute_host_results(model, rows))
    else:
        rows = np.concatenate([x[500:600], generate_random_rows(model, 0, 30)])
        with emulated(build_firmware(model, require_board(target), "speed")) as link:
            assert all(compare_row(link, model, row).matches for row in rows)


def test_sketch_distance_overflow_loses_no_neighbor(monkeypatch, tmp_path):
    # Force a sketch, which the cost model never selects when every row is a neighbor.
    monkeypatch.setattr(
        nearest_neighbors,
        "estimate_search_costs",
        lambda *arguments: {64: 0 if arguments[-1] else 1},
    )
    # Six directions of four axis_count each, and one row that is far from the query in all of them.
    rows = np.full((255, 6), 15)
    for direction in range(6):
        rows[30 * direction :][: 4 * direction + 4, direction] = [0, 30] * (2 * direction + 2)
    rows[-1] = 7
    schema = Schema([Feature(f"x{index}") for index in range(24)], ["a", "b"])
    quantizer = Quantizer([FeatureQuantizer(index, 1, 0, high=31) for index in range(24)])
    labels = [0, 1] * 127 + [1]
    kernel = NearestNeighbors(quantizer, rows.repeat(4, axis=1).tolist(), labels, k=255)
    model = Model(learner="knn", schema=schema, kernel=kernel)
    queries = np.float32([[15] * 24, [31] * 24])
    packed = pack_kernel(kernel, schema, EmitOptions())
    far, query = packed.sketch.projection.project_rows(np.array([[7] * 24, [31] * 24]))
    assert packed.distance_size == 2 and ((far - query) ** 2).sum() > 0xFFFF
    device = compute_native_results(model, EmitOptions(), queries, tmp_path)
    np.testing.assert_array_equal(device, compute_host_results(model, queries))


@pytest.mark.parametrize("target", ["native", "micropython"])
def test_class_distances_skip_sketches_and_splits(target, tmp_path):
    x, y = generate_correlated_data(np.random.default_rng(0), 560, 24)
    fitted = KNNClassifier(k=1, bits=5).fit(x[:500], y[:500]).model_
    kernel = msgspec.structs.replace(fitted.kernel, tie_break_ranks=[], distance_shift=3)
    model = Model(learner="knn", schema=fitted.schema, kernel=kernel)
    options = EmitOptions("c" if target == "native" else target, optimize="speed")
    packed = pack_kernel(kernel, model.schema, options)
    assert packed.sketch and packed.depth
    if target == "native":
        device = compute_native_results(model, options, x[500:], tmp_path)
    else:
        device = compute_micropython_results(
            run_unix_port, "call_without_heap", model, options, x[500:], tmp_path
        )
    np.testing.assert_array_equal(device, compute_host_results(model, x[500:]))
