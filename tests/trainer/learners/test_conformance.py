"""The requirements that every learner meets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from kilofit import trainer
from kilofit.trainer import KilofitError, Model
from kilofit.trainer.data.frames import to_dataset
from kilofit.trainer.explain import explainer
from kilofit.trainer.learners import LEARNERS
from support.tools import EXAMPLES

# Every scikit-learn estimator check that may be skipped, with the reason. None is expected to fail.
SKIPPED_CHECKS = {
    "check_array_api_input": "Needs SCIPY_ARRAY_API set before scipy is imported; kilofit "
    "computes with numpy only and does not declare array API support.",
}

pytestmark = pytest.mark.parametrize("learner", LEARNERS.values(), ids=list(LEARNERS))


@pytest.fixture(scope="module")
def penguins():
    table = pd.read_csv(EXAMPLES / "penguins.csv")
    return table.drop(columns="species"), table["species"]


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_sklearn_estimator_checks_pass(learner):
    results = check_estimator(learner(), on_skip=None, on_fail=None)
    unexpected = [
        (result["check_name"], result["status"], result["exception"])
        for result in results
        if result["status"] != "passed"
        and (result["status"] != "skipped" or result["check_name"] not in SKIPPED_CHECKS)
    ]
    assert not unexpected
    assert sum(result["status"] == "passed" for result in results) > 40


def test_learner_is_exported(learner):
    assert getattr(trainer, learner.__name__) is learner


def test_grid_search_accepts_categorical_and_missing_values(learner, penguins):
    grid = {"balance": ["none", "weights", "subsample"], "random_state": np.arange(1)}
    search = GridSearchCV(learner(), grid, cv=3, error_score="raise").fit(*penguins)
    assert search.cv_results_["mean_test_score"].min() > 0.9
    assert search.classes_.tolist() == ["Adelie", "Chinstrap", "Gentoo"]


def test_predict_matches_columns_by_name(learner, penguins):
    x, y = penguins
    fitted = learner().fit(x, y)
    assert (fitted.predict(x.iloc[:, ::-1]) == fitted.predict(x)).all()
    with pytest.raises(KilofitError, match="island"):
        fitted.predict(x.drop(columns="island"))


def test_fit_is_deterministic_and_serialization_preserves_predictions(learner, penguins, tmp_path):
    fitted = learner().fit(*penguins)
    fitted.model_.save(tmp_path / "a.json")
    learner().fit(*penguins).model_.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    loaded, rows = Model.load(tmp_path / "a.json"), fitted.model_.generate_test_vectors()
    assert np.array_equal(loaded.classify(rows), fitted.model_.classify(rows))
    for copy in (loaded, pickle.loads(pickle.dumps(fitted))):
        assert (copy.predict(penguins[0]) == fitted.predict(penguins[0])).all()


@pytest.mark.parametrize("labels", [[10, 9], ["10", "9"], ["b", "A"], [True, False], [2.0, -1.0]])
def test_predictions_preserve_label_values_and_order(learner, labels):
    x = np.arange(40.0)[:, None]
    fitted = learner().fit(x, np.repeat(labels, 20))
    assert fitted.predict([[0], [39]]).tolist() == labels
    assert fitted.classes_.tolist() == sorted(labels)
    assert fitted.classes_[fitted.predict_proba([[0], [39]]).argmax(axis=1)].tolist() == labels


def test_predict_proba_returns_normalized_device_scores(learner, penguins):
    x, y = penguins
    fitted = learner().fit(x, y)
    scores = fitted.model_.predict_scores(to_dataset(x, y).x)
    probabilities = fitted.predict_proba(x.iloc[:, ::-1])
    assert np.array_equal(probabilities, scores / scores.sum(axis=1, keepdims=True))
    assert np.array_equal(fitted.classes_[probabilities.argmax(axis=1)], fitted.predict(x))


def test_fit_accepts_list_of_mixed_type_rows(learner):
    rows = [["red", 1.5], ["blue", None]] * 10
    assert learner().fit(rows, ["a", "b"] * 10).predict(rows[:2]).tolist() == ["a", "b"]


@pytest.mark.parametrize("balance", ["weights", "subsample"])
def test_balancing_increases_minority_recall(learner, balance):
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 20 == 0
    x = np.rint(rng.normal(size=(3000, 2)) * 2 + 2 * y[:, None])
    unbalanced, balanced = (
        learner(balance=mode).fit(x[:1500], y[:1500]) for mode in ("none", balance)
    )
    rare = x[1500:][y[1500:]]
    assert balanced.predict(rare).mean() > unbalanced.predict(rare).mean() + 0.1


@pytest.mark.parametrize("absent", [["Adelie"], ["Adelie", "Gentoo"]])
@pytest.mark.parametrize("balance", ["none", "weights"])
def test_fit_accepts_fold_with_absent_classes(learner, penguins, absent, balance):
    data = to_dataset(*penguins)
    fold = data.select_rows(np.flatnonzero(~penguins[1].isin(absent)))
    model = learner(balance=balance).fit_dataset(fold)
    assert np.mean(model.classify(fold.x).classes == fold.y) > 0.9


def test_fit_accepts_constant_and_empty_features(learner):
    x = np.c_[np.full(30, np.nan), np.ones(30)]
    assert set(learner().fit(x, np.arange(30) < 25).predict(x)) <= {True, False}
    informative = np.c_[x, np.arange(30)]
    assert (
        learner().fit(informative, np.arange(30) < 15).score(informative, np.arange(30) < 15) > 0.9
    )


def test_explainer_describes_model_and_test_vectors(learner, penguins):
    model = learner().fit(*penguins).model_
    model_explainer, rows = explainer(model), model.generate_test_vectors()
    assert model_explainer.format_summary().startswith(learner.name)
    assert "Adelie" in "\n".join(model_explainer.describe())
    assert sum(model_explainer.compute_importance().values()) == pytest.approx(1)
    rows = rows[:: len(rows) // 20]
    for row, class_index in zip(rows, model.classify(rows).classes, strict=True):
        assert model_explainer.explain_sample(row)[-1].startswith(
            f"species = {model.labels[class_index]},"
        )


@pytest.mark.parametrize(
    "hyperparameters",
    [{"balance": "yes"}, {"spread": 2}, {"random_state": -1}, {"random_state": None}],
)
def test_fit_rejects_invalid_common_hyperparameter(learner, penguins, hyperparameters):
    with pytest.raises(KilofitError, match=next(iter(hyperparameters))):
        learner(**hyperparameters).fit(*penguins)
