"""Mutual information of many columns at once, and the screening of wide tables."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from kilofit.trainer import BayesClassifier, KNNClassifier
from kilofit.trainer.data.frames import to_dataset
from kilofit.trainer.preprocessing.relevance import estimate_mutual_information


def test_information_matches_sklearn_less_chance():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 900)
    discrete = np.where(rng.random(900) < 0.5, y, rng.integers(0, 3, 900)) - 1.0
    incomplete = np.where(rng.random(900) < 0.3, np.nan, discrete)
    signed_zeros = np.where(y == 0, -0.0, 0.0)
    x = np.column_stack([discrete, incomplete, signed_zeros, rng.normal(size=900), y * np.nan])
    expected = [
        mutual_info_score(y[rows], discrete[rows].astype(int)) * rows.sum() - 2
        for rows in (~np.isnan(discrete), ~np.isnan(incomplete))
    ]
    information = estimate_mutual_information(to_dataset(x, y), np.arange(900))
    assert information.tolist() == pytest.approx([*expected, 0, 0, 0])


@pytest.mark.parametrize("learner", [BayesClassifier, KNNClassifier])
def test_wide_table_keeps_informative_features(learner):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 800)
    x = rng.normal(size=(800, 300))
    x[:, 17] += 5 * (y == 1)
    x[:, 250] += 5 * (y == 2)
    estimator = learner().fit(x[:500], y[:500])
    assert {17, 250} <= (used := estimator.model_.kernel.get_used_features())
    assert len(used) < 10
    assert estimator.score(x[500:], y[500:]) > 0.96
