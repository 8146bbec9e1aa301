"""The differential tests' random models cover the model format and exercise their stages."""

import msgspec.inspect
import numpy as np

from kilofit.trainer.model.model import Model
from support.differential import make_cases
from support.extreme_models import EXTREME_MODELS, make_extreme_model
from support.random_distances import make_distance_cases
from support.random_models import FORMAT_1_KINDS
from support.random_regressors import make_regression_cases


def get_kernel_classes():
    """Return every kernel class that a model file can hold."""
    (field,) = (f for f in msgspec.inspect.type_info(Model).fields if f.name == "kernel")
    return {struct_type.cls for struct_type in field.type.types}


def test_every_kernel_class_has_random_models():
    cases = (
        make_cases("c", stages=["plain"]) + make_regression_cases("c") + make_distance_cases("c")
    )
    models = [case.make_model(small=True) for case in cases if case.stages == "plain"]
    assert {type(model.kernel) for model in models} == get_kernel_classes()


def test_every_kernel_class_has_extreme_models():
    kernels = [make_extreme_model(name).kernel for name in EXTREME_MODELS]
    assert set(map(type, kernels)) == get_kernel_classes()


def test_every_format_1_window_feature_is_read_by_random_models():
    models = [case.make_model() for case in make_cases("c", stages=["window"])]
    kinds = {m.window.features[i].kind for m in models for i in m.kernel.get_used_features()}
    assert kinds == set(FORMAT_1_KINDS)


def test_random_novelty_detectors_accept_and_reject_rows():
    rejection_rates = []
    for case in make_cases("c", stages=["novelty", "window+novelty"], optimize=["size"]):
        model = case.make_model()
        classes = model.classify(model.extract_features(case.generate_rows(model, 3000))).classes
        rejection_rates.append(np.mean(classes == len(model.schema.classes)))
    assert np.mean([0.02 < rate < 0.98 for rate in rejection_rates]) > 0.4
