"""Learnable estimators, and the options that select them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.utils.estimator_checks import estimator_checks_generator
from typer.testing import CliRunner

from kilofit.cli.main import app
from kilofit.codegen.storage import compute_max_state_size, compute_storage_size
from kilofit.trainer import AnomalyDetector, BayesClassifier, KilofitError, KNNClassifier, Model
from kilofit.trainer.explain import explainer
from kilofit.trainer.model.learning.settings import UNO_STATE_BYTES
from kilofit.trainer.model.learning.state import LearningState
from support.tools import EXAMPLES

CLASSIFIERS = [
    KNNClassifier(learn=20, spare_classes=2),
    KNNClassifier(learn=20, spare_classes=2, prototypes=8),
    BayesClassifier(learn=20, spare_classes=2),
]
# The other checks do not depend on `learn`, and test_conformance.py runs them without it.
SKLEARN_CHECK_NAMES = (
    *("partial_fit", "takes_y", "n_features_in", "pickle", "idempotent", "overwrite"),
    *("dict_unchanged", "classifiers_classes", "nan_inf", "fit2d", "readonly"),
)


def run_train(*options, directory):
    output = directory / "model.json"
    arguments = ["train", EXAMPLES / "iris.csv", "--folds", 0, "-o", output, *options]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return Model.load(output), result.stdout


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("estimator", [*CLASSIFIERS[::2], AnomalyDetector(learn=5)], ids=str)
def test_sklearn_checks_of_partial_fit_pass(estimator):
    names = []
    for instance, check in estimator_checks_generator(estimator):
        if any(part in check.func.__name__ for part in SKLEARN_CHECK_NAMES):
            check(instance)
            names.append(check.func.__name__)
    assert "check_fit_score_takes_y" in names


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=str)
def test_partial_fit_gives_the_state_of_single_examples(estimator):
    x, y = load_iris(return_X_y=True)
    estimator = clone(estimator).fit(x[y > 0], y[y > 0] * 10)
    state, order = LearningState(estimator.model_), np.random.default_rng(0).permutation(150)
    for batch in np.array_split(order, 7):
        estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(x[batch], y[batch] * 10)
    for row, label in zip(x[order], y[order] * 10, strict=True):
        state.learn_example(row, state.add_class(str(label)))
    assert estimator.learning_state_.to_bytes() == state.to_bytes()
    assert estimator.classes_.tolist() == [0, 10, 20]
    assert estimator.score(x, y * 10) > 0.9
    assert np.array_equal(estimator.predict_proba(x).argmax(axis=1) * 10, estimator.predict(x))
    assert estimator.fit(x, y).learning_state_.example_count == 0


@pytest.mark.parametrize("digit", [3, 8, 9])
def test_new_digit_is_learned_from_15_rows_in_an_unos_eeprom(digit):
    x, y = load_digits(return_X_y=True)
    (train_x, test_x), (train_y, test_y) = (x[::2], x[1::2]), (y[::2], y[1::2])
    is_new, is_tested = train_y == digit, test_y == digit
    knn = KNNClassifier(learn=15, spare_classes=1, prototypes="auto")
    before = knn.fit(train_x[~is_new], train_y[~is_new]).predict(test_x) == test_y
    after = knn.partial_fit(train_x[is_new][:15], [digit] * 15).predict(test_x) == test_y
    assert compute_storage_size(len(knn.learning_state_.to_bytes())) <= 1024
    assert after[is_tested].mean() >= 0.85
    assert after[~is_tested].mean() >= before[~is_tested].mean() - 0.03


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=str)
@pytest.mark.parametrize("new_mean", [[45, 5, 0], [-25, 5, 0], [20, 8, 0], [20, 5, 1]])
def test_new_class_may_differ_outside_the_range_or_in_an_unused_feature(estimator, new_mean):
    rng = np.random.default_rng(0)
    means, y = np.array([[0, 5, 0], [20, 5, 0], new_mean]), np.arange(300) % 3
    x = means[y] + rng.normal(size=(300, 3)) * [1, 0.3, 0]
    estimator = clone(estimator).fit(x[y < 2], y[y < 2]).partial_fit(x[y == 2][:10], [2] * 10)
    assert min(estimator.score(x[y == label], y[y == label]) for label in range(3)) > 0.85


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=str)
def test_first_call_reserves_classes_that_are_not_predicted_without_examples(estimator):
    table = pd.read_csv(EXAMPLES / "penguins.csv")
    x, y = table.drop(columns="species"), table["species"]
    is_new, estimator = y == "Chinstrap", clone(estimator).set_params(spare_classes=0)
    estimator.partial_fit(x[~is_new], y[~is_new], classes=y.unique())
    assert (estimator.spare_classes, estimator.classes_.tolist()) == (0, sorted(y.unique()))
    assert not estimator.predict_proba(x)[:, 1].any()
    assert estimator.partial_fit(x[is_new], y[is_new]).score(x, y) > 0.9
    model_explainer = explainer(estimator.model_)
    assert "Chinstrap" in "\n".join(model_explainer.describe())
    assert model_explainer.explain_sample(estimator.model_.generate_test_vectors()[0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [([3, 4, 5], "'5' is new"), (["a", "a", "a"], "all numbers or all text"), ([0, 1], "shape")],
)
def test_failed_partial_fit_changes_nothing(labels, message):
    x, y = load_iris(return_X_y=True)
    knn = clone(CLASSIFIERS[0]).fit(x, y)
    with pytest.raises(KilofitError, match=message):
        knn.partial_fit(x[:3], labels)
    assert not any(knn.learning_state_.to_bytes())
    assert knn.classes_.tolist() == [0, 1, 2]


def test_anomaly_detector_learns_a_new_normal_mode():
    normal, new, fault = np.random.default_rng(0).normal([[[0]], [[9]], [[-9]]], size=(3, 600, 4))
    detector = AnomalyDetector(learn=12).fit(normal)
    assert (detector.predict(new) == -1).all()
    detector.partial_fit(new[:100])
    assert np.mean(detector.predict(np.vstack([normal, new[100:]])) == 1) > 0.98
    assert (detector.predict(fault) == -1).all()
    with pytest.raises(KilofitError, match="only normal"):
        detector.learning_state_.learn_example(new[0], 1)


@pytest.mark.parametrize(("bits", "row_size"), [(None, 40), (4, 32), (3, 24)])
def test_bits_set_the_size_of_a_learned_row(bits, row_size):
    x, y = load_digits(return_X_y=True)
    knn = KNNClassifier(learn=10, bits=bits).fit(x[:300], y[:300]).partial_fit(x[-20:] * 9, y[-20:])
    assert len(knn.learning_state_.to_bytes()) == 4 + 10 * (1 + row_size)
    knn.model_.validate()


@pytest.mark.parametrize(
    ("load", "capacity", "bits", "expected"),
    [
        (load_wine, 15, None, 8),
        (load_wine, 40, None, 6),
        (load_wine, 60, None, 8),  # No width fits the EEPROM, and 8 bits fit the RAM.
        (load_wine, 80, None, 6),
        (load_wine, 40, 8, 8),
        (load_iris, 1000, None, 6),  # 4 bits would cost accuracy, and 5 save no byte.
    ],
)
def test_default_bit_width_shrinks_the_state_while_accuracy_allows(load, capacity, bits, expected):
    knn = KNNClassifier(learn=capacity, spare_classes=1, bits=bits).fit(*load(return_X_y=True))
    assert knn.learning_state_.store.bit_width == expected


def test_default_bin_count_shrinks_the_state_to_an_unos_eeprom():
    x, y = load_wine(return_X_y=True)
    default, explicit = (BayesClassifier(learn=15, spare_classes=1, bins=n) for n in (None, 10))
    sizes = [bayes.fit(x, y).learning_state_.store.state_size for bayes in (default, explicit)]
    assert sizes[0] <= UNO_STATE_BYTES == compute_max_state_size(1024) < sizes[1]
    assert default.score(x, y) > 0.97


def test_noise_features_do_not_hide_a_new_class():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    x = np.column_stack([y * 6 + rng.normal(size=900), rng.uniform(size=(900, 8))])
    knn = KNNClassifier(learn=15, spare_classes=1).fit(x[:150][y[:150] != 1], y[:150][y[:150] != 1])
    knn.partial_fit(x[y == 1][:15], [1] * 15)
    assert min(knn.score(x[y == label], y[y == label]) for label in range(3)) > 0.93


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--learn 200 --bits 8", "--learn 99 would fit."),
        ("--learn 200 --bits 8 --spare-classes 14", "Lower --learn, --bits or --spare-classes."),
        ("--learn 9 --model bayes --spare-classes 9", "Lower --bins or --spare-classes, or use"),
    ],
)
def test_train_reports_a_state_that_an_uno_cannot_save(options, advice, tmp_path):
    _, output = run_train(*options.split(), directory=tmp_path)
    assert f"would not survive a power cut. {advice}" in output


def test_tune_names_the_missing_learn_option(tmp_path):
    arguments = ["tune", EXAMPLES / "iris.csv", "--spare-classes", 1, "-o", tmp_path / "model.json"]
    with pytest.raises(KilofitError, match="Add --learn N"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_partial_fit_needs_learn():
    assert not hasattr(KNNClassifier(), "partial_fit")
    assert not hasattr(AnomalyDetector(), "partial_fit")


def test_learn_selects_knn_and_reports_the_state_size(tmp_path):
    model, output = run_train("--learn", 10, "--spare-classes", 2, directory=tmp_path)
    assert (model.learner, model.format, model.learning.spare_classes) == ("knn", 2, 2)
    assert f"state takes {4 + 2 * 32 + 10 * 5} bytes of RAM.\n" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--learn 5 --model tree", "--learn does not apply to tree.*knn or bayes"),
        ("--learn 5 --reject", "--reject cannot be combined with --learn"),
        ("--learn 0", "learn is 0"),
        ("--learn 30000", "limit is 32,767"),
        ("--spare-classes 1", "Add --learn"),
        ("--learn 2 --spare-classes 3", "Raise --learn"),
        ("--learn 300 --spare-classes 253", "at most 255"),
    ],
)
def test_invalid_learning_options_are_rejected(options, message, tmp_path):
    with pytest.raises(KilofitError, match=message):
        run_train(*options.split(), directory=tmp_path)
