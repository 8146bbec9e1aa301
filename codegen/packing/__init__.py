"""Pack kernels into the byte tables that a device reads. Every backend gets the same tables."""

from collections.abc import Callable
from typing import Any

from ...trainer.model.kernels.additive_trees import AdditiveTrees
from ...trainer.model.kernels.anomaly import AnomalyKernel
from ...trainer.model.kernels.base import Kernel
from ...trainer.model.kernels.linear import LinearModel
from ...trainer.model.kernels.model_tree import ModelTree
from ...trainer.model.kernels.naive_bayes import NaiveBayes
from ...trainer.model.kernels.nearest_neighbors import NearestNeighbors
from ...trainer.model.kernels.neural_network import NeuralNetwork
from ...trainer.model.kernels.tree_ensemble import TreeEnsemble
from ...trainer.model.schema import Schema
from ..options import EmitOptions
from .additive_trees import PackedAdditiveTrees
from .distance import PackedAnomalyKernel
from .linear import PackedLinearModel
from .model_tree import PackedModelTree
from .naive_bayes import PackedNaiveBayes
from .nearest_neighbors import PackedNearestNeighbors
from .neural_network import PackedNeuralNetwork
from .tables import PackedKernel
from .tree_ensemble import pack_tree_ensemble

KERNEL_PACKERS: dict[type[Kernel], Callable[[Any, Schema, EmitOptions], PackedKernel]] = {
    TreeEnsemble: pack_tree_ensemble,
    AdditiveTrees: PackedAdditiveTrees,
    NaiveBayes: PackedNaiveBayes,
    NearestNeighbors: PackedNearestNeighbors,
    LinearModel: PackedLinearModel,
    ModelTree: PackedModelTree,
    NeuralNetwork: PackedNeuralNetwork,
    AnomalyKernel: PackedAnomalyKernel,
}


def pack_kernel(kernel: Kernel, schema: Schema, options: EmitOptions) -> PackedKernel:
    return KERNEL_PACKERS[type(kernel)](kernel, schema, options)
