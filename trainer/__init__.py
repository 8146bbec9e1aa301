"""Tables, learners, models and their reference arithmetic.

The imports are lazy, since numpy, pandas and scikit-learn are slow to load.
"""

lazy from .common.errors import KilofitError
lazy from .importers.sklearn import from_sklearn
lazy from .learners import (
    AnomalyDetector,
    BayesClassifier,
    BoostClassifier,
    BoostRegressor,
    ForestClassifier,
    ForestRegressor,
    ID3Classifier,
    KNNClassifier,
    KNNRegressor,
    LinearClassifier,
    LinearRegressor,
    M5Regressor,
    MLPClassifier,
    MLPRegressor,
    TreeClassifier,
    TreeRegressor,
)
lazy from .model.model import Model
lazy from .preprocessing.windowing import to_windows
lazy from .reading import ReadOptions, read_inputs, read_labelled, read_training

__all__ = [
    "AnomalyDetector",
    "BayesClassifier",
    "BoostClassifier",
    "BoostRegressor",
    "ForestClassifier",
    "ForestRegressor",
    "ID3Classifier",
    "KNNClassifier",
    "KNNRegressor",
    "KilofitError",
    "LinearClassifier",
    "LinearRegressor",
    "M5Regressor",
    "MLPClassifier",
    "MLPRegressor",
    "Model",
    "ReadOptions",
    "TreeClassifier",
    "TreeRegressor",
    "from_sklearn",
    "read_inputs",
    "read_labelled",
    "read_training",
    "to_windows",
]
