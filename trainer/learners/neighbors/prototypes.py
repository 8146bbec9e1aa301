"""Prototypes for 1-NN, learned by gradient descent together with their metric.

The first stage learns the input transform and the prototypes as real numbers. The transform is
then quantized, and the second stage fine-tunes the prototypes among the values that can be stored.
"""

import math
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.fft import dct

from ...common.blas import limit_blas_threads
from ...common.errors import require
from ...model.kernels.nearest_neighbors import NearestNeighbors
from ...preprocessing.quantization import build_quantizer
from .calibration import fit_distance_shift
from .feature_space import FeatureSpace, choose_row_step
from .optimizer import PrototypeOptimizer, apply_transform
from .projection import build_projection, compute_principal_components

MAX_PROTOTYPES = 10_000
# Prototypes are fitted on a sample of at most this many rows.
_MAX_SAMPLE_SIZE = 100_000
# Axis weights are clipped at this quantile, so that the lighter axes keep some resolution.
_WEIGHT_QUANTILE = 0.9


def learn_prototypes(
    space: FeatureSpace, weights: np.ndarray | None, count: int, bits: int, seed: int
) -> NearestNeighbors:
    """Return a 1-NN kernel of up to `count` prototypes with `bits` bits per value."""
    data, schema, rng = space.data, space.data.schema, np.random.default_rng(seed)
    # The sample includes a row of every class.
    order = rng.permutation(len(data.y))
    sample = np.union1d(order[:_MAX_SAMPLE_SIZE], np.unique(data.y, return_index=True)[1])
    x, y = data.x[sample], data.y[sample]
    weights = np.ones(len(y)) if weights is None else weights[sample]
    prototype_counts = allocate_prototypes(np.bincount(y), count)
    optimizer = PrototypeOptimizer(y, weights, prototype_counts, rng)

    ranges = sorted(space.make_ranges(255), key=lambda axis: axis.feature)
    labels = np.repeat(np.arange(len(prototype_counts)), prototype_counts).tolist()
    kernel = NearestNeighbors(build_quantizer(schema, ranges), [], labels, k=1)
    quantized, max_inputs = kernel.encode_queries(schema, x), kernel.compute_max_values(schema)
    center, std = quantized.mean(axis=0), math.sqrt(quantized.var(axis=0).mean()) or 1
    inputs = ((quantized - center) / std).astype(np.float32)
    # Gradients underflow harmlessly, but importing emlearn makes numpy raise on that.
    with limit_blas_threads(), np.errstate(under="ignore"):
        transform = np.ones(inputs.shape[1], np.float32)
        if space.pca:
            transform = compute_principal_components(inputs, space.pca).T.astype(np.float32)
        prototypes = compute_centroids(apply_transform(inputs, transform), y, prototype_counts, rng)
        optimizer.fit_transform_and_prototypes(inputs, transform, prototypes)

        # From here, `fixed_transform` maps `inputs` to the units of the stored prototypes.
        max_value = min(2**bits - 1, space.compute_value_limit(prototypes.shape[1]))
        if space.pca:
            rotation = _find_equalizing_rotation(inputs @ transform)
            row_step = choose_row_step(max_value, space.pca, "euclidean")
            # The fewer the bits, the more of their range the tails would waste.
            std_count = min(0.6 + bits / 2, 3.5)
            kernel.projection = build_projection(
                (transform @ rotation).T, quantized, max_inputs, max_value * row_step, std_count
            )
            layer, divisor = kernel.projection.layer, row_step << kernel.projection.shift
            fixed_transform = np.array(layer.weights).T * std / divisor
            gain = np.linalg.norm(fixed_transform) / np.linalg.norm(transform)
            offset = (np.array(layer.weights) @ center + layer.biases) / divisor
            prototypes = prototypes @ rotation * gain + offset
        else:
            lengths = transform * max_inputs / std
            gain = max_value / (np.quantile(lengths, _WEIGHT_QUANTILE, method="higher") or 1)
            spans = np.minimum(np.rint(lengths * gain), max_value).astype(int)
            used = np.flatnonzero(spans).tolist() or [0]
            row_step = choose_row_step(max_value, len(used), "euclidean")
            scales = spans / max_inputs.clip(min=1)
            fixed_transform = (scales * std)[used]
            prototypes = ((prototypes / transform * std + center) * scales)[:, used]
            ranges = [ranges[i].with_max_value(int(spans[i]) * row_step) for i in used if spans[i]]
            kernel.quantizer = build_quantizer(schema, ranges)
        queries = kernel.encode_queries(schema, x)
        max_values = kernel.compute_max_values(schema) // row_step
        prototypes = row_step * optimizer.fine_tune_quantized(
            queries / row_step, fixed_transform, prototypes, max_values, float(gain) or 1
        )
        kernel.rows = prototypes.tolist()
        kernel.distance_shift = fit_distance_shift(
            prototypes, np.array(labels), queries, y, weights, rng
        )
    return kernel


def allocate_prototypes(row_counts: np.ndarray, total: int) -> np.ndarray:
    """Return each class's prototype count: at least 1, and growing with sqrt(`row_counts`)."""
    counts = np.minimum(row_counts, 1)
    require(
        total >= counts.sum(),
        f"prototypes is {total}; expected at least {counts.sum()}, one per class.",
    )
    for _ in range(min(total, row_counts.sum()) - counts.sum()):
        counts[np.argmax(np.sqrt(row_counts) / (counts + 0.5) * (counts < row_counts))] += 1
    return counts


def compute_centroids(
    points: np.ndarray, y: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `counts[label]` k-means centroids for each class, in class order."""
    centroids = []
    for label in np.flatnonzero(counts):
        class_points = rng.permutation(points[y == label])[: 100 * counts[label]]
        initial = np.resize(class_points, (counts[label], class_points.shape[1]))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            centroids.append(kmeans2(class_points, initial, minit="matrix")[0])
    return np.concatenate(centroids, dtype=np.float32)


def _find_equalizing_rotation(points: np.ndarray) -> np.ndarray:
    """Return a rotation that gives the axes similar variances, so that each uses its full range."""
    _, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
    return eigenvectors @ np.asarray(dct(np.eye(len(eigenvectors)), type=4, norm="ortho"))
