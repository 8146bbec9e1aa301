"""The multilayer perceptrons, and the validation of their kernel."""

import numpy as np
import pytest

from kilofit.trainer import KilofitError, MLPClassifier, MLPRegressor
from kilofit.trainer.model.kernels.neural_network import ActivationTable


def draw_inputs(seed):
    return np.random.default_rng(seed).uniform(-1, 1, (400, 2))


def find_max_weight(estimator):
    return max(np.abs(layer.weights).max() for layer in estimator.model_.kernel.layers)


@pytest.mark.parametrize(("layers", "bits"), [(1, None), (2, 8), (1, 16)])
def test_classifier_learns_exclusive_or(layers, bits):
    x, test = draw_inputs(0), draw_inputs(1)
    fitted = MLPClassifier(hidden=12, layers=layers, bits=bits).fit(x, x.prod(axis=1) > 0)
    assert fitted.score(test, test.prod(axis=1) > 0) > 0.93
    assert len(fitted.model_.kernel.hidden_layers) == layers
    assert (find_max_weight(fitted) > 127) == (bits == 16)


@pytest.mark.parametrize(("noise", "needs_16_bits"), [(0, True), (0.2, False)])
def test_regressor_gets_16_bits_only_for_precise_targets(noise, needs_16_bits):
    x, test = draw_inputs(0), draw_inputs(1)
    y = np.abs(x).sum(axis=1) + noise * np.random.default_rng(2).normal(size=len(x))
    fitted = MLPRegressor(hidden=12).fit(x, y)
    assert (find_max_weight(fitted) > 127) == needs_16_bits
    assert fitted.score(test, np.abs(test).sum(axis=1)) > (0.9 if noise else 0.999)


def test_dropout_reduces_overfitting_to_label_noise():
    random = np.random.default_rng(0)
    x, test = random.normal(size=(300, 4)), random.normal(size=(2000, 4))
    y = (x[:, 0] > 0) ^ (random.random(300) < 0.2)
    plain, regularized = (
        MLPClassifier(regularisation=0.3, dropout=dropout).fit(x, y) for dropout in (0, 0.5)
    )
    assert regularized.score(x, y) < plain.score(x, y)
    assert regularized.score(test, test[:, 0] > 0) > plain.score(test, test[:, 0] > 0) + 0.01


def test_idle_units_are_removed():
    x = draw_inputs(0)
    fitted = MLPClassifier(hidden=64, regularisation=10).fit(x, x[:, 0] > 0)
    assert len(fitted.model_.kernel.hidden_layers[0].biases) < 64
    assert fitted.score(x, x[:, 0] > 0) > 0.95


@pytest.mark.parametrize(
    "hyperparameters",
    [{"hidden": 0}, {"layers": 5}, {"bits": 4}, {"regularisation": -1}, {"dropout": 1}],
    ids=str,
)
def test_invalid_hyperparameter_is_rejected(hyperparameters):
    with pytest.raises(KilofitError, match=next(iter(hyperparameters))):
        MLPClassifier(**hyperparameters).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("biases", [2**29], "accumulator"),
        ("weights", [[1, 2]], "2 entries"),
        ("table", ActivationTable([0, 9], 4), "table ends at 15"),
        ("table", ActivationTable([9, 0], 8), "decreases"),
    ],
)
def test_invalid_hidden_layer_is_rejected(field, value, cause):
    model = MLPClassifier(hidden=1).fit([[0], [1]], [0, 1]).model_
    setattr(model.kernel.hidden_layers[0], field, value)
    with pytest.raises(KilofitError, match=rf"hidden_layers\[0\].*{cause}"):
        model.validate()
