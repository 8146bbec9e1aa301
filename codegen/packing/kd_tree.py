"""The k-d tree that a device searches, and a cost model of that search."""

from dataclasses import dataclass

import numpy as np

from ...trainer.model.kernels.neighbor_search import Metric, compute_distance_terms
from .sketch import Sketch

# The approximate cycles of each search step on a small 32-bit processor.
AXIS_COST, ROW_COST, SPLIT_COST, LEAF_COST = 9, 12, 75, 45
# A partial distance is compared with the k-th smallest after every this many axes.
AXES_PER_CHECK = 2
LEAF_SIZES = (4, 8, 16, 32, 64)
_QUERY_COUNT = 24


@dataclass(frozen=True)
class KdNode:
    """Row indices and, unless they fit the smallest leaf, two children that partition them."""

    rows: np.ndarray
    axis: int = 0
    # On that axis: the first child's maximum, and the second child's minimum.
    low: int = 0
    high: int = 0
    children: tuple[KdNode, ...] = ()

    def compute_depth(self, leaf_size: int) -> int:
        if self.is_leaf(leaf_size):
            return 0
        return 1 + max(child.compute_depth(leaf_size) for child in self.children)

    def is_leaf(self, leaf_size: int) -> bool:
        return not self.children or len(self.rows) <= leaf_size


def build_kd_tree(points: np.ndarray, rows: np.ndarray) -> KdNode:
    """Return the tree of points[rows], split on the axis of greatest variance at each node."""
    if len(rows) <= LEAF_SIZES[0]:
        return KdNode(rows)
    block = points[rows].astype(np.int64)
    # Integer arithmetic, so that every machine selects the same axis.
    squares = len(rows) * (block.astype(object) if len(rows) > 90_000 else block) ** 2
    axis = int(np.argmax(squares.sum(axis=0) - block.sum(axis=0).astype(squares.dtype) ** 2))
    order = np.argsort(block[:, axis], kind="stable")
    values = block[order, axis]
    # Split between two distinct values if each side keeps a quarter: a gap prunes more.
    boundaries = np.flatnonzero(np.diff(values)) + 1
    middle = len(rows) // 2
    boundaries = boundaries[np.abs(boundaries - middle) <= len(rows) // 4]
    split = int(boundaries[np.argmin(np.abs(boundaries - middle))]) if len(boundaries) else middle
    children = tuple(build_kd_tree(points, rows[part]) for part in (order[:split], order[split:]))
    return KdNode(rows, axis, int(values[split - 1]), int(values[split]), children)


def estimate_search_costs(
    root: KdNode, rows: np.ndarray, k: int, metric: Metric, sketch: Sketch | None = None
) -> dict[int, int]:
    """Return the cost of querying a sample of the stored rows, for each leaf size.

    The leaf size len(rows) is a linear scan. With a sketch, root indexes the rows' sketches, and
    a linear scan is not offered.
    """
    row_count = len(rows)
    queries = np.linspace(0, row_count - 1, min(_QUERY_COUNT, row_count), dtype=int)
    points = sketch.projection.project_rows(rows) if sketch else rows
    # A stored row is its own nearest neighbor, unlike a new input, so take one neighbor more.
    rank = min(k, row_count - 1)
    row_costs, limits, scan_cost = [], [], 0
    for query in queries:
        distances = np.cumsum(compute_distance_terms(rows - rows[query], metric), axis=1)
        limit = np.partition(distances[:, -1], rank)[rank]
        cost = _estimate_row_costs(distances, limit)
        if sketch:
            distances = np.cumsum((points - points[query]) ** 2, axis=1)
            limit = sketch.compute_bound(limit)
            cost = _estimate_row_costs(distances, limit) + cost * (distances[:, -1] <= limit)
        else:
            scan_cost += _estimate_scan_cost(distances, rank)
        row_costs.append(cost)
        limits.append(limit)
    costs = _estimate_tree_costs(
        root, points[queries], np.array(row_costs), np.array(limits), metric
    )
    if sketch:
        projection_cost = len(queries) * sketch.size * rows.shape[1] * AXIS_COST
        return {size: cost + projection_cost for size, cost in costs.items()}
    return costs | {row_count: scan_cost}


def _estimate_scan_cost(distances: np.ndarray, rank: int) -> int:
    """Return the cost of a linear scan, whose limit comes only from the rows already read."""
    cost, start, limit = 0, 0, distances.max()
    while start < len(distances):
        end = min(start + max(start // 4, rank + 1), len(distances))
        cost += int(_estimate_row_costs(distances[start:end], limit).sum())
        start, limit = end, np.partition(distances[:end, -1], rank)[rank]
    return cost


def _estimate_tree_costs(
    root: KdNode, queries: np.ndarray, row_costs: np.ndarray, limits: np.ndarray, metric: Metric
) -> dict[int, int]:
    costs = {size: 0 for size in LEAF_SIZES if size < len(root.rows)}
    stack = [(root, len(root.rows) + 1, np.arange(len(queries)), np.zeros_like(queries))]
    while stack:
        node, parent_size, active, bounds = stack.pop()
        for size in (size for size in costs if parent_size > size):
            if node.is_leaf(size):
                costs[size] += LEAF_COST * len(active)
                costs[size] += int(row_costs[active[:, None], node.rows].sum())
            else:
                costs[size] += SPLIT_COST * len(active)
        values = queries[active, node.axis]
        offsets = values - node.low, node.high - values
        for child, offset in zip(node.children, offsets, strict=False):
            child_bounds = bounds.copy()
            child_bounds[:, node.axis] = np.maximum(
                bounds[:, node.axis], compute_distance_terms(offset.clip(0), metric)
            )
            visits = child_bounds.sum(axis=1) <= limits[active]
            if visits.any():
                stack.append((child, len(node.rows), active[visits], child_bounds[visits]))
    return costs


def _estimate_row_costs(distances: np.ndarray, limit: int | np.ndarray) -> np.ndarray:
    """Return each row's cost, given its cumulative distance after each axis: (rows, axes)."""
    checks_passed = (distances[:, AXES_PER_CHECK - 1 : -1 : AXES_PER_CHECK] <= limit).sum(axis=1)
    axes_read = np.minimum((checks_passed + 1) * AXES_PER_CHECK, distances.shape[1])
    return ROW_COST + AXIS_COST * axes_read
