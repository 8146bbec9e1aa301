"""What C needs for unrolled trees: a table of their cold conditions, and a forest's votes."""

from itertools import accumulate, batched

import numpy as np

from ...trainer.model.schema import Schema
from ...trainer.model.thresholds import count_threshold_bytes
from .decisions import Condition, DecisionList
from .tables import Field, Table, TableRow, count_unsigned_bytes

# The cold conditions' fraction of the comparisons on the training rows, in a tree and in a forest.
TREE_COLD_FRACTION, FOREST_COLD_FRACTION = 0.04, 0.08
# With fewer cold conditions, their subroutine takes more flash than it saves. The maximum leaves
# most of an AVR's 64 KB of tables to the other ones.
_MIN_COLD_CONDITIONS, _MAX_COLD_CONDITIONS = 8, 1000
# The bit of a 16-bit counter that is set when its class has a majority.
MAJORITY_FLAG = 0x8000
# Register pairs, best first: those from r16 up take immediates, and those from r18 need no saving.
# r2 to r5 stay free, or avr-gcc fails for lack of a register when it loads a float.
_AVR_REGISTERS = (18, 20, 22, 24, 16, 14, 12, 10, 8, 6)
# The low registers that a comparison leaves free on a Cortex-M0.
_FREE_THUMB_REGISTERS = 4
# A Cortex-M0's registers, best first. A float comparison needs one more low register than an int16
# one. Platforms reserve r9 and r10, and the helpers of a switch overwrite r12.
_THUMB_INT16_REGISTERS, _THUMB_FLOAT_REGISTERS = (1, 2, 3, 4, 5, 8), (1, 2, 3, 4, 8, 11)


class ColdConditions:
    """The least often tested 32-bit comparisons, which an AVR passes to a subroutine.

    Such a comparison takes half the flash of an inline one, and five times the cycles.
    """

    def __init__(self, conditions: list[Condition], fraction: float, schema: Schema) -> None:
        counts = np.sort([c.row_count for c in conditions if _fits_cold_table(c)] or [0])
        max_total = fraction * sum(condition.row_count for condition in conditions)
        cold_count = int(np.searchsorted(counts.cumsum(), max_total, side="right"))
        self._min_hot_count = int(counts[min(cold_count, _MAX_COLD_CONDITIONS, len(counts) - 1)])
        if np.count_nonzero(counts < self._min_hot_count) < _MIN_COLD_CONDITIONS:
            self._min_hot_count = 0
        rows: dict[tuple[int, int], TableRow] = {}
        for condition in filter(self.is_cold, conditions):
            fields = [Field([condition.feature]), Field([condition.float_bits], 4, True)]
            row = TableRow(fields, condition.format_text(schema))
            rows.setdefault((condition.feature, condition.threshold), row)
        self._indices = {key: index for index, key in enumerate(rows)}
        self.table = Table("cold_conditions", rows.values())

    def is_cold(self, condition: Condition) -> bool:
        return condition.row_count < self._min_hot_count and _fits_cold_table(condition)

    def get_index(self, condition: Condition) -> int:
        return self._indices[condition.feature, condition.threshold]


def _fits_cold_table(condition: Condition) -> bool:
    return condition.feature < 256 and count_threshold_bytes(condition.threshold) > 2


class SparseVotes:
    """The nonzero votes of each leaf value, for a forest whose counters do not fit in registers.

    Each group of up to eight classes is a mask of those that have votes, and then their votes.
    """

    def __init__(self, vectors: list[tuple[int, ...]]) -> None:
        class_count = len(vectors[0])
        self.group_count = -(-class_count // 8)
        self.group_size = -(-class_count // self.group_count)
        rows = []
        for index, vector in enumerate(vectors):
            fields = []
            for group in batched(vector, self.group_size, strict=False):
                mask = sum(1 << bit for bit, votes in enumerate(group) if votes)
                fields += [Field([mask], hexadecimal=True), Field([*filter(None, group)])]
            rows.append(TableRow(fields, f"leaf value {index}"))
        self.table = Table("leaf_votes", rows)
        self.offsets = [0, *accumulate(row.size for row in rows[:-1])]
        self.offset_size = count_unsigned_bytes(self.offsets[-1])
        batches = batched(self.offsets, 8, strict=False)
        self.offset_table = Table(
            "leaf_offsets", (TableRow([Field([*batch], self.offset_size)]) for batch in batches)
        )


class VoteCounters:
    """The 16-bit counters to which the unrolled leaves of a weighted forest add their votes.

    Each class has one. Two classes share one, which holds the difference of their votes.
    """

    def __init__(self, trees: list[DecisionList], vectors: np.ndarray, int16: bool) -> None:
        """`vectors` has shape (leaf values, classes)."""
        leaves = [tree.list_values() for tree in trees]
        self.start = self.offset = 0
        if vectors.shape[1] == 2:
            margins = vectors[:, 1] - vectors[:, 0]
            self.offset = max(0, -int(margins.min()))
            increments = margins[:, None] + self.offset
            self._find_undecided_ranges([increments[values, 0] for values in leaves])
        else:
            increments = vectors
            self._find_majority([vectors[values] for values in leaves])
        self.count = increments.shape[1]
        # The (counter, increment) pairs of each leaf value.
        self.increments = [
            [(counter, count) for counter, count in enumerate(row) if count]
            for row in increments.tolist()
        ]
        use_counts = np.count_nonzero(increments[np.concatenate(leaves)], axis=0)
        # The counters that the most leaves add to get the cheapest registers.
        self.ranks: list[int] = np.argsort(np.argsort(-use_counts, kind="stable")).tolist()
        # The registers that hold them on a 32-bit CPU, up to two in each.
        self.word_count = max(min(self.count, _FREE_THUMB_REGISTERS), (self.count + 1) // 2)
        self.thumb_registers = _THUMB_INT16_REGISTERS if int16 else _THUMB_FLOAT_REGISTERS
        self.avr_registers = [dict(enumerate(_AVR_REGISTERS)).get(rank) for rank in self.ranks]

    def _find_majority(self, tree_votes: list[np.ndarray]) -> None:
        """Find the votes that no other class can then equal, and the fewest trees to give them."""
        # No two classes together get more than this from all the trees.
        pair_bound = sum(int(np.sort(votes)[:, -2:].sum(axis=1).max()) for votes in tree_votes)
        self.majority = pair_bound // 2 + 1
        self.start = MAJORITY_FLAG - self.majority
        max_totals = np.cumsum([votes.max() for votes in tree_votes])
        self.min_majority_trees = int(np.searchsorted(max_totals, self.majority)) + 1

    def _find_undecided_ranges(self, tree_increments: list[np.ndarray]) -> None:
        """Find, after each tree, the counter values at which either class can still win.

        A limit is None if the counter cannot pass it.
        """
        tie = self.offset * len(tree_increments)
        min_totals = np.cumsum([increments.min() for increments in tree_increments]).tolist()
        max_totals = np.cumsum([increments.max() for increments in tree_increments]).tolist()
        self.undecided_ranges = []
        for min_total, max_total in zip(min_totals, max_totals, strict=True):
            low = tie + 1 - (max_totals[-1] - max_total)
            high = tie - (min_totals[-1] - min_total)
            self.undecided_ranges.append(
                (low if low > min_total else None, high if 0 <= high < max_total else None)
            )
