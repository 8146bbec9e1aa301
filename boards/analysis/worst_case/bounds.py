"""Bounds on the cycles of an image's functions, whose arguments are pointers to unknown data."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from ...image import Image
from ..cycles import CPUS
from .execution import STATIC_SCOPE, Cells, Executor
from .lifter import Lifter
from .memory import Memory, NoBoundError, PrecisionError
from .values import unpack_value
lazy from .avr import AvrLifter
lazy from .riscv import RiscvLifter
lazy from .thumb import ThumbLifter

_MAX_UNJOINED_OPERATIONS = 10_000_000


class CallSequence(NamedTuple):
    """The functions of a state, which is their first argument: `first`, then `repeated` any number
    of times. Only these write to the state.
    """

    first: str
    repeated: str
    # It may follow any call, and leaves the state's counters as `first` does.
    last: str | None = None


class CallAnalyzer:
    """Its methods raise NoBoundError, among other reasons once they have used up the operations."""

    def __init__(self, image: Image, max_operation_count: int) -> None:
        lifter_type, self._symbols = _select_lifter(image), image.symbols
        # Cycles do not depend on where data is, so the arguments and the stack get room to spare.
        start, spacing = (0x100, 0x6000) if lifter_type.width == 8 else (0xE000_0000, 1 << 24)
        self._arguments, stack_start = [start, start + spacing], start + 7 * spacing // 4
        memory = Memory(image.files["firmware.bin"], image.board.flash_start, stack_start)
        stack_top = stack_start + 7 * spacing // 8 - 16
        self._executor = Executor(lifter_type(image, memory), stack_top, max_operation_count)

    def bound_call(self, function: str, known_bytes: bytes = b"") -> int:
        """Return the most cycles of a call whose first argument starts with `known_bytes`."""
        return self._run_call(function, [dict(enumerate(known_bytes, self._arguments[0]))])[0]

    def bound_sequence(self, calls: CallSequence) -> tuple[int, int]:
        """Return the most cycles of any `repeated` call, and those of any `last` call or 0."""
        executor = self._executor
        if calls.last is None:
            # The counters of a sliding window repeat, which gives the tightest bound if it is soon.
            reserved_count = executor.remaining_operations - min(
                executor.remaining_operations // 3, _MAX_UNJOINED_OPERATIONS
            )
            executor.remaining_operations -= reserved_count
            with suppress(NoBoundError):
                return self._refine_states(calls, is_joined=False)
            executor.remaining_operations += reserved_count
        return self._refine_states(calls, is_joined=True)

    def _refine_states(self, calls: CallSequence, is_joined: bool) -> tuple[int, int]:
        while True:
            try:
                return self._explore_states(calls, is_joined)
            except PrecisionError as error:
                self._executor.add_discriminant(error.origin)

    def _explore_states(self, calls: CallSequence, is_joined: bool) -> tuple[int, int]:
        """Run `repeated` on every state of static RAM that the calls can reach.

        States are joined if their discriminants are equal or, unless `is_joined`, all known bytes.
        """
        states: dict[Hashable, Cells] = {}
        pending: dict[Hashable, None] = {}
        successors, max_cycles = self._run_call(calls.first, [{}], keeps_states=True)[1], 0
        while True:
            for cells in successors:
                key = self._get_state_key(cells, is_joined)
                if key not in states or self._widen_state(cells, states[key]):
                    states[key], pending[key] = cells, None
            if not pending:
                break
            # The oldest state first, so that its successors are run after it has stopped changing.
            key = (
                next(key for key in states if key in pending) if is_joined else next(iter(pending))
            )
            del pending[key]
            cycles, successors = self._run_call(calls.repeated, [states[key]], keeps_states=True)
            max_cycles = max(max_cycles, cycles)
        last_cycles = self._run_call(calls.last, list(states.values()))[0] if calls.last else 0
        return max_cycles, last_cycles

    def _get_state_key(self, cells: Cells, is_joined: bool) -> Hashable:
        addresses = self._executor.discriminants[STATIC_SCOPE] if is_joined else cells
        return frozenset((a, cells[a]) for a in addresses if isinstance(cells.get(a), int))

    def _widen_state(self, cells: Cells, previous: Cells) -> bool:
        """Make `cells` cover `previous` too, and return whether it now has more unknown bits."""
        self._executor.join_cells(cells, previous, None, STATIC_SCOPE)
        for address, value in cells.items():
            # A counter would otherwise lose one bit per call.
            if not isinstance(value, int) and value[1] > 0xF:
                cells[address] = 0, 0xFF, value[2]
        return _list_unknown_bits(cells) != _list_unknown_bits(previous)

    def _run_call(
        self, function: str, states: list[Cells], keeps_states: bool = False
    ) -> tuple[int, list[Cells]]:
        if function not in self._symbols:
            raise NoBoundError(f"the image has no function {function}")
        paths = self._executor.run_call(
            self._symbols[function], self._arguments, states, keeps_states
        )
        if not paths:
            raise NoBoundError(f"no path through {function} returns")
        return max(path.cycles for path in paths), [path.cells for path in paths]


def _list_unknown_bits(cells: Cells) -> dict[int, int]:
    return {address: unpack_value(value)[1] for address, value in cells.items()}


def _select_lifter(image: Image) -> type[Lifter]:
    # The ELF header's e_machine.
    match int.from_bytes(image.files.get("firmware.elf", b"")[18:20], "little"):
        case 40 if image.board.cpu in CPUS:
            return ThumbLifter
        case 83:
            return AvrLifter
        case 243 if image.board.cpu in CPUS:
            return RiscvLifter
    raise NoBoundError(f"the cycles of the {image.board.name} board's CPU are not known")
