"""Flash, whose bytes are all known, and the RAM of the path being executed."""

from collections.abc import Callable

from .values import INPUT, NO_ORIGIN, Operator, Value, enumerate_value, make_value

# A store may have this many unknown address bits. It then makes each possible byte unknown.
_MAX_UNKNOWN_ADDRESS_BITS = 8


class NoBoundError(Exception):
    """No bound can be derived. The message says why."""


class PrecisionError(Exception):
    """A value that must be known is not, because of the join with the number `origin`."""

    def __init__(self, origin: int) -> None:
        self.origin = origin


class Memory:
    def __init__(self, flash: bytes, flash_start: int, stack_start: int) -> None:
        self.flash, self.flash_start, self.stack_start = flash, flash_start, stack_start
        # The bytes of RAM by address. Any other is unknown, and depends on the input.
        self.cells: dict[int, Value] = {}
        # The origins of the unknown addresses that were loaded from, until the executor clears it.
        self.address_origins: set[int] = set()
        # Takes the origin of a store's unknown address, and returns whether it accounted for it.
        self.handle_indexed_store: Callable[[int], bool] = lambda _: False

    def define_load(self, size: int, from_flash: bool, from_ram: bool) -> Operator:
        """Return the operator that reads `size` bytes at its first operand."""
        flash, flash_start, mask = self.flash, self.flash_start, (1 << 8 * size) - 1

        def load(address: Value, _: Value) -> Value:
            if not isinstance(address, int):
                self.address_origins.add(address[2])
                return 0, mask, address[2]
            offset = address - flash_start
            if from_flash and 0 <= offset <= len(flash) - size:
                return int.from_bytes(flash[offset : offset + size], "little")
            if not from_ram:
                return 0, mask, INPUT
            bits, unknown, origin = 0, 0, NO_ORIGIN
            for index in range(size):
                byte = self.cells.get(address + index, (0, 0xFF, INPUT))
                if isinstance(byte, int):
                    bits |= byte << 8 * index
                else:
                    bits |= byte[0] << 8 * index
                    unknown |= byte[1] << 8 * index
                    origin = min(origin, byte[2])
            return (bits, unknown, origin) if unknown else bits

        return load

    def define_store(self, size: int) -> Operator:
        """Return the operator that writes `size` bytes of its second operand at its first."""

        def store(address: Value, value: Value) -> Value:
            cells = self.cells
            if not isinstance(address, int):
                if address[2] != INPUT:
                    if self.handle_indexed_store(address[2]):
                        return 0
                    raise PrecisionError(address[2])
                if address[1].bit_count() > _MAX_UNKNOWN_ADDRESS_BITS:
                    raise NoBoundError("the address of a store depends on the input")
                for start in enumerate_value(address):
                    for index in range(size):
                        cells.pop(start + index, None)
            elif isinstance(value, int):
                for index in range(size):
                    cells[address + index] = value >> 8 * index & 0xFF
            else:
                bits, unknown, origin = value
                for index in range(size):
                    byte_unknown = unknown >> 8 * index & 0xFF
                    # Buffers of samples would make every fork slow, and control no loop.
                    if origin == INPUT and (byte_unknown == 0xFF or address < self.stack_start):
                        cells.pop(address + index, None)
                    else:
                        byte = bits >> 8 * index & 0xFF
                        cells[address + index] = make_value(byte, byte_unknown, origin)
            return 0

        return store
