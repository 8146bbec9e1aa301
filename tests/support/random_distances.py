"""Anomaly detectors and distance tests with random tables, and at the limits of their ranges."""

import numpy as np
from msgspec.structs import replace

from kilofit.trainer.model import distance as limits
from kilofit.trainer.model.distance import Center, CenterDistance, WhiteningRow
from kilofit.trainer.model.kernels.anomaly import ANOMALY_CLASSES, AnomalyKernel
from kilofit.trainer.model.novelty import MAX_RELATIVE_THRESHOLD, DistanceTest
from kilofit.trainer.model.quantizer import FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from support.differential import Case, make_cases
from support.random_models import RandomSource, _make_quantizer
from support.random_regressors import RegressionCase


def make_random_distance(random, schema, has_weights):
    """Return a distance, and one more center that suits it."""
    quantizer = _make_quantizer(random, schema, random.choose_from(60, 255, 255, 900, 4000))
    for axis in quantizer.feature_quantizers:
        fills = axis.imputed_value, *[limits.MISSING_VALUE] * 4
        axis.imputed_value = random.choose_from(*fills)
    max_values = quantizer.compute_max_values(schema)
    max_bias, max_weight = random.choose_from(0, 300, 65535), random.choose_from(8, 30, 127)
    centers = [
        Center(
            random.draw_below(max_values + 1),
            random.draw_between(0, max_bias),
            random.draw_between(0, limits.MAX_CENTER_WEIGHT, len(max_values) * has_weights),
        )
        for _ in range(random.choose_from(2, 3, 9))
    ]
    whitening = [
        WhiteningRow(
            random.draw_between(1, max_weight),
            [
                (random.draw_below(axis), random.draw_between(-max_weight, max_weight))
                for _ in range(random.choose_from(0, 1, 3) if axis else 0)
            ],
        )
        for axis in range(len(max_values))
    ]
    return CenterDistance(quantizer, centers[1:], whitening), centers[0]


class DistanceCase(Case):
    """The kernel is "anomaly", or "classifier" or "regressor" for a model with a distance test."""

    def make_model(self, small=True):
        random = RandomSource(self.seed)
        if self.kernel == "regressor":
            model = RegressionCase(*self)._replace(kernel="linear").make_model(small)
        else:
            model = Case(*self)._replace(kernel="dot").make_model(small)
        rows = model.extract_features(self.generate_rows(model, 300))
        # Many random quantizers are constant on a window's features.
        for _ in range(30):
            distance, background = make_random_distance(random, model.schema, random.draw_below(2))
            scores = distance.compute_distances(distance.quantize(model.schema, rows))
            if 0.1 < np.mean(scores > _choose_threshold(scores, limits.MAX_DISTANCE)) < 0.9:
                break
        if self.kernel == "anomaly":
            kernel = AnomalyKernel(distance, 1, random.draw_below(len(distance.whitening)))
            schema = replace(model.schema, classes=list(ANOMALY_CLASSES))
            model = replace(model, task="anomaly", schema=schema, kernel=kernel, postprocessor=None)
            scores = model.classify(self._generate_features(model)).scores
            kernel.threshold = _choose_threshold(scores, limits.MAX_DISTANCE)
        else:
            test = DistanceTest(distance, 1, random.choose_from(background, None))
            if model.window:
                test.root_features = list(range(0, len(model.schema.features), 2))
            # Without ranges, the distance decides more rows.
            detector = replace(model.novelty_detector, features=[], ranges=[[]], distance_test=test)
            model = replace(model, novelty_detector=detector)
            scores = test.compute_required_thresholds(model.schema, self._generate_features(model))
            limit = MAX_RELATIVE_THRESHOLD if test.background else limits.MAX_DISTANCE
            test.threshold = _choose_threshold(scores, limit)
        model.validate()
        return model

    def _generate_features(self, model):
        return model.extract_features(self.generate_rows(model, 300))


def _choose_threshold(scores, limit):
    """Return a score that occurs, so that rows fall on the threshold and on both sides of it."""
    return int(np.quantile(np.append(scores[scores < limit], 1), 0.5, method="lower").clip(1))


def make_distance_cases(target, **options):
    """Return cases with and without a window. `options` are those of `make_cases`."""
    cases = make_cases(target, ["anomaly"], ["plain", "window"], **options)
    cases += make_cases(target, ["classifier"], ["novelty", "window+novelty"], **options)
    cases += make_cases(target, ["regressor"], ["novelty"], **options)
    return [DistanceCase(*case) for case in cases]


def make_extreme_detector(random):
    """Return a schema and a kernel with 2-byte axis indices, and the largest values and weights."""
    count = 258
    features = [Feature(f"x{index}", int16=True) for index in range(count)]
    # Most axes have few values, so that not every distance saturates.
    max_values = np.array([limits.MAX_VALUE] * 9 + [3] * (count - 9))
    quantizer = Quantizer(
        [
            FeatureQuantizer(index, 1, limits.MISSING_VALUE, high=high)
            for index, high in enumerate(max_values.tolist())
        ]
    )
    weights = [limits.MAX_CENTER_WEIGHT] * count
    centers = [Center(values.tolist(), 65535, weights) for values in (max_values * 0, max_values)]
    whitening = [
        WhiteningRow(
            127 if axis < 9 else 1,
            [(axis - 1 - i, random.choose_from(-127, 127)) for i in range(min(axis, 8))]
            if axis < 9 or axis == count - 1
            else [],
        )
        for axis in range(count)
    ]
    distance = CenterDistance(quantizer, centers, whitening)
    kernel = AnomalyKernel(distance, limits.MAX_DISTANCE - 1, count - 1)
    return Schema(features, list(ANOMALY_CLASSES)), kernel
