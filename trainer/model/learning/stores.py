"""The kernels that can learn, and the store of each."""

from ...common.errors import KilofitError, require
from ..kernels.anomaly import AnomalyKernel
from ..kernels.base import Kernel
from ..kernels.naive_bayes import NaiveBayes
from ..kernels.nearest_neighbors import NearestNeighbors
from ..schema import Schema
from .centers import CenterStore
from .counts import CountStore
from .rows import RowStore
from .settings import Learning
from .store import ExampleStore

REJECT_CONFLICT = (
    "--reject cannot be combined with --learn: it would reject a learned example that is unlike "
    "the training data. Remove one of the two."
)


def make_store(learning: Learning, schema: Schema, kernel: Kernel) -> ExampleStore:
    if isinstance(kernel, NaiveBayes):
        return CountStore(learning, schema, kernel)
    if isinstance(kernel, NearestNeighbors) and kernel.target_bias is None:
        return RowStore(learning, schema, kernel)
    if isinstance(kernel, AnomalyKernel):
        return CenterStore(learning, schema, kernel)
    raise KilofitError("learning is set; expected a k-NN, Bayes or anomaly model with it")


def validate_learning(
    learning: Learning | None, schema: Schema, kernel: Kernel, has_novelty_detector: bool
) -> None:
    if learning:
        require(not has_novelty_detector, REJECT_CONFLICT)
        make_store(learning, schema, kernel).validate()
    elif isinstance(kernel, NearestNeighbors):
        require(
            not kernel.learned_count,
            f"kernel.learned_count is {kernel.learned_count}; expected learning with it",
        )
