"""Creation of a unicorn engine for a board's CPU."""

import struct
from typing import NamedTuple

import unicorn

# The documented import. unicorn ships py.typed, but does not mark its re-exports for type checkers.
from unicorn import Uc, arm_const, riscv_const  # pyright: ignore[reportPrivateImportUsage]

from ..analysis.cycles import get_cpu
from ..image import Image
from ..schema import Board

READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
RAM_FILL_BYTE = b"\xa5"
# The page that contains CPACR, which the startup code writes to enable a Cortex-M's FPU.
SYSTEM_CONTROL_ADDRESS = 0xE000_E000


class Architecture(NamedTuple):
    """unicorn's constants for an instruction set."""

    arch: int
    mode: int
    program_counter: int
    stack_pointer: int
    link_register: int
    # Holds the first argument and the return value.
    argument_register: int
    # Set in the address that execution starts or returns at: 1 selects Thumb.
    mode_bit: int


# UC_MODE_MCLASS would override the model, and let an M0 divide and load unaligned words.
_THUMB = Architecture(
    unicorn.UC_ARCH_ARM,
    unicorn.UC_MODE_THUMB,
    arm_const.UC_ARM_REG_PC,
    arm_const.UC_ARM_REG_SP,
    arm_const.UC_ARM_REG_LR,
    arm_const.UC_ARM_REG_R0,
    mode_bit=1,
)
_RV32 = Architecture(
    unicorn.UC_ARCH_RISCV,
    unicorn.UC_MODE_RISCV32,
    riscv_const.UC_RISCV_REG_PC,
    riscv_const.UC_RISCV_REG_SP,
    riscv_const.UC_RISCV_REG_RA,
    riscv_const.UC_RISCV_REG_A0,
    mode_bit=0,
)
# The architecture and unicorn's CPU model, by Cpu.name.
_MODELS = {
    "cortex-m0": (_THUMB, arm_const.UC_CPU_ARM_CORTEX_M0),
    "cortex-m0plus": (_THUMB, arm_const.UC_CPU_ARM_CORTEX_M0),
    "cortex-m4": (_THUMB, arm_const.UC_CPU_ARM_CORTEX_M4),
    "cortex-m33": (_THUMB, arm_const.UC_CPU_ARM_CORTEX_M33),
    "rv32imc": (_RV32, riscv_const.UC_CPU_RISCV32_SIFIVE_E31),
}


def get_architecture(board: Board) -> Architecture:
    return _MODELS[get_cpu(board.cpu).name][0]


def boot_engine(image: Image) -> Uc:
    """Return a unicorn engine in its reset state, with `image` loaded and no peripherals."""
    board = image.board
    architecture, model = _MODELS[get_cpu(board.cpu).name]
    engine = Uc(architecture.arch, architecture.mode)
    engine.ctl_set_cpu_model(model)
    # The default is a gigabyte.
    engine.ctl_set_tcg_buffer_size(32 << 20)
    flash = image.files["firmware.bin"]
    read_execute = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
    engine.mem_map(board.flash_start, _round_up_to_pages(len(flash)), read_execute)
    engine.mem_write(board.flash_start, flash)
    engine.mem_map(board.ram_start, _round_up_to_pages(board.ram), READ_WRITE)
    # Physical RAM is not zeroed at power-on.
    engine.mem_write(board.ram_start, RAM_FILL_BYTE * board.ram)
    reset_address = board.flash_start
    if architecture is _THUMB:
        engine.mem_map(SYSTEM_CONTROL_ADDRESS, 4096, READ_WRITE)
        stack_pointer, reset_address = struct.unpack_from("<2I", flash)
        engine.reg_write(architecture.stack_pointer, stack_pointer)
    engine.reg_write(architecture.program_counter, reset_address)
    return engine


def resume_engine(engine: Uc, architecture: Architecture, end_address: int) -> None:
    """Run from the program counter until `end_address`, or until a hook calls emu_stop()."""
    start_address = engine.reg_read(architecture.program_counter)
    engine.emu_start(start_address | architecture.mode_bit, end_address)


def _round_up_to_pages(size: int) -> int:
    return -(-size // 4096) * 4096
