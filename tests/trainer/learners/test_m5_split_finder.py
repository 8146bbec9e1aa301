"""The batched split search finds the split after which two linear models are exact."""

import numpy as np
import pytest

from kilofit.trainer.data.frames import to_regression_dataset
from kilofit.trainer.learners.linear_terms import LinearTerms
from kilofit.trainer.learners.m5.split_finder import SplitFinder
from kilofit.trainer.model.kernels.tree_ensemble import select_branches


@pytest.mark.parametrize("row_count", [60, 700, 4000])
def test_split_is_at_the_change_of_slope_in_any_batch_of_features(row_count):
    x = np.random.default_rng(0).uniform(-1, 1, (row_count, 30)).astype(np.float32)
    # Features with one split, and with none that leaves 4 rows on each side.
    x[:, 0], x[:, 1] = x[:, 0] > 0, np.arange(row_count) == 0
    for feature in (2, 29):
        is_above = x[:, feature] > 0.3
        targets = np.where(is_above, 3 + x[:, 5], -x[:, 5]).astype(np.float64)
        terms = LinearTerms.from_dataset(to_regression_dataset(x, targets), targets, 0.25)
        main_terms = np.array([i for i, term in enumerate(terms.ranges) if term.feature == 5])
        split = SplitFinder(terms, 4).find_split(np.arange(row_count), targets, main_terms)
        assert split.feature == feature
        np.testing.assert_array_equal(select_branches(split, x[:, feature]), is_above)
