"""Random models at the documented limits, and on both sides of each table field's width change."""

from functools import partial

import numpy as np

from kilofit.trainer.common import limits
from kilofit.trainer.model.kernels.anomaly import AnomalyKernel
from kilofit.trainer.model.kernels.linear import DenseLayer, LinearModel
from kilofit.trainer.model.kernels.model_tree import LeafModel, ModelTree
from kilofit.trainer.model.kernels.naive_bayes import MAX_THRESHOLDS, FeatureTable, NaiveBayes
from kilofit.trainer.model.kernels.nearest_neighbors import TIE_BREAK_RANK_COUNT, NearestNeighbors
from kilofit.trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.quantizer import MAX_QUANTIZED_VALUE, FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.model.target import TargetScale
from support.random_additive_trees import make_many_thresholds
from support.random_distances import make_extreme_detector
from support.random_models import RandomSource, draw_threshold, make_random_tree
from support.random_networks import make_extreme_network


def _make_schema(numeric_count, class_count, categorical_count=0):
    categories = [f"c{index}" for index in range(limits.MAX_CATEGORIES)]
    features = [Feature(f"x{index}", int16=True) for index in range(numeric_count)]
    features += [Feature(f"t{index}", categories) for index in range(categorical_count)]
    return Schema(features, [f"y{index}" for index in range(class_count)])


def _make_identity_quantizer(feature_count, max_value, shift=0):
    quantizers = [
        FeatureQuantizer(feature, 1 << shift, max_value // 2, high=max_value)
        for feature in range(feature_count)
    ]
    return Quantizer(quantizers, shift)


def _make_deepest_tree(random):
    """Return a chain of splits. Each tests another feature, so that the last is reachable."""
    nodes = []
    for depth in range(limits.MAX_DEPTH):
        children, threshold = [len(nodes) + 1, len(nodes) + 2], draw_threshold(random, True)
        nodes.append(Node(0, 0, children=children, feature=depth, threshold=threshold))
        nodes.append(Node(depth % 2, depth))
    return _make_schema(limits.MAX_DEPTH, 3), TreeEnsemble([[*nodes, Node(2, 255)]])


def _make_forest(
    numeric_count, class_count, random, *, trees, nodes, weighted=False, categorical_count=0
):
    schema = _make_schema(numeric_count, class_count, categorical_count)
    return schema, TreeEnsemble(
        [make_random_tree(random, schema, nodes, True, weighted) for _ in range(trees)]
    )


def _make_tree_with_scores(class_count, random, *, nodes):
    """Return a single tree in which every leaf has its own nonzero score for every class."""
    schema = _make_schema(3, class_count)
    tree = make_random_tree(random, schema, nodes, True, weighted=True)
    for node in tree:
        node.confidence = 255
    return schema, TreeEnsemble([tree])


def _make_unanimous_forest(random, *, trees, weighted=False):
    leaf = Node(1, 255, votes=[254, 255] if weighted else [])
    return _make_schema(1, 2), TreeEnsemble([[leaf]] * trees)


def _make_naive_bayes(
    numeric_count, class_count, random, *, threshold_count, max_cost, categorical_count=0
):
    """Return tables in which the last class costs `max_cost` for any row without missing values."""
    schema = _make_schema(numeric_count, class_count, categorical_count)
    feature_cost, prior = divmod(max_cost, len(schema.features))
    tables = []
    for index, feature in enumerate(schema.features):
        draw_count = 0 if feature.categories else 2 * threshold_count
        candidates = sorted({draw_threshold(random, True) for _ in range(draw_count)})
        thresholds = sorted(random.rng.permutation(candidates)[:threshold_count].tolist())
        bin_count = len(feature.categories) or len(thresholds) + 1
        costs = random.draw_between(0, feature_cost, (bin_count, class_count - 1))
        tables.append(FeatureTable(index, [[*row, feature_cost] for row in costs], thresholds))
    return schema, NaiveBayes([prior] * class_count, tables)


def _make_linear_model(feature_count, class_count, random, *, max_value, weight, max_logit):
    """Return a layer in which the first two classes reach `max_logit` and -`max_logit`."""
    bias = max_logit - feature_count * max_value * weight
    weights = [[weight] * feature_count, [-weight] * feature_count]
    weights += random.draw_between(-weight, weight, (class_count - 2, feature_count))
    layer = DenseLayer(weights, [bias, -bias] + [0] * (class_count - 2))
    quantizer = _make_identity_quantizer(feature_count, max_value)
    return _make_schema(feature_count, class_count), LinearModel(quantizer, layer, 0)


def _make_model_tree(random):
    """Return leaves of 257 terms, whose sums and bounds reach both limits."""
    schema, limit = _make_schema(257, 1), 2**29 - 1
    nodes, leaves = make_random_tree(random, schema, 21, allow_32_bits=True), []
    for index in range(sum(not node.children for node in nodes)):
        weight = (-1) ** index * 8000
        bias = (-1) ** index * limit - 257 * 255 * weight
        leaves.append(LeafModel(bias, -limit, limit, list(range(257)), [weight] * 257))
    return schema, ModelTree(nodes, _make_identity_quantizer(257, 255), leaves)


def _make_neighbors_regressor(random):
    """Return equally near rows with the largest targets, for the largest weighted sum."""
    schema, kernel = _make_neighbors(1, 1, random, max_value=1, rows=140, k=63, weighted=True)
    kernel.labels, kernel.target_bias = random.draw_between(65500, 65535, 140), 1 - 2**29
    return schema, kernel


def _make_neighbors(
    feature_count, class_count, random, *, max_value, rows, k, shift=0, ranked=False, **fields
):
    """Return `rows` stored rows, with the origin and the last class among them.

    If `ranked`, they have tie-break ranks, up to the largest. `fields` go to NearestNeighbors.
    """
    schema = _make_schema(feature_count, class_count)
    quantizer = _make_identity_quantizer(feature_count, max_value, shift)
    labels = [*random.draw_below(class_count, rows - 1), class_count - 1]
    kernel = NearestNeighbors(quantizer, [], labels, k, **fields)
    values = random.draw_between(0, kernel.compute_max_values(schema), (rows - 1, feature_count))
    kernel.rows = [[0] * feature_count, *values]
    if ranked:
        ranks = random.draw_below(TIE_BREAK_RANK_COUNT, rows - 1)
        kernel.tie_break_ranks = [*ranks, TIE_BREAK_RANK_COUNT - 1]
    return schema, kernel


_MAX_WEIGHTS = {"weighted": True, "class_weights": [63, 63]}
_MAX_SUM = limits.ACCUMULATOR_LIMIT - 1
# Each function takes a RandomSource and returns (schema, kernel). Where there are two positional
# arguments, they are the numbers of numeric features and of classes.
EXTREME_MODELS = {
    "many_shared_thresholds": make_many_thresholds,
    "max_model_tree_sums": _make_model_tree,
    "max_weighted_target_sum": _make_neighbors_regressor,
    "max_depth": _make_deepest_tree,
    "max_features": partial(
        _make_forest, limits.MAX_FEATURES - 90, 129, trees=1, nodes=300, categorical_count=90
    ),
    "max_trees": partial(_make_forest, 3, limits.MAX_CLASSES, trees=limits.MAX_TREES, nodes=3),
    "wide_leaf_vectors": partial(
        _make_forest, 3, 257, trees=20, nodes=9, weighted=True, categorical_count=1
    ),
    "wide_leaf_scores": partial(_make_tree_with_scores, limits.MAX_CLASSES, nodes=21),
    "leaf_scores_past_256_leaves": partial(_make_tree_with_scores, 3, nodes=601),
    "255_votes": partial(_make_unanimous_forest, trees=255),
    "256_votes": partial(_make_unanimous_forest, trees=256),
    "65535_weighted_votes": partial(_make_unanimous_forest, trees=257, weighted=True),
    "65790_weighted_votes": partial(_make_unanimous_forest, trees=258, weighted=True),
    "max_thresholds_and_categories": partial(
        _make_naive_bayes, 2, 3, threshold_count=MAX_THRESHOLDS, max_cost=65535, categorical_count=1
    ),
    "costs_past_16_bits": partial(_make_naive_bayes, 256, 2, threshold_count=1, max_cost=65536),
    "max_costs": partial(_make_naive_bayes, 3, 256, threshold_count=1, max_cost=_MAX_SUM),
    "max_bayes_classes": partial(
        _make_naive_bayes, 2, limits.MAX_CLASSES, threshold_count=2, max_cost=510
    ),
    "logits_of_16_bits": partial(
        _make_linear_model, 1, 255, max_value=255, weight=127, max_logit=32767
    ),
    "logits_past_16_bits": partial(
        _make_linear_model, 1, 256, max_value=255, weight=128, max_logit=32768
    ),
    "max_logits": partial(
        _make_linear_model,
        2,
        limits.MAX_CLASSES,
        max_value=MAX_QUANTIZED_VALUE,
        weight=8192,
        max_logit=_MAX_SUM // 2,
    ),
    "wide_dense_layer": partial(
        _make_linear_model, 256, 3, max_value=256, weight=127, max_logit=2**24
    ),
    "network_sums_of_24_bits": partial(
        make_extreme_network, input_count=255, max_value=255, weight=127, max_sum=2**23 - 1
    ),
    "network_sums_past_24_bits": partial(
        make_extreme_network, input_count=33, max_value=255, weight=127, max_sum=2**23
    ),
    "max_network_sums": partial(
        make_extreme_network, input_count=3, max_value=32767, weight=5000, max_sum=_MAX_SUM // 2
    ),
    "max_k": partial(_make_neighbors, 2, 2, max_value=15, rows=600, k=limits.MAX_K),
    "max_neighbor_votes": partial(
        _make_neighbors,
        1,
        2,
        max_value=1,
        rows=600,
        k=limits.MAX_K,
        metric="hamming",
        **_MAX_WEIGHTS,
    ),
    "max_tie_break_keys": partial(
        _make_neighbors, 2, limits.MAX_CLASSES, max_value=7, rows=900, k=9, ranked=True
    ),
    "max_distance": partial(
        _make_neighbors,
        1,
        2,
        max_value=MAX_QUANTIZED_VALUE,
        rows=300,
        k=3,
        shift=15,
        **_MAX_WEIGHTS,
    ),
    "distances_of_16_bits": partial(
        _make_neighbors, 2, 256, max_value=MAX_QUANTIZED_VALUE, rows=300, k=3, metric="manhattan"
    ),
    "distances_past_16_bits": partial(_make_neighbors, 1, 257, max_value=256, rows=3, k=3),
    "wide_rows": partial(_make_neighbors, 257, 3, max_value=5, rows=20, k=2),
    "standardized_12_bit_values": partial(
        _make_neighbors, 3, 3, max_value=4000, rows=200, k=3, standardise=True
    ),
    "max_center_distance": make_extreme_detector,
    "max_prototype_distance": partial(
        _make_neighbors, 1, 3, max_value=MAX_QUANTIZED_VALUE, rows=2, k=1, distance_shift=29
    ),
    "max_prototype_classes": partial(
        _make_neighbors, 2, limits.MAX_CLASSES, max_value=15, rows=900, k=1, distance_shift=4
    ),
}


def make_extreme_model(name):
    schema, kernel = EXTREME_MODELS[name](RandomSource(list(name.encode())))
    regression = {"task": "regression", "target": TargetScale(-8, 2**29 - 1)}
    fields = regression if len(schema.classes) == 1 else {}
    fields = {"task": "anomaly"} if isinstance(kernel, AnomalyKernel) else fields
    model = Model(learner=name, schema=schema, kernel=kernel, **fields)
    model.validate()
    return model


def generate_extreme_rows(model, count, input):
    """Return rows of ±inf, NaN and 0, up to `count` boundary test vectors, and mixtures of both."""
    rng = np.random.default_rng(0)
    vectors = rng.permutation(model.kernel.generate_test_vectors(model.schema))[:count]
    extremes = np.array([np.inf, -np.inf, np.nan, 0], np.float32)
    mixed = np.where(rng.random(vectors.shape) < 0.5, vectors, rng.choice(extremes, vectors.shape))
    rows = np.concatenate([extremes[:, None].repeat(vectors.shape[1], 1), vectors, mixed])
    if input == "int16":
        with np.errstate(invalid="ignore"):
            # Adding 0 turns -0 into +0, which is what an int16 holds.
            rows = np.rint(np.nan_to_num(rows)).clip(-32768, 32767) + np.float32(0)
    return rows
