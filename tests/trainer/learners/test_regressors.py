"""The requirements that every regressor meets, and the behaviour of linear, knn and m5."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

from kilofit import trainer
from kilofit.codegen.options import EmitOptions
from kilofit.trainer import KilofitError, KNNRegressor, LinearRegressor, M5Regressor, Model
from kilofit.trainer.data.frames import to_regression_dataset
from kilofit.trainer.explain import explainer, tree_explainer
from kilofit.trainer.learners import REGRESSORS
from support.native import compute_host_results, compute_native_results
from support.tools import EXAMPLES

each_regressor = pytest.mark.parametrize("regressor", REGRESSORS.values(), ids=list(REGRESSORS))
TARGET_SCALES = [(0, 1e-20), (-3e20, 1e18), (101_325, 0.01), (1e-3, 1e-6)]


@pytest.fixture(scope="module")
def penguins():
    table = pd.read_csv(EXAMPLES / "penguins.csv").dropna(subset="body_mass_g")
    return table.drop(columns="body_mass_g"), table["body_mass_g"]


def draw_inputs(row_count, feature_count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (row_count, feature_count)).astype(np.float32).astype(np.float64)


def compute_unexplained_variance(fitted, x, y):
    """Return 1 - R², from the fixed-point outputs, which resolve more than a float32 does."""
    model = fitted.model_
    fixed = model.predict_values(x).fixed
    predictions = np.ldexp((fixed + model.target.offset).astype(np.float64), model.target.exponent)
    return np.mean((predictions - y) ** 2) / y.var()


@each_regressor
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_sklearn_estimator_checks_pass(regressor):
    results = check_estimator(regressor(), on_skip=None, on_fail=None)
    unexpected = [
        (result["check_name"], result["status"], result["exception"])
        for result in results
        if result["status"] != "passed" and result["check_name"] != "check_array_api_input"
    ]
    assert not unexpected
    assert len(results) > 40


@each_regressor
def test_regressor_is_exported(regressor):
    assert getattr(trainer, regressor.__name__) is regressor


@each_regressor
def test_model_with_categories_and_missing_values_round_trips(regressor, penguins, tmp_path):
    x, y = penguins
    is_test = np.arange(len(y)) % 3 == 0
    fitted = regressor().fit(x[~is_test], y[~is_test])
    assert fitted.score(x[is_test], y[is_test]) > 0.7
    fitted.model_.save(tmp_path / "model.json")
    model = Model.load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.predict(x), fitted.predict(x))
    rows = model.generate_test_vectors()[:2000]
    actual = compute_native_results(model, EmitOptions(), rows, tmp_path)
    np.testing.assert_array_equal(actual, compute_host_results(model, rows))
    model_explainer = explainer(model)
    assert "predicts body_mass_g" in model_explainer.format_summary()
    assert model_explainer.describe()
    assert model_explainer.explain_sample(rows[0])[-1].startswith("body_mass_g = ")
    assert sum(model_explainer.compute_importance().values()) == pytest.approx(1)


@each_regressor
def test_search_space_has_valid_hyperparameters(regressor, penguins):
    data = to_regression_dataset(*(part[::6] for part in penguins))
    for fixed, parameter, values, *_ in regressor().search_space(data):
        assert regressor(**fixed, **{parameter: values[0]}).fit_dataset(data).task == "regression"


@each_regressor
@pytest.mark.parametrize("value", [0, -7.25, 1e12])
def test_constant_target_is_predicted(regressor, value):
    x = draw_inputs(20, 2)
    predictions = regressor().fit(x, np.full(20, value)).predict(x)
    np.testing.assert_allclose(predictions, value, rtol=2e-7, atol=1e-6)


@each_regressor
def test_constant_features_give_mean_target(regressor):
    x = pd.DataFrame({"kind": ["a"] * 40, "level": 3.0, "empty": np.nan})
    predictions = regressor().fit(x, np.arange(40.0)).predict(x)
    np.testing.assert_allclose(predictions, 19.5, atol=1.5)


@pytest.mark.parametrize("regressor", [LinearRegressor, M5Regressor])
@pytest.mark.parametrize(("offset", "scale"), TARGET_SCALES)
def test_rounding_is_negligible_for_nearly_exact_linear_target(regressor, offset, scale):
    x = draw_inputs(600, 6)
    signal = x @ [5, -3, 1, 0.2, 0.05, 0]
    noise = np.random.default_rng(1).normal(size=600) * signal.std() * 1e-5**0.5
    y = offset + scale * (signal + noise)
    fitted = regressor().fit(x[:400], y[:400])
    noise_fraction = np.mean(noise[400:] ** 2) / signal[400:].var()
    assert compute_unexplained_variance(fitted, x[400:], y[400:]) < 1.1 * noise_fraction


@pytest.mark.parametrize("regressor", [LinearRegressor, M5Regressor])
def test_heavy_tailed_input_is_not_clipped_if_target_follows_it(regressor):
    x = np.random.default_rng(0).lognormal(0, 2.5, (300, 2))
    y = x @ [1, 2]
    assert compute_unexplained_variance(regressor().fit(x, y), x, y) < 1e-5


def test_linear_uses_bytes_for_noisy_target():
    x = draw_inputs(300, 4)
    model = LinearRegressor().fit(x, x.sum(axis=1) + draw_inputs(300, 1, 1)[:, 0] * 2).model_
    assert model.kernel.quantizer.compute_max_values(model.schema).max() <= 255
    assert np.abs(model.kernel.layer.weights).max() <= 127


def test_linear_equation_is_in_user_units():
    x = pd.DataFrame(draw_inputs(100, 2) * [500, 2] + [500, 20], columns=["adc", "celsius"])
    y = 101_325 + 0.25 * x["adc"] - 3 * x["celsius"]
    equation = explainer(LinearRegressor().fit(x, y.rename("pascal")).model_).describe()[0]
    np.testing.assert_allclose(x.eval(equation)["pascal"], y, atol=0.02, rtol=0)


def test_m5_calibrates_thermistor_over_three_decades():
    celsius = draw_inputs(600, 1)[:, 0] * 75 + 45
    ohms = 1e4 * np.exp(3950 * (1 / (celsius[:, None] + 273.15) - 1 / 298.15))
    fitted = M5Regressor().fit(ohms[:400], celsius[:400])
    assert compute_unexplained_variance(fitted, ohms[400:], celsius[400:]) < 1e-5


def test_m5_recovers_sparse_piecewise_linear_rules():
    x = pd.DataFrame(draw_inputs(400, 4), columns=list("abcd"))
    x["kind"] = np.resize(["p", "q", "r", "s"], 400)
    is_first = x["kind"].isin(["p", "s"])
    y = np.where(is_first, 3 * x["a"], 5 - 2 * x["b"]) + draw_inputs(400, 1, 1)[:, 0] * 0.01
    rules = tree_explainer(M5Regressor().fit(x, pd.Series(y, name="y")).model_).rules()
    conditions = {rule.split(" THEN ")[0]: rule.split(" THEN ")[1] for rule in rules}
    assert conditions.keys() == {"IF kind in {p, s}", "IF kind in {q, r}"}
    for condition, rows in (("IF kind in {p, s}", is_first), ("IF kind in {q, r}", ~is_first)):
        equation = conditions[condition].removesuffix(" (200 rows)")
        assert equation.count("*") == 1
        np.testing.assert_allclose(x[rows].eval(equation)["y"], y[rows], atol=0.02)


def test_m5_splits_on_missing_values():
    x = draw_inputs(200, 2)
    x[::3, 0] = np.nan
    y = np.where(np.isnan(x[:, 0]), 10 - x[:, 1], x[:, 0])
    assert compute_unexplained_variance(M5Regressor().fit(x, y), x, y) < 1e-6


def test_m5_prunes_noise_to_one_leaf():
    x, y = draw_inputs(300, 3), draw_inputs(300, 1, 1)[:, 0]
    assert len(M5Regressor().fit(x, y).model_.kernel.leaves) == 1
    assert len(M5Regressor(prune=False).fit(x, y).model_.kernel.leaves) > 5


def test_m5_output_stays_near_training_range_for_any_input():
    x = draw_inputs(200, 3)
    y = np.tanh(30 * x[:, 0]) + x[:, 1] * x[:, 2]
    model = M5Regressor().fit(x, y).model_
    rows = np.vstack([model.generate_test_vectors(), (x * 1e6).astype(np.float32)])
    values = model.predict_values(rows).values
    assert y.min() - np.ptp(y) / 2 < values.min() <= values.max() < y.max() + np.ptp(y) / 2


@pytest.mark.parametrize("votes", ["uniform", "distance"])
@pytest.mark.parametrize(("offset", "scale"), TARGET_SCALES[:3])
def test_knn_error_matches_sklearn_on_noise_free_target(votes, offset, scale):
    x = draw_inputs(900, 1)
    y = offset + scale * np.sin(3 * x[:, 0])
    reference = KNeighborsRegressor(weights=votes).fit(x[:600], y[:600])
    fitted = KNNRegressor(votes=votes).fit(x[:600], y[:600])
    expected = 1 - reference.score(x[600:], y[600:])
    assert compute_unexplained_variance(fitted, x[600:], y[600:]) < 1.15 * expected


def test_knn_ties_do_not_bias_predictions():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (1500, 10)), rng.normal(size=1500)
    assert abs(KNNRegressor().fit(x[:500], y[:500]).predict(x[500:]).mean() - y[:500].mean()) < 0.1


@pytest.mark.parametrize(
    ("regressor", "parameter", "value"),
    [
        (M5Regressor, "max_depth", 50),
        (M5Regressor, "min_leaf", 0),
        (M5Regressor, "smoothing", -1),
        (LinearRegressor, "regularisation", -1),
        (KNNRegressor, "k", 0),
        (KNNRegressor, "votes", "all"),
    ],
)
def test_invalid_hyperparameter_is_rejected(regressor, parameter, value):
    with pytest.raises(KilofitError, match=f"{parameter} is {value!r}"):
        regressor(**{parameter: value}).fit(draw_inputs(9, 1), np.arange(9.0))
