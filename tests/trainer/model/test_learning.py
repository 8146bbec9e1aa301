"""The rules of a learning state, and its stored layout."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from kilofit.codegen.fingerprint import compute_fingerprint
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.kernels.naive_bayes import FeatureTable, NaiveBayes
from kilofit.trainer.model.kernels.nearest_neighbors import NearestNeighbors
from kilofit.trainer.model.learning.counts import log2_q3
from kilofit.trainer.model.learning.settings import Learning
from kilofit.trainer.model.learning.state import LearningState
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.quantizer import FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from support.tools import ROOT

STORED_DIRECTORY = ROOT / "tests/stored/learning"


def make_knn(capacity, spare_count=2, discount=0, max_value=200):
    """Return a model of one feature from 0 to 200, with class "a" near 10 and "b" near 100."""
    quantizer = Quantizer([FeatureQuantizer(0, 1, 0, high=max_value)])
    rows, labels = [[10], [11], [12], [100], [101], [102]], [0, 0, 0, 1, 1, 1]
    kernel = NearestNeighbors(quantizer, rows, labels, 3, "manhattan", learned_discount=discount)
    schema = Schema([Feature("x")], ["a", "b"])
    return Model(
        learner="knn", schema=schema, learning=Learning(capacity, spare_count), kernel=kernel
    )


def make_bayes(capacity):
    """Return a model in which P(x = 0) is 1/2 for class "a", and 1/16 for "b"."""
    kernel = NaiveBayes([0, 0], [FeatureTable(0, [[8, 32], [8, 1]])])
    schema = Schema([Feature("x", ["0", "1"])], ["a", "b"])
    learning = Learning(capacity, 1, trained_counts=[4, 4])
    return Model(learner="bayes", schema=schema, learning=learning, kernel=kernel)


def teach_values(state, *examples):
    """Learn each (value, class name), and return the learned rows of a k-NN state likewise."""
    for value, name in examples:
        state.learn_example([value], state.add_class(name))
    records = np.frombuffer(state.to_bytes(), np.uint8, offset=state.store.records_offset)
    return [
        (int(value), state.labels[label - 1]) for label, value in records.reshape(-1, 2) if label
    ]


def test_one_learned_row_outvotes_the_neighbors_within_its_discount():
    for discount, boundary in [(0, 65), (8, 77), (-8, 58)]:
        state = LearningState(make_knn(4, discount=discount))
        teach_values(state, (30, "c"))
        labels = state.to_model().predict(np.array([[30], [boundary], [boundary + 2]]))
        assert labels.tolist() == ["c", "c", "b"]


def test_full_state_merges_within_a_class_and_takes_from_the_largest():
    state = LearningState(make_knn(4))
    rows = teach_values(state, (0, "a"), (20, "a"), (40, "a"), (60, "a"), (45, "a"))
    assert rows == [(0, "a"), (20, "a"), (43, "a"), (60, "a")]
    assert teach_values(state, (70, "c"), (5, "c")) == [(5, "c"), (20, "a"), (43, "a"), (70, "c")]
    assert teach_values(state, (80, "c")) == [(5, "c"), (20, "a"), (43, "a"), (75, "c")]


def test_coarse_rows_saturate_at_the_last_multiple_in_range():
    model = make_knn(3)
    state = LearningState(replace(model, learning=replace(model.learning, row_shift=4)))
    assert teach_values(state, (7, "c"), (8, "c"), (200, "d")) == [(0, "c"), (1, "c"), (12, "d")]
    state.to_model().validate()


def test_no_class_is_starved():
    state, rng = LearningState(make_knn(8)), np.random.default_rng(0)
    rows = teach_values(state, *((rng.integers(200), n) for n in "a" * 99 + "b" * 99 + "cd" * 99))
    assert sorted(name for _, name in rows) == list("aabbccdd")
    state = LearningState(make_knn(2))
    assert teach_values(state, (1, "a"), (2, "c"), (3, "d"), (4, "b")) == [(3, "d"), (2, "c")]
    assert state.example_count == 4


def test_forgotten_spare_class_is_free_and_others_keep_their_indices():
    state = LearningState(make_knn(4))
    assert teach_values(state, (50, "c"), (150, "d")) == [(50, "c"), (150, "d")]
    state.forget_class(2)
    assert state.labels == ["a", "b", "(unused 2)", "d"]
    assert state.to_model().predict(np.array([[50], [150]])).tolist() == ["a", "d"]
    with pytest.raises(KilofitError, match="class index is 2"):
        state.learn_example([1], 2)
    assert state.add_class("e") == 2
    state.reset()
    assert not any(state.to_bytes())


def test_saved_model_learns_in_turn(tmp_path):
    state = LearningState(make_knn(2))
    teach_values(state, (50, "c"), (55, "c"))
    state.to_model().save(tmp_path / "model.json")
    state = LearningState(Model.load(tmp_path / "model.json"))
    teach_values(state, (150, "d"))
    assert state.to_model().predict(np.array([[50], [150]])).tolist() == ["c", "d"]
    with pytest.raises(KilofitError, match="no free spare class"):
        state.add_class("e")


def test_bayes_costs_mix_the_trained_probabilities_with_the_counts():
    state = LearningState(make_bayes(100))
    x = np.array([0] * 12 + [1] * 6 + [np.nan])[:, None]
    state.learn_examples(x, [1] * 12 + [state.add_class("c")] * 7)
    expected = [[1 / 2, (4 / 16 + 12) / 16, 1 / 8], [1 / 2, 4 * 15 / 16 / 16, 7 / 8]]
    costs = state.to_model().kernel.feature_tables[0].costs
    np.testing.assert_allclose(costs, -8 * np.log2(expected), atol=1)


@pytest.mark.parametrize(("capacity", "limit"), [(1, 1), (6, 6), (1000, 255)])
def test_bayes_counts_halve_at_their_limit(capacity, limit):
    state = LearningState(make_bayes(capacity))
    state.learn_examples(np.ones((limit, 1)), [0] * limit)
    assert list(state.to_bytes()[36:39]) == [limit, 0, limit]
    state.learn_example([0], 0)
    assert list(state.to_bytes()[36:39]) == [limit // 2 + 1, 1, limit // 2]


def test_log2_is_monotonic_and_within_one_unit():
    values = np.unique(np.geomspace(1, 2**24, 5000).astype(int))
    assert (np.diff(log2_q3(values)) >= 0).all()
    np.testing.assert_allclose(log2_q3(values), 8 * np.log2(values), atol=1)


@pytest.mark.parametrize(
    ("model", "offset", "patch", "message"),
    [
        (make_knn(1), 70, b"\0", "has 71 bytes; expected 70"),
        (make_knn(1), 68, b"\5", "has class 4"),
        (make_knn(1), 68, b"\3", "class 2 has examples, but no name"),
        (make_knn(1), 68, b"\1\xff", "has 255 on axis 0"),
        (make_knn(1), 4, b"x" * 32, "name of class 2"),
        (make_knn(1), 5, b"x", "name of class 2"),
        (make_bayes(5), 36, b"\6", "has 6 examples"),
        (make_bayes(5), 36, b"\1\1\1", "exceed"),
    ],
)
def test_invalid_state_is_rejected(model, offset, patch, message):
    data = bytearray(LearningState(model).to_bytes())
    data[offset : offset + len(patch)] = patch
    with pytest.raises(KilofitError, match=message):
        LearningState(model, data)


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (make_knn(2, max_value=120), {"row_shift": 7}, "rounds every value to 0"),
        (make_knn(2), {"trained_counts": [1, 1]}, "for k-NN"),
        (make_bayes(2), {"trained_counts": [1]}, "one per class"),
        (make_bayes(2), {"trained_counts": [0, 0]}, "all 0"),
        (make_bayes(2), {"new_class_prior": 2**30 - 1}, "learned cost can reach"),
    ],
)
def test_invalid_settings_are_rejected(model, changes, message):
    with pytest.raises(KilofitError, match=message):
        replace(model, learning=replace(model.learning, **changes)).validate()


@pytest.mark.parametrize("name", ["knn", "prototypes", "bayes", "anomaly"])
def test_stored_examples_give_stored_state_and_results(name):
    """Devices keep states in EEPROM, so never regenerate these files."""
    model = Model.load(STORED_DIRECTORY / f"{name}.json")
    expected = json.loads((STORED_DIRECTORY / f"{name}_state.json").read_text("utf-8"))
    assert compute_fingerprint(model, EmitOptions()) == expected["fingerprint"]
    state, x = LearningState(model), np.array(expected["rows"])
    state.learn_examples(x[::2], [state.add_class(label) for label in expected["labels"]])
    assert state.to_bytes().hex() == expected["state"]
    assert np.array(state.to_model().classify(x)).tolist() == expected["results"]
