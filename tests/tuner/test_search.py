"""The search strategy, on families with given learning curves."""

from types import SimpleNamespace

import numpy as np

from kilofit.trainer.data.frames import to_dataset
from kilofit.trainer.learners.search_space import ParameterRange
from kilofit.trainer.model.postprocessors import Predictions
from kilofit.tuner.budget import Budget, Cost
from kilofit.tuner.candidates import Family, Fold
from kilofit.tuner.cross_validation import CrossValidationPlan
from kilofit.tuner.features import ALL_FEATURES
from kilofit.tuner.search import Search
from kilofit.tuner.selection import ModelSelector

LABELS = np.arange(1000) % 2
FOLDS = [Fold({}, {}, to_dataset(np.zeros((1000, 1)), LABELS))] * 3


def find_scored_sizes(curves, screening_indices=range(1), min_table_bytes=0):
    """Return each family's scored sizes. `curves` has its accuracies at sizes 10, 30 and 90."""

    def fit_trials(step, trials, sizing_fold=None):
        for trial in trials:
            trial.series.trials.append(trial)
            trial.cost = Cost("size", trial.value)

    def predict_folds(step, trials, fold_indices):
        for trial in trials:
            accuracy = np.interp(trial.value, (10, 30, 90), curves[trial.series.family.learner])
            classes = LABELS ^ (np.arange(1000) >= 1000 * accuracy)
            trial.predictions = dict.fromkeys(fold_indices, Predictions(classes, 0, 0))

    budget = Budget(1000)
    runner = SimpleNamespace(
        budget=budget,
        max_table_bytes=budget.flash,
        optimizations=["size"],
        folds=FOLDS,
        fit_trials=fit_trials,
        predict_folds=predict_folds,
        is_feasible=lambda trial: budget.allows_cost(trial.cost),
    )
    selector = ModelSelector(FOLDS, np.ones(2))
    plan = CrossValidationPlan(None, None, [], selector, screening_indices, range(3))
    sizes = ParameterRange({}, "size", range(10, 91), min_table_bytes=min_table_bytes)
    search = Search(runner, plan, effort=1)
    search.explore_families([Family(name, sizes, ALL_FEATURES) for name in curves], seed=0)
    return {
        series.family.learner: [trial.value for trial in series.trials if trial.predictions]
        for series in search.all_series
    }


def test_family_reaches_full_size_only_if_its_gain_can_take_the_lead():
    curves = {
        "plateaued": (0.9, 0.902, 0.903),
        "rising": (0.7, 0.85, 0.95),
        "trailing": (0.8, 0.82, 0.83),
    }
    sizes = find_scored_sizes(curves)
    assert sizes == {"plateaued": [10, 30], "rising": [10, 30, 90], "trailing": [10, 30]}


def test_without_screening_folds_no_score_affects_the_search():
    # Otherwise the folds that report accuracy would have taken part in selection.
    sizes = find_scored_sizes({"best": (0.9, 0.9, 0.9), "worst": (0.5, 0.4, 0.3)}, range(0))
    assert sizes == {"best": [15, 90], "worst": [15, 90]}


def test_family_whose_tables_exceed_the_limit_is_not_fitted():
    curves = {"only": (0.9, 0.9, 0.9)}
    assert find_scored_sizes(curves, min_table_bytes=1000)
    assert not find_scored_sizes(curves, min_table_bytes=1001)
