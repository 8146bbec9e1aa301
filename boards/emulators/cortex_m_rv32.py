"""In-process Cortex-M and RV32 emulation with unicorn."""

import threading
import time
from pathlib import Path
from typing import Any

import unicorn
from serial import SerialBase, SerialException

# The documented import. unicorn ships py.typed, but does not mark its re-exports for type checkers.
from unicorn import Uc, UcError  # pyright: ignore[reportPrivateImportUsage]

from ...trainer.common.errors import KilofitError, require
from ..analysis.cycles import CycleCounter, get_cpu
from ..analysis.instruction import sign_extend
from ..image import Image
from .call_trace import CallTrace
from .description import describe_device
from .engine import RAM_FILL_BYTE, boot_engine, get_architecture, resume_engine
from .peripherals import PERIPHERALS_BY_PORT

# Cycle counting is slow, so the emulated timer stops after this many basic blocks of model code.
MAX_COUNTED_BLOCKS = 200_000
# A windowed model needs more, since its slowest push may follow thousands of others.
MAX_COUNTED_STREAM_BLOCKS = 1_000_000
HANG_TIMEOUT = 15
MAX_CALL_CYCLES = 200_000_000
# The end address for a run that only emu_stop() ends.
UNMAPPED_ADDRESS = 0x1FFF_FF00


def find_missing_dependency() -> None:
    """unicorn is installed with kilofit."""


def emulate_image(image: Image) -> EmulatedPort:
    return EmulatedPort(image)


class EmulatedPort(SerialBase):
    """The serial port of an emulated device. Each write runs the firmware until it is idle.

    `is_open` stays false, so that pyserial does not try to apply settings to an OS port.
    """

    def __init__(self, image: Image) -> None:
        super().__init__(baudrate=image.board.baud)
        self.name = describe_device(image.board)
        port_name = Path(image.board.port).stem
        require(
            port_name in PERIPHERALS_BY_PORT,
            f"port is {port_name!r}; unicorn emulates {', '.join(PERIPHERALS_BY_PORT)}.",
        )
        self._peripherals_class = PERIPHERALS_BY_PORT[port_name]
        require(image.board.clock, "clock is 0; expected the CPU's frequency in Hz.")
        self._image = image
        self._architecture = get_architecture(image.board)
        self._run_start_time: float | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._run_watchdog, daemon=True).start()
        self.reset_device()

    def reset_device(self) -> None:
        board = self._image.board
        self.engine = engine = boot_engine(self._image)
        self._counter = counter = CycleCounter(get_cpu(board.cpu))
        self._peripherals = self._peripherals_class(engine, board.clock, lambda: counter.cycles)
        model_range = self._image.symbols["model_code_start"], board.flash_start + self._image.flash
        self._hook = engine.hook_add(
            unicorn.UC_HOOK_BLOCK, counter.record_block, None, *model_range
        )
        self._run_until_idle()

    def write(self, data: Any) -> int:
        self._peripherals.receive_bytes(data)
        self._run_until_idle()
        return len(data)

    def read(self, size: int = 1) -> bytes:
        transmitted = self._peripherals.transmitted
        if len(transmitted) < size:
            # No more data can arrive, but a physical port would block until its timeout.
            time.sleep(self.timeout or 0)
        data = bytes(transmitted[:size])
        del transmitted[:size]
        return data

    @property
    def in_waiting(self) -> int:
        return len(self._peripherals.transmitted)

    def close(self) -> None:
        self._closing.set()

    def _run_until_idle(self) -> None:
        self._peripherals.empty_poll_count = 0
        self._run_start_time = time.monotonic()
        try:
            resume_engine(self.engine, self._architecture, UNMAPPED_ADDRESS)
        except UcError as error:
            raise SerialException(f"the emulated device crashed: {error}") from error
        finally:
            self._run_start_time = None
        if not self._peripherals.empty_poll_count:
            raise SerialException("the emulated device hangs")
        is_windowed = "model_push" in self._image.symbols
        max_block_count = MAX_COUNTED_STREAM_BLOCKS if is_windowed else MAX_COUNTED_BLOCKS
        if self._hook is not None and self._counter.block_count > max_block_count:
            self.engine.hook_del(self._hook)
            self.engine.ctl_flush_tb()
            self._hook = None

    def _run_watchdog(self) -> None:
        # unicorn's own timeout starts a thread for each run, which costs more than most runs do.
        while not self._closing.wait(1):
            start_time = self._run_start_time
            if start_time is not None and time.monotonic() - start_time > HANG_TIMEOUT:
                self.engine.emu_stop()


def trace_calls(
    image: Image, function_address: int, buffer_address: int, rows: list[bytes]
) -> list[CallTrace]:
    engine, counter = boot_engine(image), CycleCounter(get_cpu(image.board.cpu))
    architecture = get_architecture(image.board)
    stack_limit = image.symbols["bss_end"]
    calls = []
    try:
        resume_engine(engine, architecture, function_address)
        stack_base = engine.reg_read(architecture.stack_pointer)
        return_address = engine.reg_read(architecture.link_register) & ~1
        # Stack usage is the larger of two measurements: the overwritten part of the fill
        # pattern, and the lowest stack pointer at the first entry to any block.
        stack_size = min(stack_base - stack_limit, 1 << 16)
        visited_blocks: set[int] = set()
        min_stack_pointer = stack_base

        def record_block(engine: Uc, address: int, size: int, _: None) -> None:
            nonlocal min_stack_pointer
            counter.record_block(engine, address, size, None)
            if counter.cycles > MAX_CALL_CYCLES:
                engine.emu_stop()
            if address not in visited_blocks:
                visited_blocks.add(address)
                min_stack_pointer = min(
                    min_stack_pointer, engine.reg_read(architecture.stack_pointer)
                )

        engine.hook_add(unicorn.UC_HOOK_BLOCK, record_block)
        engine.ctl_flush_tb()
        engine.mem_write(stack_base - stack_size, RAM_FILL_BYTE * stack_size)
        for row in rows:
            engine.mem_write(buffer_address, row)
            engine.reg_write(architecture.argument_register, buffer_address)
            engine.reg_write(architecture.link_register, return_address | architecture.mode_bit)
            counter.cycles = 0
            engine.emu_start(function_address | architecture.mode_bit, return_address)
            require(
                engine.reg_read(architecture.program_counter) == return_address,
                "The emulated device hangs.",
            )
            return_value = sign_extend(engine.reg_read(architecture.argument_register), 32)
            stack_memory = engine.mem_read(stack_base - stack_size, stack_size)
            used_bytes = len(stack_memory.lstrip(RAM_FILL_BYTE))
            peak_stack = max(used_bytes + -used_bytes % 4, stack_base - min_stack_pointer)
            calls.append(CallTrace(return_value, counter.cycles, peak_stack))
    except UcError as error:
        raise KilofitError(f"The emulated device crashed: {error}.") from error
    return calls
