"""The vectorized tree builder against a brute-force reference, on mixed-type random data."""

from itertools import combinations

import numpy as np
import pytest

from kilofit.trainer import ID3Classifier, TreeClassifier
from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.learners.tree import histograms, split_selection, threshold_scan
from kilofit.trainer.learners.tree.criteria import CRITERIA
from kilofit.trainer.model.kernels.tree_ensemble import select_branches
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.model.test_vectors import generate_special_values


def make_mixed_dataset(seed, rows, class_count):
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=rows),
        rng.integers(-3, 4, rows),
        rng.normal(101325, 50, rows),
        rng.integers(0, 5, rows),
        rng.choice(generate_special_values(Feature("")), rows),
        np.full(rows, rng.choice([7, np.nan])),
    ]
    x = np.column_stack([column.astype(np.float32) for column in columns])
    y = ((x[:, 0] > 0) + (x[:, 3] % 2) + rng.integers(0, class_count, rows) // 2).astype(
        int
    ) % class_count
    x[rng.random(x.shape) < rng.choice([0, 0.15])] = np.nan
    features = [Feature(f"f{i}", list("abcdef") if i == 3 else []) for i in range(x.shape[1])]
    return Dataset(Schema(features, [f"c{i}" for i in range(class_count)]), x, y)


def iter_node_rows(model, data):
    """Yield each node with the indices of the training rows that the kernel routes to it."""
    tree, rows = model.kernel.trees[0], {0: np.arange(len(data.y))}
    for index, node in enumerate(tree):
        yield node, rows[index]
        child_indices = select_branches(node, data.x[rows[index], node.feature])
        rows |= {
            child: rows[index][child_indices == child_index]
            for child_index, child in enumerate(node.children)
        }


def compute_impurity(criterion, y, weights):
    fractions = np.bincount(y, weights) / weights.sum()
    fractions = fractions[fractions > 0]
    return (
        1 - (fractions**2).sum() if criterion == "gini" else -(fractions * np.log2(fractions)).sum()
    )


def compute_gain(criterion, y, weights, child_indices):
    masks = [child_indices == child_index for child_index in np.unique(child_indices)]
    child_impurity = sum(
        weights[mask].sum() * compute_impurity(criterion, y[mask], weights[mask]) for mask in masks
    )
    return compute_impurity(criterion, y, weights) - child_impurity / weights.sum()


def enumerate_splits(values, is_categorical, multiway):
    missing = np.isnan(values)
    if is_categorical:
        values = np.where(missing, -1, values)
        categories = np.unique(values)
        subsets = (s for size in range(len(categories)) for s in combinations(categories, size))
        return [values] if multiway else [np.isin(values, subset) for subset in subsets]
    left_masks = [values <= value for value in np.unique(values[~missing])]
    return [missing, *left_masks, *(left | missing for left in left_masks)]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("learner", [ID3Classifier, TreeClassifier])
def test_gains_match_exhaustive_split_search(learner, seed):
    criterion, balance = ("gain", "gini")[seed % 2], ("none", "weights")[seed // 2 % 2]
    multiway = learner is ID3Classifier
    # The optimal category subset is guaranteed only for two classes.
    data = make_mixed_dataset(seed, 60, 4 if multiway else 2)
    weights = 1 / np.bincount(data.y)[data.y] if balance == "weights" else np.ones(len(data.y))
    model = learner(criterion=criterion, balance=balance, prune=False).fit_dataset(data)
    for node, rows in iter_node_rows(model, data):
        for feature in range(4) if node.children else ():
            splits = enumerate_splits(data.x[rows, feature], feature == 3, multiway)
            best = max(
                compute_gain(criterion, data.y[rows], weights[rows], child_indices)
                for child_indices in splits
            )
            assert node.gains[feature] == pytest.approx(best, abs=2e-6)
        if node.children:
            child_indices = select_branches(node, data.x[rows, node.feature])
            actual_gain = compute_gain(criterion, data.y[rows], weights[rows], child_indices)
            assert actual_gain >= max(node.gains) * (1 if multiway else 0.9) - 2e-6


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("learner", [ID3Classifier, TreeClassifier])
@pytest.mark.parametrize(
    ("rows", "class_count", "min_leaf"), [(40, 3, 1), (300, 9, 4), (6000, 3, 2)]
)
def test_kernel_partitions_rows_like_training(learner, criterion, rows, class_count, min_leaf):
    data = make_mixed_dataset(rows + len(criterion), rows, class_count)
    model = learner(criterion=criterion, min_leaf=min_leaf, prune=False).fit_dataset(data)
    leaves = model.classify(data.x).scores
    assert len(model.kernel.trees[0]) > 5
    for index, (node, node_rows) in enumerate(iter_node_rows(model, data)):
        assert node.counts == np.bincount(data.y[node_rows], minlength=class_count).tolist()
        assert len(node_rows) >= min_leaf or (learner is ID3Classifier and not len(node_rows))
        assert node.children or (leaves[node_rows] == index).all()
    assert set(model.classify(model.generate_test_vectors()).scores) >= set(leaves)


@pytest.mark.parametrize("learner", [ID3Classifier, TreeClassifier])
def test_tree_is_invariant_to_binning_batch_size_and_row_order(learner, monkeypatch):
    data = make_mixed_dataset(1, 250, 5)
    expected = learner().fit_dataset(data).kernel
    assert learner().fit_dataset(data.select_rows(np.arange(250)[::-1])).kernel == expected
    monkeypatch.setattr(histograms, "_BATCH_SIZE", 64)
    assert learner().fit_dataset(data).kernel == expected
    monkeypatch.setattr(split_selection, "_BINNING_ROWS_PER_BIN", 0.02)
    monkeypatch.setattr(split_selection, "_BINNING_VALUE_THRESHOLD", 0)
    assert learner().fit_dataset(data).kernel == expected


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("balance", ["none", "weights"])
@pytest.mark.parametrize(("learner", "min_leaf"), [(ID3Classifier, 1), (TreeClassifier, 3)])
def test_threshold_scan_matches_histograms(learner, min_leaf, balance, criterion, monkeypatch):
    data = make_mixed_dataset(len(criterion), 250, 12)
    x = np.nan_to_num(data.x, posinf=np.inf, neginf=-np.inf)
    x[:, -1] = 7
    schema = Schema([Feature(f.name) for f in data.schema.features], data.schema.classes)
    estimator = learner(criterion=criterion, balance=balance, min_leaf=min_leaf, prune=False)
    monkeypatch.setattr(threshold_scan, "_BATCH_ROWS", 100)
    monkeypatch.setattr(threshold_scan, "_BATCH_SIZE", 400)
    scanned = estimator.fit_dataset(Dataset(schema, x.copy(), data.y)).kernel
    # The last column is constant. Missing values there make the builder use histograms.
    x[:, -1] = np.nan
    assert len(scanned.trees[0]) > 20
    assert estimator.fit_dataset(Dataset(schema, x, data.y)).kernel == scanned


def test_multiclass_category_subsets_give_minimal_tree():
    category = np.arange(240) % 12
    y = np.array([0, 1, 2, 1, 0, 3, 3, 2, 0, 1, 2, 3])[category]
    schema = Schema([Feature("f", list("abcdefghijkl"))], list("wxyz"))
    model = TreeClassifier().fit_dataset(Dataset(schema, category[:, None].astype("f"), y))
    assert len(model.kernel.trees[0]) == 7
    assert (model.classify(category[:, None]).classes == y).all()
