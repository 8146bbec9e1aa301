"""The training options of `train`, `run` and `tune`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

lazy from ...trainer.learners import choose_default_learner, make_learner
lazy from ...trainer.learners.base import Estimator
lazy from ...trainer.learners.incremental import choose_learning_defaults


def _make_option(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, show_default=False)


def _make_flag(name: str, help_text: str) -> Any:
    return Option(f"--{name}/--no-{name}", help=help_text, show_default=False)


@dataclass(frozen=True)
class ValidationOptions:
    """How accuracy is measured."""

    folds: Annotated[
        int | None, _make_option("N", "Cross-validation folds, or 0 for none. Default: 5.")
    ] = None
    test: Annotated[
        list[Path] | None,
        _make_option("DATA", "Measure accuracy on this file instead of on folds. May be repeated."),
    ] = None


@dataclass(frozen=True)
class StageOptions:
    """The task, and the pipeline stages around any learner: windowing and novelty detection."""

    task: Annotated[
        str,
        _make_option(
            "classification|regression|anomaly",
            "Predict a class, a number, or the distance from the training rows, which are then "
            "all normal. Default: classification.",
        ),
    ] = "classification"
    window: Annotated[
        str | None,
        _make_option("N|whole", "Classify windows of N samples, or whole recordings, not rows."),
    ] = None
    hop: Annotated[
        int | None, _make_option("N", "Samples between window starts. Default: a quarter window.")
    ] = None
    features: Annotated[
        str,
        _make_option(
            "auto|FAMILIES",
            "The window features to select from: some of "
            "statistics,segments,spectrum,convolution. Default: auto.",
        ),
    ] = "auto"
    reject: Annotated[
        bool, Option("--reject", help='Predict "unknown" for input unlike the training data.')
    ] = False
    false_positive_rate: Annotated[
        float | None,
        _make_option(
            "FRACTION",
            "The fraction of normal input to flag. Default: 0.01 for --task anomaly, and 0.02 "
            "for --reject.",
        ),
    ] = None


@dataclass(frozen=True)
class CommonHyperparameters:
    """The hyperparameters of every learner. None keeps the learner's default."""

    balance: Annotated[
        str | None,
        _make_option("none|weights|subsample", "Compensate for class imbalance. Default: none."),
    ] = None
    spread: Annotated[
        float | None,
        _make_option(
            "X", "Subsample each class to at most X times the smallest class. Default: 1."
        ),
    ] = None
    seed: Annotated[int | None, _make_option("N", "The random seed. Default: 0.")] = None
    learn: Annotated[
        int | None,
        _make_option("N", "knn, bayes, anomaly: reserve room for N examples taught on the device."),
    ] = None
    spare_classes: Annotated[
        int | None, _make_option("N", "With --learn: reserve room for N new classes. Default: 0.")
    ] = None

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return the options that the user set, as the estimator's keyword arguments."""
        values = {name: value for name, value in asdict(self).items() if value is not None}
        values.pop("model", None)
        if "seed" in values:
            values["random_state"] = values.pop("seed")
        return values


@dataclass(frozen=True)
class LearnerOptions(CommonHyperparameters):
    """--model, and one option per hyperparameter, named like the estimator's parameter."""

    model: Annotated[
        str | None,
        _make_option(
            "NAME",
            "The learner, such as forest, knn or bayes; an invalid name lists all of them. "
            "Default: tree; m5 for regression; linear for windows; knn with --learn.",
        ),
    ] = None
    criterion: Annotated[
        str | None,
        _make_option("gain|gain-ratio|gini|chi2", "Trees: the split criterion. Default: gain."),
    ] = None
    max_depth: Annotated[int | None, _make_option("N", "Trees: the maximum depth.")] = None
    min_leaf: Annotated[
        int | None, _make_option("N", "Trees: the minimum training rows per leaf. Default: 1.")
    ] = None
    purity: Annotated[
        float | None,
        _make_option(
            "FRACTION", "Trees: stop splitting at this majority-class fraction. Default: 1."
        ),
    ] = None
    prune: Annotated[
        bool | None,
        _make_flag("prune", "Trees: prune splits unlikely to generalize. Off for id3 only."),
    ] = None
    trees: Annotated[int | None, _make_option("N", "forest: the number of trees. Default: 50.")] = (
        None
    )
    rounds: Annotated[
        int | None, _make_option("N", "boost: the number of rounds. Default: 60.")
    ] = None
    learning_rate: Annotated[
        float | None, _make_option("X", "boost: the step size. Default: set by --rounds.")
    ] = None
    max_features: Annotated[
        int | None, _make_option("N", "forest: the number of random features considered per split.")
    ] = None
    k: Annotated[int | None, _make_option("N", "knn: the number of neighbors. Default: 5.")] = None
    distance: Annotated[
        str | None,
        _make_option("euclidean|manhattan|hamming|correlation", "knn: the distance metric."),
    ] = None
    votes: Annotated[
        str | None, _make_option("uniform|distance", "knn: how neighbors' votes are weighted.")
    ] = None
    scale: Annotated[
        bool | None, _make_flag("scale", "knn: standardize the features. Default: on.")
    ] = None
    search: Annotated[
        str | None,
        _make_option(
            "auto|scan|kd-tree|ball-tree", "knn: the host's search algorithm. All are exact."
        ),
    ] = None
    pca: Annotated[int | None, _make_option("N", "knn: project onto N principal components.")] = (
        None
    )
    bits: Annotated[
        int | None, _make_option("N", "knn: bits per stored value. mlp: 8 or 16 per weight.")
    ] = None
    prototypes: Annotated[
        int | None,
        _make_option("N", "knn: store N learned prototypes instead of the rows. Anomaly: centers."),
    ] = None
    likelihood: Annotated[
        str | None,
        _make_option("bins|gaussian", "bayes: the numeric features' likelihood. Default: bins."),
    ] = None
    bins: Annotated[
        int | None, _make_option("N", "bayes, boost: the maximum bins per numeric feature.")
    ] = None
    smoothing: Annotated[
        float | None,
        _make_option(
            "X",
            "bayes: the pseudo-count for additive smoothing, or 0. "
            "m5: the rows that a parent's model counts as.",
        ),
    ] = None
    select: Annotated[
        bool | None,
        _make_flag("select", "bayes: drop uninformative numeric features. Default: on."),
    ] = None
    hidden: Annotated[
        int | None, _make_option("N", "mlp: units per hidden layer. Default: 32.")
    ] = None
    layers: Annotated[int | None, _make_option("N", "mlp: hidden layers. Default: 1.")] = None
    dropout: Annotated[
        float | None, _make_option("P", "mlp: the dropout probability in training. Default: 0.")
    ] = None
    regularisation: Annotated[
        float | None,
        _make_option(
            "X", "linear, mlp: the weight penalty. Default: 1, or selected with the features."
        ),
    ] = None

    def build_learner(self, task: str, windowed: bool) -> Estimator:
        """Return the unfitted estimator. `windowed` affects only the default for --model."""

        hyperparameters = self.get_hyperparameters()
        name = (
            choose_default_learner(hyperparameters, windowed, task)
            if self.model is None
            else self.model
        )
        if task == "classification" and name == "knn":
            defaults = choose_learning_defaults(self.model, hyperparameters, windowed)
            hyperparameters = defaults | hyperparameters
        return make_learner(name, hyperparameters, task)
