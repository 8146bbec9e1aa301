"""The size, cycles and control flow of one machine instruction."""

from enum import Enum, auto
from typing import NamedTuple


class Flow(Enum):
    """Where execution continues after an instruction."""

    NEXT = auto()
    # At the target if a condition holds, otherwise at the next instruction.
    BRANCH = auto()
    JUMP = auto()
    CALL = auto()
    RETURN = auto()


class Instruction(NamedTuple):
    # In bytes.
    size: int
    # With zero wait states. A Flow.BRANCH is counted as not taken.
    cycles: int
    flow: Flow = Flow.NEXT
    # The destination, relative to this instruction's address. None if a register or table holds it.
    target_offset: int | None = None


class CpuTiming(NamedTuple):
    """The cycle counts that differ between CPUs. Instructions not listed take one cycle."""

    # The pipeline refill that a taken branch adds to its one cycle.
    refill_cycles: int
    load_cycles: int
    store_cycles: int
    # Of a direct call, and on Thumb of a 32-bit jump.
    call_cycles: int
    # The extra cycles of a pop that loads the PC.
    pop_pc_cycles: int = 0
    division_cycles: int = 0


def sign_extend(value: int, bit_count: int) -> int:
    """Return the low `bit_count` bits of `value` as a two's complement integer."""
    return (value + (1 << bit_count - 1)) % (1 << bit_count) - (1 << bit_count - 1)
