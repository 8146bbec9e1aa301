"""Model files of a released format keep their results, fingerprints and serialization.

Each NAME.json has a NAME.txt with input rows as float32 bits, a blank line, and the class,
confidence and raw score of each row or window. From format 2, the per-class scores follow.
A regression result is the rejection flag, the fixed-point value and the float's bits.
Never regenerate these files: add new ones.
"""

from itertools import product
from typing import get_args

import numpy as np
import pytest

from kilofit.codegen.emit import compute_fingerprint
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.learners import LEARNERS_BY_TASK
from kilofit.trainer.model.model import InputType, Model, Optimize
from support.stored_models import STORED_MODELS, load_stored_results

# Flashed devices report these values. For each allowed input type: optimize size, then speed.
FINGERPRINTS = {
    "anomaly": {"float": (0x0B95ABDF, 0xAEFCAD53)},
    "distance_test": {"float": (0x5CCFCAA7, 0x2F7ECE03), "int16": (0x06527D25, 0xC5CD068A)},
    "bayes": {"float": (0x459D3CB0, 0x5A076139)},
    "boost": {"float": (0xA37F9550, 0x36322E99)},
    "boost_regression": {"float": (0x8CAE09CE, 0x58D05775)},
    "forest_regression": {"float": (0xC14ED5CA, 0x81E9B8E1)},
    "tree_regression": {"float": (0x9361F461, 0xFF8EDE1C)},
    "convolution": {"float": (0xBB03676C, 0xF962A7A6), "int16": (0x62D067B9, 0x98632EF8)},
    "forest": {"float": (0x4765DBCA, 0x6EC16F7E)},
    "guarded": {"float": (0x53DC0390, 0xF2D1444D)},
    "id3": {"float": (0x5CAFEF90, 0x1BEA2060)},
    "imported_bayes": {"float": (0xE24263F9, 0xFF338F19)},
    "imported_forest": {"float": (0x756C1A96, 0xB20C5542)},
    "knn": {"float": (0x10C2ACAA, 0x164227A6)},
    "knn_correlation": {"float": (0x872D35A3, 0x97CAD18B)},
    "knn_learned": {"float": (0x36743E0F, 0xAE9B47C1)},
    "knn_hamming": {"float": (0x48C48DBF, 0x5E9369AB), "int16": (0xE65F8D88, 0xD444F5FF)},
    "linear": {"float": (0x66614303, 0x0E24BD54)},
    "knn_regression": {"float": (0x5A34CAF1, 0x1E2189D5)},
    "linear_regression": {"float": (0x7000E1F4, 0x5538A7A7)},
    "m5": {"float": (0x2FDCA0CA, 0xF752B841)},
    "mlp": {"float": (0xDA4513FC, 0xD53E6152)},
    "mlp_regression": {"float": (0x84E8AF39, 0x2E476C51)},
    "prototypes": {"float": (0x5393DDE7, 0x0DBC27ED)},
    "prototypes_softmax": {"float": (0x462230C6, 0xF1326B64)},
    "segments": {"float": (0x1A3D6372, 0x30A7E0B6), "int16": (0x7DE6DA81, 0xFBF5F57D)},
    "spectrum": {"float": (0xD19553A4, 0xB1713609), "int16": (0x34782CD8, 0x0DBB6710)},
    "spectrum_whole": {"float": (0x6376F726, 0x3A3995C7), "int16": (0x9553A8F9, 0xB7224718)},
    "tree": {"float": (0x4D70CE8D, 0xC12276F5)},
    "whole_recording": {"float": (0x46D58249, 0x1A2952DD), "int16": (0x7AA1B4E6, 0x1BCA213D)},
    "windowed": {"float": (0x50D118C3, 0xD8EF4F36), "int16": (0x83091809, 0x5B2DDB76)},
}


@pytest.mark.parametrize("name", STORED_MODELS)
def test_stored_model_gives_stored_results(name):
    model, (rows, expected) = Model.load(STORED_MODELS[name]), load_stored_results(name)
    features = model.extract_features(rows)
    if model.target:
        classes, fixed, values = model.predict_values(features)
        columns = [classes, fixed, values.view(np.int32)]
    else:
        scores = [model.predict_scores(features)] if model.format > 1 else []
        columns = [*model.classify(features), *scores]
    np.testing.assert_array_equal(np.column_stack(columns), expected)


@pytest.mark.parametrize("name", STORED_MODELS)
def test_load_then_save_preserves_bytes(name, tmp_path):
    Model.load(STORED_MODELS[name]).save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_bytes() == STORED_MODELS[name].read_bytes()


@pytest.mark.parametrize("name", STORED_MODELS)
def test_fingerprint_is_pinned_for_every_allowed_option(name):
    model = Model.load(STORED_MODELS[name])
    for input_type, optimize in product(get_args(InputType), get_args(Optimize)):
        options = EmitOptions(optimize=optimize, input=input_type)
        if input_type in FINGERPRINTS[name]:
            expected = dict(zip(("size", "speed"), FINGERPRINTS[name][input_type], strict=True))
            assert compute_fingerprint(model, options) == expected[optimize], options
        else:
            with pytest.raises(KilofitError, match=input_type):
                options.validate(model)


def test_fingerprint_is_the_same_for_parsed_default_options():
    optimize, input_type = b"size".decode(), b"float".decode()
    options = EmitOptions(optimize=optimize, input=input_type)
    assert compute_fingerprint(Model.load(STORED_MODELS["tree"]), options) == 0x4D70CE8D


def test_every_learner_has_stored_model():
    assert {Model.load(path).learner for path in STORED_MODELS.values()} == set().union(
        *LEARNERS_BY_TASK.values()
    )
