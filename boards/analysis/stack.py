"""A static bound on stack usage, from the compiler's frame sizes and the call graph."""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from .cycles import CPUS, Cpu
from .instruction import Flow, sign_extend


class Function(NamedTuple):
    code: bytes
    # In bytes. None for the compiler's runtime routines, whose frame sizes it does not report.
    frame_size: int | None


def compute_stack_bound(machine: str, functions: dict[int, Function]) -> int:
    """Return an upper bound on stack bytes. `functions` is keyed by address; none may recurse.

    `machine` is the ELF e_machine. The depths of all functions without a known caller, such as
    interrupt handlers, are summed.
    """
    find_call_targets, default_frame_size = _ARCHITECTURES.get(machine, (lambda *_: (), 0))
    callees = {
        address: {target for target in find_call_targets(address, code) if target in functions}
        - {address}
        for address, (code, _) in functions.items()
    }
    depths: dict[int, int] = {}

    def compute_depth(address: int) -> int:
        if address not in depths:
            # Ends the recursion if data that was decoded as a call forms a cycle.
            depths[address] = 0
            frame_size = functions[address].frame_size
            frame_size = default_frame_size if frame_size is None else frame_size
            depths[address] = frame_size + max(map(compute_depth, callees[address]), default=0)
        return depths[address]

    called = {target for targets in callees.values() for target in targets}
    return sum(
        compute_depth(address)
        for address, function in functions.items()
        if address not in called and function.frame_size is not None
    )


def _iterate_halfwords(start_address: int, code: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (address, halfword, next halfword). Data that is decoded as code only adds calls."""
    halfwords = [*struct.unpack_from(f"<{len(code) // 2}H", code), 0]
    return ((start_address + 2 * index, *pair) for index, pair in enumerate(pairwise(halfwords)))


def _find_call_targets(cpu: Cpu, min_size: int, start_address: int, code: bytes) -> Iterator[int]:
    """Yield the targets of the direct calls and jumps that have at least `min_size` bytes."""
    for offset in range(0, len(code), 2):
        size, _, flow, target_offset = cpu.decode_instruction(cpu.timing, code, offset)
        if target_offset is not None and size >= min_size and flow is not Flow.BRANCH:
            yield start_address + offset + target_offset


def _find_avr_call_targets(start_address: int, code: bytes) -> Iterator[int]:
    for address, opcode, suffix in _iterate_halfwords(start_address, code):
        if opcode & 0xFE0C == 0x940C:  # call and jmp
            yield 2 * ((opcode & 1) << 16 | suffix)
        elif opcode >> 13 == 0b110:  # rcall and rjmp
            yield address + 2 + 2 * sign_extend(opcode, 12)


# By e_machine: the call decoder, and the frame size assumed for a runtime routine.
# Only RISC-V's linker shortens a call to 2 bytes.
_ARCHITECTURES = {
    "EM_ARM": (partial(_find_call_targets, CPUS["cortex_m4"], 4), 40),
    "EM_AVR": (_find_avr_call_targets, 16),
    "EM_RISCV": (partial(_find_call_targets, CPUS["generic_rv32+m+c"], 2), 48),
}
