"""A tree as nested decision lists, whose conditions are all false for a missing value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...trainer.model.kernels.tree_ensemble import Node
from ...trainer.model.schema import Schema
from ...trainer.model.thresholds import format_comparison, to_int16_threshold
from .sort_keys import to_int16_key


@dataclass(frozen=True)
class Condition:
    feature: int
    # Numeric: true if the value is below the threshold or, with below=False, if it is not.
    threshold: int = 0
    below: bool = True
    # Categorical: true if the value is one of these.
    categories: tuple[int, ...] = ()
    # The training rows that it was tested on, or 0 if unknown.
    row_count: int = field(default=0, compare=False)

    @property
    def float_bits(self) -> int:
        return abs(self.threshold) | (self.threshold < 0) << 31

    @property
    def int16_threshold(self) -> int:
        return to_int16_threshold(self.threshold)

    @property
    def float_operator(self) -> str:
        """The runtime comparison for float input, which depends on the threshold's sign."""
        if self.threshold > 0:
            return "LT" if self.below else "GE"
        return "LE" if self.below else "GT"

    def format_text(self, schema: Schema) -> str:
        feature = schema.features[self.feature]
        if self.categories:
            names = (feature.categories[index] for index in self.categories)
            return f"{feature.name} is {' or '.join(names)}"
        return f"{feature.name} {format_comparison(self.threshold, self.below)}"


class DecisionList(NamedTuple):
    """Evaluates to the first case whose condition is true or, if none is, to `default`."""

    cases: tuple[tuple[Condition, DecisionList], ...]
    default: int

    def iterate_nodes(self, depth: int = 0) -> Iterator[tuple[int, Condition | None, int | None]]:
        """Yield (depth, condition, leaf value) in preorder.

        The condition is None for a list's default, and the value is None before a nested list.
        """
        for condition, branch in self.cases:
            yield depth, condition, None if branch.cases else branch.default
            if branch.cases:
                yield from branch.iterate_nodes(depth + 1)
        yield depth, None, self.default

    def list_conditions(self) -> list[Condition]:
        return [condition for _, condition, _ in self.iterate_nodes() if condition]

    def list_values(self) -> list[int]:
        return [value for _, _, value in self.iterate_nodes() if value is not None]


def build_decision_list(
    tree: list[Node], get_leaf_value: Callable[[int], int], int16: bool, root: int = 0
) -> DecisionList:
    """Return the subtree at root, without the conditions that cannot change its result.

    get_leaf_value maps a leaf's node index to the value that the list yields for it.
    """
    cases: list[tuple[Condition, DecisionList]] = []
    while (node := tree[root]).children:
        default = node.default_child
        if node.category_to_child:
            categories: dict[DecisionList, list[int]] = {}
            for child in sorted(set(node.category_to_child) - {default}):
                branch = build_decision_list(tree, get_leaf_value, int16, node.children[child])
                categories.setdefault(branch, []).extend(
                    index for index, target in enumerate(node.category_to_child) if target == child
                )
            cases += [
                (Condition(node.feature, categories=tuple(sorted(indices))), branch)
                for branch, indices in categories.items()
            ]
        elif int16 and to_int16_key(node.threshold) in (0, 65536):
            default = int(node.threshold < 0)
        else:
            branch = build_decision_list(tree, get_leaf_value, int16, node.children[1 - default])
            condition = Condition(node.feature, node.threshold, default == 1, (), sum(node.counts))
            cases.append((condition, branch))
        root = node.children[default]
    value = get_leaf_value(root)
    while cases and cases[-1][1] == DecisionList((), value):
        cases.pop()
    return DecisionList(tuple(cases), value)
