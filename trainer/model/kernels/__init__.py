"""The kernel registry. A kernel is integer tables, and the arithmetic that every target shares."""

from .additive_trees import AdditiveTrees
from .anomaly import AnomalyKernel
from .linear import LinearModel
from .model_tree import ModelTree
from .naive_bayes import NaiveBayes
from .nearest_neighbors import NearestNeighbors
from .neural_network import NeuralNetwork
from .tree_ensemble import TreeEnsemble

AnyKernel = (
    TreeEnsemble
    | AdditiveTrees
    | NaiveBayes
    | NearestNeighbors
    | LinearModel
    | ModelTree
    | NeuralNetwork
    | AnomalyKernel
)
