"""A function's basic blocks, with their loops, their live registers and an order of execution."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .lifter import FIRST_CONSTANT, REGISTER_COUNT, STORE_RESULT, Label, Lifter, Operation, Step
from .values import copy_value

_ALL_REGISTERS = frozenset(range(REGISTER_COUNT))


class Edge(NamedTuple):
    """A path's position is (loop index, iteration) for each enclosing loop, then a block index."""

    target: Block
    cycles: int
    # The length of the part of the position that the edge keeps, and what it appends to that.
    kept_length: int
    suffix: tuple[int, ...]
    # Whether it starts the next iteration of the last loop that it keeps.
    is_back_edge: bool


@dataclass(eq=False, repr=False)
class Loop:
    head: Block
    # For a loop of arithmetic alone, such as a shift: the registers that decide its branches.
    control_registers: list[int] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Block:
    label: Label
    operations: list[Operation]
    # Its last instruction, and the cycles of those before it.
    last_step: Step
    cycles: int
    accesses_memory: bool
    # The pairs of registers for which the relation of its branch holds, or does not, at its end.
    compared_pairs: list[tuple[int, int]]
    successors: list[Block] = field(default_factory=list)
    # One for each successor.
    edges: list[Edge] = field(default_factory=list)
    # In reverse postorder.
    index: int = 0
    # Those that contain it, outermost first, and those that an edge of it leaves.
    loops: list[Loop] = field(default_factory=list)
    exited_loops: list[Loop] = field(default_factory=list)
    live_registers: frozenset[int] = frozenset()
    # If it leads into a loop of arithmetic alone: the registers that decide the loop's count.
    control_registers: list[int] = field(default_factory=list)


def build_function(lifter: Lifter, address: int, jump_targets: dict[Label, set[int]]) -> Block:
    """Return the entry block. `jump_targets` has those of each block with a computed jump."""
    blocks = _build_blocks(lifter, address, jump_targets)
    order, last_descendants = _order_blocks(blocks[address])
    _find_loops(order, last_descendants)
    _remove_dead_operations(order, frozenset(lifter.flags))
    for block in order:
        step = block.last_step
        costs = [cycles for _, cycles in step.successors]
        if step.indirect_target:
            costs = [step.indirect_target[1]] * len(block.successors)
        pairs = zip(block.successors, costs, strict=True)
        block.edges = [_make_edge(block, target, cycles) for target, cycles in pairs]
        block.exited_loops = block.loops[
            min((e.kept_length for e in block.edges), default=0) // 2 :
        ]
    for loop in {loop for block in order for loop in block.loops}:
        loop.control_registers = _find_control_registers(loop, order)
    for block in order:
        for target in block.successors:
            if target.loops and (loop := target.loops[-1]) not in block.loops:
                controls = _select_live_operations(block, loop.control_registers)[1]
                block.control_registers = sorted(controls) if loop.control_registers else []
    return order[0]


def get_first_position(block: Block, depth: int = 0) -> tuple[int, ...]:
    """Return the position of `block` in the first iteration of its loops, from `depth` inward."""
    return *(part for loop in block.loops[depth:] for part in (loop.head.index, 0)), block.index


def _build_blocks(
    lifter: Lifter, address: int, jump_targets: dict[Label, set[int]]
) -> dict[Label, Block]:
    steps: dict[Label, Step] = {}
    successors: dict[Label, list[Label]] = {}
    pending: list[Label] = [address]
    while pending:
        if (label := pending.pop()) not in steps:
            steps[label] = step = lifter.lift_instruction(label)
            successors[label] = [target for target, _ in step.successors]
            successors[label] += sorted(jump_targets.get(label, ()))
            pending += successors[label]
    predecessor_counts = Counter([address, *(t for ts in successors.values() for t in ts)])

    blocks: dict[Label, Block] = {}
    pending = [address]
    while pending:
        if (first := pending.pop()) in blocks:
            continue
        labels = [first]
        while True:
            step = steps[labels[-1]]
            is_plain = len(step.successors) == 1 and step.callee is None
            if not is_plain or predecessor_counts[step.successors[0][0]] > 1:
                break
            labels.append(step.successors[0][0])
        parts = [steps[label] for label in labels]
        blocks[first] = Block(
            labels[-1],
            [operation for part in parts for operation in part.operations],
            step,
            sum(part.successors[0][1] for part in parts[:-1]),
            any(part.accesses_memory or part.callee is not None for part in parts),
            _find_compared_pairs(parts, lifter.flags),
        )
        pending += successors[labels[-1]]
    for block in blocks.values():
        block.successors = [blocks[label] for label in successors[block.label]]
    return blocks


def _find_compared_pairs(steps: list[Step], flags: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the operands of the comparison that the last of `steps` tests, and their copies.

    A comparison of several bytes gives a pair for each, and only if it is tested for equality.
    """
    relation, pairs = steps[-1].relation, []
    # For each register, those that were last copied to or from it.
    copies: dict[int, set[int]] = {}
    for step in steps:
        written = {operation[0] for operation in step.operations}
        is_equality = relation is not None and relation.operator == "=="
        if not step.extends_comparison and (step.compared or written.intersection(flags)):
            pairs = []
        if step.extends_comparison and not (pairs and is_equality):
            pairs = []
        elif step.compared and all(not STORE_RESULT <= r < FIRST_CONSTANT for r in step.compared):
            left, right = ({register, *copies.get(register, ())} for register in step.compared)
            pairs += [(a, b) for a in left for b in right]
        pairs = [pair for pair in pairs if written.isdisjoint(pair)]
        copies = {r: others - written for r, others in copies.items() if r not in written}
        match step.operations:
            case [(to, operator, source, _)] if operator is copy_value and source < REGISTER_COUNT:
                copies[to] = {source}
                copies.setdefault(source, set()).add(to)
    return pairs if relation else []


def _order_blocks(entry: Block) -> tuple[list[Block], dict[Block, range]]:
    """Return the reverse postorder, and the postorder indices of each block's descendants."""
    postorder: list[Block] = []
    first_descendants = {entry: 0}
    stack = [(entry, iter(entry.successors))]
    while stack:
        block, successors = stack[-1]
        if successor := next((s for s in successors if s not in first_descendants), None):
            first_descendants[successor] = len(postorder)
            stack.append((successor, iter(successor.successors)))
        else:
            postorder.append(stack.pop()[0])
    last = len(postorder) - 1
    descendants = {}
    for index, block in enumerate(postorder):
        block.index = last - index
        descendants[block] = range(block.index, last - first_descendants[block] + 1)
    return postorder[::-1], descendants


def _find_loops(order: list[Block], descendants: dict[Block, range]) -> None:
    """A loop has the descendants of its head that reach it again, which suits irreducible ones."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for successor in block.successors:
            predecessors[successor].append(block)
    for head in order:
        body, pending = set(), [head]
        while pending:
            for block in predecessors[pending.pop()]:
                if block.index in descendants[head] and block not in body:
                    body.add(block)
                    pending.append(block)
        loop = Loop(head)
        for block in body and body | {head}:
            block.loops.append(loop)


def _make_edge(source: Block, target: Block, cycles: int) -> Edge:
    depth = sum(a is b for a, b in zip(source.loops, target.loops, strict=False))
    is_back_edge = depth > 0 and target.loops[depth - 1].head is target
    return Edge(
        target, source.cycles + cycles, 2 * depth, get_first_position(target, depth), is_back_edge
    )


def _list_control_operands(step: Step) -> list[int]:
    if step.indirect_target:
        return [step.indirect_target[0]]
    return [] if step.condition is None else [step.condition]


def _select_live_operations(
    block: Block, live_after: Iterable[int]
) -> tuple[list[Operation], frozenset[int]]:
    """Return the operations whose results are used, and the registers that are live before them."""
    live, selected = {*live_after, *_list_control_operands(block.last_step)}, []
    for operation in reversed(block.operations):
        if operation[0] in live or operation[0] == STORE_RESULT:
            live.discard(operation[0])
            live.update(operation[2:])
            selected.append(operation)
    return selected[::-1], _ALL_REGISTERS & live


def _remove_dead_operations(order: list[Block], flags: frozenset[int]) -> None:
    """Most of them compute flags."""

    def get_live_after(block: Block) -> frozenset[int]:
        if block.last_step.indirect_target or block.last_step.callee is not None:
            return _ALL_REGISTERS - flags
        return frozenset().union(*(successor.live_registers for successor in block.successors))

    has_changed = True
    while has_changed:
        has_changed = False
        for block in reversed(order):
            live = _select_live_operations(block, get_live_after(block))[1]
            has_changed |= live != block.live_registers
            block.live_registers = live
    for block in order:
        compared = [register for pair in block.compared_pairs for register in pair]
        block.operations = _select_live_operations(block, [*get_live_after(block), *compared])[0]


def _find_control_registers(loop: Loop, order: list[Block]) -> list[int]:
    body = [block for block in order if loop in block.loops]
    if any(block.accesses_memory or block.loops[-1] is not loop for block in body):
        return []
    # Liveness within the loop, if only its branches use values.
    live = dict.fromkeys(body, frozenset[int]())
    while True:
        updated = {
            block: _select_live_operations(
                block, (register for s in block.successors for register in live.get(s, ()))
            )[1]
            for block in body
        }
        if updated == live:
            return sorted(live[loop.head])
        live = updated
