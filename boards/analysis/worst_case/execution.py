"""Abstract execution of every path through a call, which yields the cycles of the slowest.

Flash is known and the input is not. A path forks at each branch that its known bits do not decide.
Paths that reach the same block in the same iteration of every loop are joined: they keep the bits
that they share, and the higher cycle count. So loops are unrolled, and their counters stay known.

A join can lose a value that must be known, such as a cursor in a tree's table. The location is then
made a discriminant, which keeps paths apart while they differ in it, and the call is run again.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from .control_flow import Block, Edge, Loop, build_function, get_first_position
from .lifter import REGISTER_COUNT, Label, Lifter
from .memory import NoBoundError, PrecisionError
from .values import INPUT, Value, enumerate_value, join_values, restrict_value, unpack_value

type Cells = dict[int, Value]

# A loop is taken to be unbounded after this many iterations in which no exit was decided. The
# longest bounded ones shift 32 bits, or scan 255 thresholds with a known cursor.
_MAX_STALL_WITH_ORIGIN, _MAX_STALL = 34, 300
# A loop of arithmetic alone is run for each value of its control registers, up to this many bits.
_MAX_ENUMERATED_BITS = 6
# The return address of the outermost call.
_END_ADDRESS = 0
# The scope of the discriminants in static RAM that hold throughout a sequence of calls.
STATIC_SCOPE = "static"


class RestartError(Exception):
    """The control-flow graph has gained an edge."""


class Frame(NamedTuple):
    """A call in progress."""

    caller: Frame | None
    call_block: Block
    # The caller's position, from the outermost call inward.
    position: tuple[int, ...]
    # The outermost loop of any caller.
    outer_loop: Loop | None


@dataclass(slots=True)
class Path:
    registers: list[Value]
    cells: Cells
    cycles: int = 0
    frame: Frame | None = None
    # The control registers of an arithmetic loop, at the start of its current iteration.
    loop_values: list[Value] | None = None
    # The origin of its last branch that a join of static RAM left undecided.
    state_origin: int = INPUT

    def fork_path(self) -> Path:
        registers, cells = self.registers.copy(), self.cells.copy()
        return Path(registers, cells, self.cycles, self.frame, self.loop_values, self.state_origin)


@dataclass
class _LoopProgress:
    # The number of the next origin when the loop was entered.
    first_origin: int = 0
    iteration: int = 0
    # The last iteration in which an exit was decided, and the origins of undecided branches since.
    decided_iteration: int = 0
    origins: set[int] = field(default_factory=set)


class Executor:
    def __init__(self, lifter: Lifter, stack_top: int, max_operation_count: int) -> None:
        self._lifter, self._memory, self._stack_top = lifter, lifter.memory, stack_top
        self.remaining_operations = max_operation_count
        self._functions: dict[int, Block] = {}
        self._jump_targets: dict[Label, set[int]] = {}
        # By scope, the locations that keep paths apart: register indices, and addresses above them.
        self.discriminants: defaultdict[Hashable, list[int]] = defaultdict(list)
        # The number of the first join after each became one.
        self._first_origins: dict[tuple[Hashable, int], int] = {}
        # The (scope, location) of each join, by its number.
        self.origins: list[tuple[Hashable, int]] = [(None, 0)]
        self._progress: defaultdict[Loop, _LoopProgress] = defaultdict(_LoopProgress)
        # The positions at which paths wait, as a heap, and the paths by discriminant values.
        self._positions: list[tuple[int, ...]] = []
        self._waiting: dict[tuple[int, ...], tuple[Block, dict[tuple, Path]]] = {}
        self._finished: dict[tuple, Path] = {}
        self._keeps_states = False
        self._memory.handle_indexed_store = self._forget_buffers

    def run_call(
        self, address: int, arguments: list[int], states: list[Cells], keeps_states: bool
    ) -> list[Path]:
        """Return the paths at the end of a call that starts with any of `states` in RAM.

        With `keeps_states`, the discriminants of STATIC_SCOPE keep paths apart to the end.
        Raises PrecisionError if a join in an earlier call has lost a value that this one needs.
        """
        first_origin, self._keeps_states = len(self.origins), keeps_states
        while True:
            try:
                return self._run_paths(address, arguments, states)
            except RestartError:
                self._functions.clear()
            except PrecisionError as error:
                if error.origin < first_origin:
                    raise
                self.add_discriminant(error.origin)

    def add_discriminant(self, origin: int) -> None:
        scope, location = self.origins[origin]
        if location not in self.discriminants[scope]:
            self.discriminants[scope].append(location)
            self._first_origins[scope, location] = len(self.origins)
        elif origin >= self._first_origins.get((scope, location), 0):
            raise NoBoundError("a loop count or an address cannot be determined")

    def join_cells(
        self, cells: Cells, other: Cells, stack_scope: Hashable, scope: Hashable
    ) -> None:
        """Make `cells` cover `other` too. `scope` is that of the bytes outside the stack."""
        for address in {address for address, _ in cells.items() ^ other.items()}:
            if address in cells and address in other:
                own_scope = stack_scope if address >= self._memory.stack_start else scope
                cells[address] = self._join_with_origin(
                    cells[address], other[address], own_scope, address
                )
            else:
                cells.pop(address, None)

    def _join_with_origin(self, a: Value, b: Value, scope: Hashable, location: int) -> Value:
        if isinstance(a, int) and isinstance(b, int):
            self.origins.append((scope, location))
        return join_values(a, b, len(self.origins) - 1)

    def _run_paths(self, address: int, arguments: list[int], states: list[Cells]) -> list[Path]:
        self._positions, self._waiting, self._finished = [], {}, {}
        entry = self._get_function(address)
        for cells in states:
            path = Path([self._lifter.get_unknown(r) for r in range(REGISTER_COUNT)], dict(cells))
            path.registers[self._lifter.stack_pointer] = self._stack_top
            self._lifter.prepare_call(path.registers, path.cells, arguments, _END_ADDRESS)
            self._add_path(path, entry, get_first_position(entry))
        while self._positions:
            position = heapq.heappop(self._positions)
            block, paths = self._waiting.pop(position)
            if block.loops and (loop := block.loops[-1]).head is block:
                self._check_progress(
                    loop, position[-2], max(p.state_origin for p in paths.values())
                )
            for path in paths.values():
                for fork in _enumerate_registers(path, block.control_registers):
                    self._run_block(fork, block, position)
        return list(self._finished.values())

    def _get_function(self, address: int) -> Block:
        if address not in self._functions:
            self._functions[address] = build_function(self._lifter, address, self._jump_targets)
        return self._functions[address]

    def _check_progress(self, loop: Loop, iteration: int, state_origin: int) -> None:
        if iteration == 0 or iteration < self._progress[loop].iteration:
            self._progress[loop] = _LoopProgress(len(self.origins), iteration, iteration)
        progress = self._progress[loop]
        progress.iteration, stall = iteration, iteration - progress.decided_iteration
        if stall > _MAX_STALL_WITH_ORIGIN and progress.origins:
            # The first value that the loop itself lost, or else the last that was lost before it.
            own_origins = [origin for origin in progress.origins if origin >= progress.first_origin]
            raise PrecisionError(min(own_origins) if own_origins else max(progress.origins))
        if stall > _MAX_STALL:
            # A state machine whose step was lost runs steps on bytes that were never initialized.
            if state_origin != INPUT:
                raise PrecisionError(state_origin)
            raise NoBoundError(f"the count of the loop at {loop.head.label} depends on the input")

    def _run_block(self, path: Path, block: Block, position: tuple[int, ...]) -> None:
        self.remaining_operations -= len(block.operations) + 20
        if self.remaining_operations < 0:
            raise NoBoundError("it has too many paths to follow")
        registers, step = self._lifter.registers, block.last_step
        registers[:REGISTER_COUNT], self._memory.cells = path.registers, path.cells
        for destination, operator, a, b in block.operations:
            registers[destination] = operator(registers[a], registers[b])
        path.registers = registers[:REGISTER_COUNT]
        if origins := self._memory.address_origins:
            for loop in block.loops:
                self._progress[loop].origins |= origins - {INPUT}
            origins.clear()

        if step.condition is not None:
            condition = registers[step.condition]
            if isinstance(condition, int):
                for loop in block.exited_loops:
                    progress = self._progress[loop]
                    progress.decided_iteration = progress.iteration
                    progress.origins.clear()
                self._follow_edge(path, block.edges[condition], position)
                return
            if condition[2] != INPUT:
                if REGISTER_COUNT <= self.origins[condition[2]][1] < self._memory.stack_start:
                    path.state_origin = condition[2]
                for loop in block.loops:
                    self._progress[loop].origins.add(condition[2])
            forks = [path.fork_path(), path]
            self._restrict_compared_values(block, forks)
            for fork, edge in zip(forks, block.edges, strict=True):
                self._follow_edge(fork, edge, position)
        elif step.callee is not None:
            self._call_function(path, block, step.callee, position)
        elif step.indirect_target:
            self._follow_indirect_jump(path, block, registers[step.indirect_target[0]], position)
        else:
            self._follow_edge(path, block.edges[0], position)

    def _restrict_compared_values(self, block: Block, forks: list[Path]) -> None:
        """Narrow the values that were compared with known ones, on each side of the branch."""
        relation, max_value = block.last_step.relation, self._lifter.arithmetic.mask
        for left, right in block.compared_pairs:
            assert relation
            if relation.operator == ">":
                left, right = right, left
            fails, holds = forks[::-1] if relation.is_negated else forks
            a, b = self._lifter.registers[left], self._lifter.registers[right]
            if isinstance(b, int) and not isinstance(a, int):
                value, register, known, ranges = a, left, b, [(0, b - 1), (b, max_value)]
            elif isinstance(a, int) and not isinstance(b, int):
                value, register, known, ranges = b, right, a, [(a + 1, max_value), (0, a)]
            else:
                continue
            if relation.operator == "==":
                holds.registers[register] = known
            else:
                holds.registers[register] = restrict_value(value, *ranges[0])
                fails.registers[register] = restrict_value(value, *ranges[1])

    def _forget_buffers(self, origin: int) -> bool:
        """Handle a store if its index is a joined counter of the state, and return whether so.

        Such a store is to one of the state's buffers, so only the discriminants keep their values.
        """
        if self.origins[origin][0] != STATIC_SCOPE:
            return False
        cells, stack_start = self._memory.cells, self._memory.stack_start
        for address in cells.keys() - self.discriminants[STATIC_SCOPE]:
            if address < stack_start:
                self.origins.append((STATIC_SCOPE, address))
                cells[address] = 0, 0xFF, len(self.origins) - 1
        return True

    def _call_function(
        self, path: Path, block: Block, address: int, position: tuple[int, ...]
    ) -> None:
        caller, entry = path.frame, self._get_function(address)
        outer_loop = (caller and caller.outer_loop) or next(iter(block.loops), None)
        path.frame = Frame(caller, block, position, outer_loop)
        self._forget_flags(path)
        self._add_path(path, entry, position + get_first_position(entry))

    def _follow_indirect_jump(
        self, path: Path, block: Block, target: Value, position: tuple[int, ...]
    ) -> None:
        if not isinstance(target, int):
            if target[2] != INPUT:
                raise PrecisionError(target[2])
            raise NoBoundError("the target of a jump depends on the input")
        self._forget_flags(path)
        frame = path.frame
        if target != (frame.call_block.last_step.successors[0][0] if frame else _END_ADDRESS):
            known_targets = self._jump_targets.setdefault(block.label, set())
            if target not in known_targets:
                known_targets.add(target)
                raise RestartError
            self._follow_edge(path, block.edges[sorted(known_targets).index(target)], position)
            return
        assert block.last_step.indirect_target
        path.cycles += block.cycles + block.last_step.indirect_target[1]
        stack_end = unpack_value(path.registers[self._lifter.stack_pointer])[0]
        stack_start = self._memory.stack_start
        stack_end = stack_end if frame else self._stack_top + 1
        path.cells = {a: v for a, v in path.cells.items() if not stack_start <= a < stack_end}
        if frame:
            path.frame = frame.caller
            self._follow_edge(path, frame.call_block.edges[0], frame.position)
        else:
            self._merge_path(path, block, self._finished)

    def _forget_flags(self, path: Path) -> None:
        for flag in self._lifter.flags:
            path.registers[flag] = self._lifter.get_unknown(flag)

    def _follow_edge(self, path: Path, edge: Edge, position: tuple[int, ...]) -> None:
        path.cycles += edge.cycles
        length = edge.kept_length + (len(path.frame.position) if path.frame else 0)
        target, kept = edge.target, position[:length]
        if edge.is_back_edge:
            kept = (*kept[:-1], kept[-1] + 1)
        if target.loops and (loop := target.loops[-1]).head is target and loop.control_registers:
            for fork in self._start_iteration(path, loop, edge.is_back_edge):
                self._add_path(fork, target, kept + edge.suffix)
        else:
            self._add_path(path, target, kept + edge.suffix)

    def _start_iteration(self, path: Path, loop: Loop, is_back_edge: bool) -> Iterator[Path]:
        """Yield the paths that run an iteration of an arithmetic loop."""
        values = [path.registers[register] for register in loop.control_registers]
        if is_back_edge:
            # Known control values that repeat would loop forever, so no input leads to them.
            if values != path.loop_values or not all(isinstance(v, int) for v in values):
                path.loop_values = values
                yield path
            return
        path.loop_values = None
        self.discriminants[loop] = sorted({*self.discriminants[loop], *loop.control_registers})
        yield from _enumerate_registers(path, loop.control_registers)

    def _add_path(self, path: Path, block: Block, position: tuple[int, ...]) -> None:
        if position not in self._waiting:
            self._waiting[position] = block, {}
            heapq.heappush(self._positions, position)
        self._merge_path(path, block, self._waiting[position][1])

    def _merge_path(self, path: Path, block: Block, paths: dict[tuple, Path]) -> None:
        """Add `path`, or join it to the one that has the same discriminant values."""
        frame, registers, live = path.frame, path.registers, block.live_registers
        # A register's scope is its innermost loop, a stack byte's is its outermost loop.
        scope = block.loops[-1] if block.loops else frame and frame.call_block
        stack_scope = "stack", (frame and frame.outer_loop) or next(iter(block.loops), scope)
        values = [registers[r] if r in live else None for r in self.discriminants[scope]]
        values += map(path.cells.get, self.discriminants[stack_scope])
        static_scope = STATIC_SCOPE if self._keeps_states else ("static", stack_scope)
        values += map(path.cells.get, self.discriminants[static_scope])
        key = tuple([value if isinstance(value, int) else None for value in values])
        if (other := paths.setdefault(key, path)) is path:
            return
        self.remaining_operations -= 40 + len(path.cells) // 8
        other.cycles = max(other.cycles, path.cycles)
        other.loop_values = path.loop_values if path.loop_values == other.loop_values else None
        for register in live:
            if (value := other.registers[register]) != registers[register]:
                other.registers[register] = self._join_with_origin(
                    value, registers[register], scope, register
                )
        if other.cells != path.cells:
            self.join_cells(other.cells, path.cells, stack_scope, static_scope)


def _enumerate_registers(path: Path, registers: list[int]) -> Iterator[Path]:
    """Yield a path for each value of `registers`, or `path` itself if there are too many."""
    values = [path.registers[register] for register in registers]
    bit_count = sum(value[1].bit_count() for value in values if not isinstance(value, int))
    if not 0 < bit_count <= _MAX_ENUMERATED_BITS:
        yield path
        return
    for combination in product(*map(enumerate_value, values)):
        fork = path.fork_path()
        for register, value in zip(registers, combination, strict=True):
            fork.registers[register] = value
        yield fork
