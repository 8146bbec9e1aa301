"""Trees as tables of nodes in preorder.

A leaf is a header alone: its value * 2 + 1. A split is a header, a threshold's sort key or a
category bitset, and the number of bytes to skip if its condition is false.
"""

from collections.abc import Callable

import numpy as np

from ...trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from ...trainer.model.schema import Schema
from ...trainer.model.thresholds import count_threshold_bytes
from ..options import EmitOptions
from .decisions import Condition, DecisionList, build_decision_list
from .sort_keys import select_float_key_helpers, to_float_key, to_int16_key
from .tables import Field, PackedKernel, Table, TableRow, count_unsigned_bytes
from .unrolled_trees import (
    FOREST_COLD_FRACTION,
    MAJORITY_FLAG,
    TREE_COLD_FRACTION,
    ColdConditions,
    SparseVotes,
    VoteCounters,
)

# Header bits. With NEGATE_FLAG, "at or above a threshold" is "below" on the negated input.
LEAF_FLAG, NEGATE_FLAG, FEATURE_SHIFT = 1, 2, 2
# Up to this many conditions, unrolled comparisons take less flash than a table and its loop.
MAX_UNROLLED_CONDITIONS = 7
# On a Cortex-M0, the branches of older viper compilers span at most this many comparisons.
VIPER_COMPARISONS = 20
# Up to this many classes, an unrolled forest's vote counters are fastest in registers.
MAX_REGISTER_CLASSES = 12


def pack_tree_ensemble(kernel: TreeEnsemble, schema: Schema, options: EmitOptions) -> PackedKernel:
    packer = PackedForest if len(kernel.trees) > 1 else PackedTree
    return packer(kernel, schema, options)


class NodeTables:
    """Trees that one loop traverses. The loop has code only for the node types that occur."""

    def __init__(
        self,
        name: str,
        trees: list[DecisionList],
        format_leaf: Callable[[int], str],
        schema: Schema,
        int16: bool,
    ) -> None:
        self.name, self.trees = name, trees
        self._schema, self._int16, self._format_leaf = schema, int16, format_leaf
        self.conditions = conditions = [c for tree in trees for c in tree.list_conditions()]
        values = [v for tree in trees for _, _, v in tree.iterate_nodes() if v is not None]
        self.has_numeric = any(condition.threshold for condition in conditions)
        self.has_categorical = any(condition.categories for condition in conditions)
        self.has_negation = any(not condition.below for condition in conditions)
        max_feature = max((condition.feature for condition in conditions), default=0)
        next_bit = 1 << FEATURE_SHIFT + max_feature.bit_length()
        self.feature_mask = next_bit - (1 << FEATURE_SHIFT)
        # Each flag is 0 if no two nodes differ in it.
        self.wide_flag = next_bit if any(map(self.has_wide_key, conditions)) else 0
        next_bit <<= 1 if self.wide_flag else 0
        self.categorical_flag = next_bit if self.has_numeric and self.has_categorical else 0
        next_bit <<= 1 if self.categorical_flag else 0
        self.header_size = count_unsigned_bytes(max(next_bit - 1, max(values) * 2 + LEAF_FLAG))
        # A skip of more than 255 bytes is a zero byte, then an integer of this size.
        size_bound = sum(8 + len(condition.categories) * 32 for condition in conditions)
        self.long_skip_size = 2 if size_bound < 1 << 15 else 4
        self.has_long_skips = False
        self.tables = [
            Table(f"{name}{index if len(trees) > 1 else ''}", self._pack_nodes(tree))
            for index, tree in enumerate(trees)
        ]

    @property
    def traversal_helpers(self) -> set[str]:
        """The runtime helpers of the loop that reads the tables."""
        helpers = {"decode_category"} if self.has_categorical else set()
        if self.has_numeric and not self._int16:
            helpers |= select_float_key_helpers(bool(self.wide_flag))
        return helpers

    @property
    def comparison_helpers(self) -> set[str]:
        """The runtime helpers of the same trees, unrolled."""
        helpers = {"is_category"} if self.has_categorical else set()
        if not self._int16:
            helpers |= {c.float_operator for c in self.conditions if not c.categories}
        return helpers | ({"compare_wide"} if self.has_mostly_wide_keys else set())

    @property
    def has_mostly_wide_keys(self) -> bool:
        """Whether 32-bit comparisons, as in an imported model, warrant an AVR's assembly."""
        return 2 * sum(map(self.has_wide_key, self.conditions)) > len(self.conditions)

    def has_wide_key(self, condition: Condition) -> bool:
        return not self._int16 and count_threshold_bytes(condition.threshold) > 2

    def should_unroll(self, options: EmitOptions) -> bool:
        return options.optimize == "speed" or len(self.conditions) <= MAX_UNROLLED_CONDITIONS

    def find_cold_conditions(self, options: EmitOptions) -> ColdConditions | None:
        """Return the conditions that the unrolled trees keep in a table, if there are any."""
        if not (self.should_unroll(options) and self.has_mostly_wide_keys):
            return None
        fraction = FOREST_COLD_FRACTION if len(self.trees) > 1 else TREE_COLD_FRACTION
        cold = ColdConditions(self.conditions, fraction, self._schema)
        return cold if cold.table.rows else None

    def _pack_nodes(self, tree: DecisionList, depth: int = 0) -> list[TableRow]:
        rows, indent = [], "  " * depth
        for condition, branch in tree.cases:
            branch_rows = self._pack_nodes(branch, depth + 1)
            skip = sum(row.size for row in branch_rows)
            fields = self._pack_condition(condition)
            if skip > 255:
                self.has_long_skips = True
                fields += [Field([0]), Field([skip], self.long_skip_size)]
            else:
                fields.append(Field([skip]))
            comment = f"{indent}if {condition.format_text(self._schema)}"
            rows += [TableRow(fields, comment), *branch_rows]
        leaf = Field([tree.default * 2 + LEAF_FLAG], self.header_size, hexadecimal=True)
        return [*rows, TableRow([leaf], indent + self._format_leaf(tree.default))]

    def _pack_condition(self, condition: Condition) -> list[Field]:
        header = condition.feature << FEATURE_SHIFT | (0 if condition.below else NEGATE_FLAG)
        if condition.categories:
            bitset = sum(1 << category for category in condition.categories)
            size = condition.categories[-1] // 8 + 1
            header |= self.categorical_flag
            operand = [Field([size]), Field([*bitset.to_bytes(size, "little")], hexadecimal=True)]
        elif self._int16:
            key = to_int16_key(condition.threshold)
            operand = [Field([key if condition.below else 65536 - key], 2, hexadecimal=True)]
        else:
            threshold = condition.threshold if condition.below else -condition.threshold
            high, low = divmod(to_float_key(threshold), 1 << 16)
            header |= self.wide_flag if low else 0
            operand = [Field([high, low] if low else [high], 2, hexadecimal=True)]
        return [Field([header], self.header_size, hexadecimal=True), *operand]


class PackedTree(PackedKernel):
    """`predict` merges the leaves of one class. The other functions have tables of their own."""

    template = "tree"
    outputs_are_scores = True

    def __init__(self, kernel: TreeEnsemble, schema: Schema, options: EmitOptions) -> None:
        (tree,), int16 = kernel.trees, options.input == "int16"
        self.nodes = _pack_label_trees([tree], schema, int16)
        self.tables = self.nodes.tables
        self.unrolled = self.nodes.should_unroll(options)
        self.cold = self.nodes.find_cold_conditions(options)

        # The node index of each reachable leaf, and its row in the leaf tables.
        leaves: dict[int, int] = {}
        full_tree = build_decision_list(tree, lambda i: leaves.setdefault(i, len(leaves)), int16)
        self.full_nodes = NodeTables("full_tree", [full_tree], "leaf {}".format, schema, int16)
        self.label_size = count_unsigned_bytes(len(schema.classes) - 1)
        self.node_index_size = count_unsigned_bytes(len(tree) - 1)
        self.leaf_size = self.label_size + 1 + self.node_index_size
        rows = []
        for index, leaf in leaves.items():
            label, confidence = tree[index].label, tree[index].confidence
            fields = [Field([label], self.label_size), Field([confidence])]
            fields.append(Field([index], self.node_index_size))
            rows.append(TableRow(fields, f"leaf {leaf}: {schema.classes[label]}"))
        self.leaves = Table("leaves", rows)
        scores = kernel.compute_leaf_scores(schema)[list(leaves)].tolist()
        self._pack_scores([tree[index].label for index in leaves], scores, schema)

        self.helpers = self.full_nodes.traversal_helpers | (
            self.nodes.comparison_helpers if self.unrolled else self.nodes.traversal_helpers
        )

    @property
    def c_tables(self) -> list[Table]:
        predict_tables = [self.cold.table] if self.cold else [] if self.unrolled else self.tables
        return [*predict_tables, *self.full_nodes.tables, self.leaves]

    @property
    def fits_viper(self) -> bool:
        """Whether the tree can be unrolled in one viper function."""
        conditions = self.nodes.conditions
        comparison_count = len(conditions) + sum(map(self.nodes.has_wide_key, conditions))
        return not self.nodes.has_categorical and comparison_count <= VIPER_COMPARISONS

    def _pack_scores(self, labels: list[int], scores: list[list[int]], schema: Schema) -> None:
        """Store each distinct score vector once, sparsely, and each leaf's offset to its own.

        A vector is the predicted class, a (score, class) pair for each nonzero score, and a zero.
        """
        offsets: dict[bytes, int] = {}
        rows, leaf_offsets, size = [], [], 0
        for label, vector in zip(labels, scores, strict=True):
            fields = [Field([label], self.label_size)]
            for index, score in enumerate(vector):
                if score:
                    fields += [Field([score]), Field([index], self.label_size)]
            row = TableRow([*fields, Field([0])], f"offset {size}: {schema.classes[label]}")
            leaf_offsets.append(offsets.setdefault(row.data, size))
            if leaf_offsets[-1] == size:
                rows.append(row)
                size += row.size
        self.score_vectors = Table("score_vectors", rows)
        self.offset_size = count_unsigned_bytes(max(leaf_offsets))
        rows = [
            TableRow([Field(leaf_offsets[start : start + 8], self.offset_size)])
            for start in range(0, len(leaf_offsets), 8)
        ]
        self.score_offsets = Table("score_offsets", rows)
        self.score_tables = self.score_vectors, self.score_offsets


class PackedForest(PackedKernel):
    """A leaf's value is a class or, if votes are weighted, a row of `leaf_values`."""

    template = "forest"

    def __init__(self, kernel: TreeEnsemble, schema: Schema, options: EmitOptions) -> None:
        self.tree_count, self.weighted = len(kernel.trees), kernel.weighted
        max_votes = self.tree_count * (255 if self.weighted else 1)
        self.vote_size = count_unsigned_bytes(max_votes)
        int16 = options.input == "int16"
        if self.weighted:
            vote_vectors = self._pack_weighted_trees(kernel.trees, schema, int16)
        else:
            self.nodes, vote_vectors = _pack_label_trees(kernel.trees, schema, int16), []
        self.tables = self.nodes.tables + ([self.leaf_values] if self.weighted else [])
        self.unrolled = self.nodes.should_unroll(options)
        self.cold = self.nodes.find_cold_conditions(options)
        self.helpers = self.nodes.traversal_helpers
        if self.unrolled:
            self.helpers |= self.nodes.comparison_helpers
        if self.unrolled and self.weighted:
            self.helpers.add("thumb1_gcc")
            self.helpers |= {"load_int16_element"} if int16 and self.nodes.has_numeric else set()
        self.counters = self.sparse_votes = None
        fits_counters = len(schema.classes) <= MAX_REGISTER_CLASSES and max_votes < MAJORITY_FLAG
        if self.unrolled and self.weighted and fits_counters:
            self.counters = VoteCounters(self.nodes.trees, np.array(vote_vectors), int16)
        elif self.unrolled and self.weighted:
            self.sparse_votes = SparseVotes(vote_vectors)
            self.helpers.add("noinline")

    @property
    def c_tables(self) -> list[Table]:
        tables = self.tables
        if sparse := self.sparse_votes:
            tables = [*self.nodes.tables, sparse.table, sparse.offset_table]
        return tables + ([self.cold.table] if self.cold else [])

    def _pack_weighted_trees(
        self, trees: list[list[Node]], schema: Schema, int16: bool
    ) -> list[tuple[int, ...]]:
        """Set `nodes` and `leaf_values`, and return the votes of each leaf value."""
        vectors: dict[tuple[int, ...], int] = {}
        decision_lists = [
            build_decision_list(
                tree, lambda i, t=tree: vectors.setdefault(tuple(t[i].votes), len(vectors)), int16
            )
            for tree in trees
        ]
        self.nodes = NodeTables("tree", decision_lists, "leaf value {}".format, schema, int16)
        rows = [TableRow([Field([*votes])], f"leaf value {i}") for votes, i in vectors.items()]
        self.leaf_values = Table("leaf_values", rows)
        return list(vectors)


def _pack_label_trees(trees: list[list[Node]], schema: Schema, int16: bool) -> NodeTables:
    """Return node tables whose leaf values are class indices."""
    decision_lists = [build_decision_list(t, lambda i, t=t: t[i].label, int16) for t in trees]
    return NodeTables("tree", decision_lists, schema.classes.__getitem__, schema, int16)
