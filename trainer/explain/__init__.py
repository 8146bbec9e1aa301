"""Descriptions of fitted models, and explanations of their predictions."""

from ..common.errors import KilofitError
from ..common.formatting import escape_unprintable
from ..model.kernels.additive_trees import AdditiveTrees
from ..model.kernels.anomaly import AnomalyKernel
from ..model.kernels.linear import LinearModel
from ..model.kernels.model_tree import ModelTree
from ..model.kernels.naive_bayes import NaiveBayes
from ..model.kernels.nearest_neighbors import NearestNeighbors
from ..model.kernels.neural_network import NeuralNetwork
from ..model.kernels.tree_ensemble import TreeEnsemble
from ..model.model import Model
from .additive_trees import AdditiveTreesExplainer
from .anomaly import AnomalyExplainer
from .base import Explainer
from .linear import LinearExplainer
from .linear_regression import LinearRegressionExplainer
from .model_tree import ModelTreeExplainer
from .naive_bayes import NaiveBayesExplainer
from .nearest_neighbors import NearestNeighborsExplainer
from .neighbors_regression import NeighborsRegressionExplainer
from .neural_network import NeuralNetworkExplainer
from .tree_ensemble import TreeExplainer

_EXPLAINERS: dict[type, type[Explainer]] = {
    TreeEnsemble: TreeExplainer,
    AdditiveTrees: AdditiveTreesExplainer,
    NaiveBayes: NaiveBayesExplainer,
    NearestNeighbors: NearestNeighborsExplainer,
    LinearModel: LinearExplainer,
    ModelTree: ModelTreeExplainer,
    NeuralNetwork: NeuralNetworkExplainer,
    AnomalyKernel: AnomalyExplainer,
}
_REGRESSION_EXPLAINERS = _EXPLAINERS | {
    NearestNeighbors: NeighborsRegressionExplainer,
    LinearModel: LinearRegressionExplainer,
}


def explainer(model: Model) -> Explainer:
    """Return the explainer for the kernel of `model`."""
    return (_REGRESSION_EXPLAINERS if model.target else _EXPLAINERS)[type(model.kernel)](model)


def tree_explainer(model: Model, tree: int = 0, depth: int | None = None) -> TreeExplainer:
    """Return the explainer for the tree at index `tree` of `model`, truncated at `depth`."""
    explainer_type = _EXPLAINERS[type(model.kernel)]
    if issubclass(explainer_type, TreeExplainer):
        return explainer_type(model, tree, depth)
    raise KilofitError(
        f"A {escape_unprintable(model.learner)} model has no tree, so no rules, gains or diagram. "
        "Use plain `explain`, --sample or -o report.html."
    )
