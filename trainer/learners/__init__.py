"""The learner registry. Each learner fits the tables of one kernel."""

from collections.abc import Mapping
from typing import Any

from ..common.errors import require
from .anomaly import AnomalyDetector
from .base import Estimator, Learner
from .boosting.gradient_boosting import BoostClassifier, BoostRegressor
from .boosting.regression_trees import ForestRegressor, TreeRegressor
from .incremental import LEARNING_PARAMETERS
from .linear import LinearClassifier
from .linear_regressor import LinearRegressor
from .m5.regressor import M5Regressor
from .naive_bayes import BayesClassifier
from .neighbors.classifier import KNNClassifier
from .neighbors.regressor import KNNRegressor
from .network.estimators import MLPClassifier, MLPRegressor
from .regressor import Regressor
from .tree.classifiers import ForestClassifier, ID3Classifier, TreeClassifier

_LEARNER_CLASSES: list[type[Learner]] = [
    # In the order of help texts and error messages.
    TreeClassifier,
    ID3Classifier,
    ForestClassifier,
    BoostClassifier,
    KNNClassifier,
    BayesClassifier,
    LinearClassifier,
    MLPClassifier,
]
LEARNERS = {learner.name: learner for learner in _LEARNER_CLASSES}
_REGRESSOR_CLASSES: list[type[Regressor]] = [
    M5Regressor,
    LinearRegressor,
    KNNRegressor,
    TreeRegressor,
    ForestRegressor,
    BoostRegressor,
    MLPRegressor,
]
REGRESSORS = {learner.name: learner for learner in _REGRESSOR_CLASSES}
LEARNERS_BY_TASK: dict[str, Mapping[str, type[Estimator]]] = {
    "classification": LEARNERS,
    "regression": REGRESSORS,
    "anomaly": {AnomalyDetector.name: AnomalyDetector},
}


def get_learners(task: str) -> Mapping[str, type[Estimator]]:
    require(
        task in LEARNERS_BY_TASK,
        f"--task is {task!r}; expected one of: {', '.join(LEARNERS_BY_TASK)}.",
    )
    return LEARNERS_BY_TASK[task]


def choose_default_learner(
    hyperparameters: dict[str, Any], windowed: bool, task: str = "classification"
) -> str:
    """Return the first of the task's preferred learners that accepts all `hyperparameters`.

    Windowed data has many features and few recordings, on which a single tree is inaccurate.
    """
    learners = get_learners(task)
    preferred = ["linear"] if windowed else []
    preferred += ["m5"] if task == "regression" else []
    preferred += ["knn", "bayes"] if hyperparameters.keys() & LEARNING_PARAMETERS else []
    for name in preferred:
        if name in learners and hyperparameters.keys() <= learners[name]().get_params().keys():
            return name
    return "tree" if "tree" in learners else next(iter(learners))


def make_learner(
    name: str, hyperparameters: dict[str, Any], task: str = "classification"
) -> Estimator:
    """Return the learner called `name`. Errors name a hyperparameter by its command-line option."""
    learners = get_learners(task)
    require(
        name in learners,
        f"There is no model {name!r} for {task}. Choose from: {', '.join(learners)}.",
    )
    for parameter in hyperparameters:
        supporting = [
            other for other, learner in learners.items() if parameter in learner().get_params()
        ]
        hint = f", or use --model {' or '.join(supporting)}" if supporting else f" for {task}"
        require(
            name in supporting,
            f"--{parameter.replace('_', '-')} does not apply to {name}. Remove it{hint}.",
        )
    return learners[name](**hyperparameters)
