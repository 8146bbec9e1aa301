"""Cycle counts of Cortex-M and RV32 code from timing tables, assuming zero wait states."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...trainer.common.errors import require
from . import riscv, thumb
from .instruction import CpuTiming, Flow, Instruction


class Cpu(NamedTuple):
    # The name of its built-in CPU target, where it has one.
    name: str
    decode_instruction: Callable[[CpuTiming, bytes, int], Instruction]
    timing: CpuTiming
    # The origin of `timing`, as a phrase that follows "Cycles are".
    timing_source: str


# A refill takes 1 to 3 cycles and a division 2 to 12. These are the midpoints.
_CORTEX_M4_TIMING = CpuTiming(
    refill_cycles=2,
    load_cycles=2,
    store_cycles=1,
    call_cycles=3,
    pop_pc_cycles=2,
    division_cycles=7,
)
_CORTEX_M33 = Cpu(
    "cortex-m33",
    thumb.decode_instruction,
    _CORTEX_M4_TIMING,
    "estimated with the Cortex-M4's timing table",
)
# By the `cpu` key of a board file.
CPUS = {
    "cortex_m0": Cpu(
        "cortex-m0",
        thumb.decode_instruction,
        CpuTiming(refill_cycles=2, load_cycles=2, store_cycles=2, call_cycles=4, pop_pc_cycles=3),
        "counted with Arm's timing table and a 1-cycle multiplier",
    ),
    "cortex_m0plus": Cpu(
        "cortex-m0plus",
        thumb.decode_instruction,
        CpuTiming(refill_cycles=1, load_cycles=2, store_cycles=2, call_cycles=3, pop_pc_cycles=2),
        "counted with Arm's timing table and a 1-cycle multiplier",
    ),
    "cortex_m4": Cpu(
        "cortex-m4",
        thumb.decode_instruction,
        _CORTEX_M4_TIMING,
        "estimated with the midpoints of Arm's timing table",
    ),
    "cortex_m33": _CORTEX_M33,
    "cortex_m33+dsp": _CORTEX_M33,
    # RISC-V defines no timing. This is the RP2350's core, as if every load stalled its successor,
    # no taken branch were predicted and every jump target were aligned.
    "generic_rv32+m+c": Cpu(
        "rv32imc",
        riscv.decode_instruction,
        CpuTiming(
            refill_cycles=1, load_cycles=2, store_cycles=1, call_cycles=2, division_cycles=19
        ),
        "estimated with the timing table of one RV32 core, the RP2350's Hazard3",
    ),
}


def get_cpu(key: str) -> Cpu:
    """Return the CPU that a board file's `cpu` key names."""
    require(key in CPUS, f"cpu is {key!r}; unicorn emulates {', '.join(CPUS)}.")
    return CPUS[key]


def decode_block(cpu: Cpu, code: bytes) -> Iterator[Instruction]:
    """Yield the instructions of `code`, which contains no data."""
    offset = 0
    while offset < len(code):
        instruction = cpu.decode_instruction(cpu.timing, code, offset)
        yield instruction
        offset += instruction.size


class CycleCounter:
    """Accumulates the cycles of executed basic blocks. `record_block` is a unicorn block hook."""

    def __init__(self, cpu: Cpu) -> None:
        self.cycles = 0
        self.block_count = 0
        self._cpu = cpu
        # (cycles, fall-through address) by block address.
        self._block_cache: dict[int, tuple[int, int]] = {}
        self._refill_cycles = cpu.timing.refill_cycles
        # The address after the previous block if that ends in a conditional branch, otherwise 0.
        self._fallthrough_address = 0

    def record_block(self, engine: Any, address: int, size: int, _: None) -> None:
        if self._fallthrough_address and address != self._fallthrough_address:
            self.cycles += self._refill_cycles
        entry = self._block_cache.get(address)
        if entry is None:
            instructions = list(decode_block(self._cpu, bytes(engine.mem_read(address, size))))
            cycles = sum(instruction.cycles for instruction in instructions)
            is_conditional = instructions and instructions[-1].flow is Flow.BRANCH
            entry = self._block_cache[address] = cycles, address + size if is_conditional else 0
        self.cycles += entry[0]
        self._fallthrough_address = entry[1]
        self.block_count += 1
