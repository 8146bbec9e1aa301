"""Models of the UART and timer registers that each 32-bit port uses."""

import ctypes
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from .description import VIRTUAL_PORT
from .engine import READ_WRITE


class Peripherals:
    """Base class. Subclasses' `_read_*` and `_write_*` methods are unicorn MMIO callbacks."""

    def __init__(self, engine: Any, clock_hz: int, get_cycles: Callable[[], int]) -> None:
        self.transmitted = bytearray()
        # The number of consecutive polls that found the receive_bytes queue empty.
        self.empty_poll_count = 0
        self._received: deque[int] = deque()
        self._clock_hz = clock_hz
        self._get_cycles = get_cycles
        self._registers: dict[int, int] = {}
        self._map_registers(engine)

    def receive_bytes(self, data: bytes) -> None:
        self._received.extend(data)

    def _map_registers(self, engine: Any) -> None:
        raise NotImplementedError

    def _record_empty_poll(self, engine: Any) -> None:
        self.empty_poll_count += 1
        # The firmware is now in its polling loop, which is safe to resume at any instruction.
        if self.empty_poll_count > 2:
            engine.emu_stop()


class Nrf5Peripherals(Peripherals):
    # Indexes of the UART's tasks and events.
    STARTRX, STARTTX, RXDRDY, TXDRDY = 0, 0x008 // 4, 0x108 // 4, 0x11C // 4

    def receive_bytes(self, data: bytes) -> None:
        super().receive_bytes(data)
        self._events[self.RXDRDY] = bool(self._received and self._events[self.STARTRX])

    def _map_registers(self, engine: Any) -> None:
        # The tasks and events are plain memory, which avoids two thirds of the callbacks.
        self._events = (ctypes.c_uint32 * 256)()
        engine.mem_map_ptr(0x4000_2000, 0x400, READ_WRITE, ctypes.addressof(self._events))
        engine.mmio_map(0x4000_2400, 0x400, self._read_uart, None, self._write_uart, None)
        engine.mmio_map(0x4000_8000, 0x800, self._read_timer, None, self._write_timer, None)
        # GPIO is plain memory, and EVENTS_HFCLKSTARTED is always set.
        engine.mem_map(0x5000_0000, 0x1000, READ_WRITE)
        engine.mem_map(0x4000_0000, 0x400, READ_WRITE)
        engine.mem_write(0x4000_0100, b"\x01")

    def _read_uart(self, engine: Any, offset: int, size: int, _: None) -> int:
        received = self._received
        if offset == 0x118:  # RXD
            self.empty_poll_count = 0
            self._events[self.RXDRDY] = len(received) > 1
            return received.popleft()
        if not received:  # ERRORSRC, which the port reads while it waits
            self._record_empty_poll(engine)
        return 0

    def _write_uart(self, engine: Any, offset: int, size: int, value: int, _: None) -> None:
        if offset != 0x11C:  # TXD
            self._registers[0x2400 + offset] = value
        elif self._events[self.STARTTX] and self._registers.get(0x2500) == 4:  # ENABLE
            self.transmitted.append(value)
            self._events[self.TXDRDY] = 1

    def _read_timer(self, engine: Any, offset: int, size: int, _: None) -> int:
        return self._registers.get(offset, 0)

    def _write_timer(self, engine: Any, offset: int, size: int, value: int, _: None) -> None:
        self._registers[offset] = value
        if offset in (0x40, 0x44) and self._registers.get(0):  # CAPTURE, after START
            self._registers[offset + 0x500] = (
                self._get_cycles() * 16_000_000 // self._clock_hz % 2**32
            )


class Stm32f4Peripherals(Peripherals):
    def _map_registers(self, engine: Any) -> None:
        engine.mmio_map(0x4000_0000, 0x24000, self._read_register, None, self._write_register, None)

    def _read_register(self, engine: Any, offset: int, size: int, _: None) -> int:
        if offset == 0x4400:  # SR, in which TXE is always set
            if self._received:
                return 0xA0
            self._record_empty_poll(engine)
            return 0x80
        if offset == 0x4404:  # DR
            self.empty_poll_count = 0
            return self._received.popleft()
        if offset == 0x24 and self._registers.get(0):  # TIM2's CNT, once enabled
            return self._get_cycles() % 2**32
        return self._registers.get(offset, 0)

    def _write_register(self, engine: Any, offset: int, size: int, value: int, _: None) -> None:
        self._registers[offset] = value
        if offset == 0x4404 and self._registers.get(0x440C, 0) & 0x2008 == 0x2008:  # UE and TE
            self.empty_poll_count = 0
            self.transmitted.append(value)


class VirtualPeripherals(Peripherals):
    """The registers of firmware/ports/virtual.c."""

    UART_DATA, TIMER_COUNT, UART_EMPTY = 0, 4, 0x100
    MAX_TICKS_PER_MICROSECOND = 255

    def _map_registers(self, engine: Any) -> None:
        # A tick is a cycle, if the clock is a whole number of MHz that the protocol can report.
        self._ticks_per_microsecond = min(
            math.ceil(self._clock_hz / 1e6), self.MAX_TICKS_PER_MICROSECOND
        )
        engine.mmio_map(0x4000_0000, 0x1000, self._read_register, None, self._write_register, None)

    def _read_register(self, engine: Any, offset: int, size: int, _: None) -> int:
        if offset == self.UART_DATA:
            if self._received:
                self.empty_poll_count = 0
                return self._received.popleft()
            self._record_empty_poll(engine)
            return self.UART_EMPTY
        if offset == self.TIMER_COUNT:
            ticks_per_second = self._ticks_per_microsecond * 1_000_000
            return self._get_cycles() * ticks_per_second // self._clock_hz % 2**32
        return self._ticks_per_microsecond

    def _write_register(self, engine: Any, offset: int, size: int, value: int, _: None) -> None:
        self.transmitted.append(value)


PERIPHERALS_BY_PORT = {
    "nrf5": Nrf5Peripherals,
    "stm32f4": Stm32f4Peripherals,
    VIRTUAL_PORT: VirtualPeripherals,
}
