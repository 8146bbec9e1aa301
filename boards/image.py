"""A built firmware image and its memory usage."""

from dataclasses import dataclass, field

from ..trainer.common.errors import KilofitError
from .schema import Board


class MemoryLimitError(KilofitError):
    """The program exceeds a memory limit of the board."""

    def __init__(self, board: Board, reason: str) -> None:
        super().__init__(
            f"The model does not fit the {board.name} board: {reason}. Try a smaller model (a "
            "lower --max-depth or --learn, fewer --trees, --prototypes, fewer columns), --optimize "
            "size instead of speed, or a larger board."
        )


@dataclass(frozen=True)
class Image:
    board: Board
    # Contents by file name. A C toolchain produces firmware.elf, firmware.hex and firmware.bin,
    # which starts at board.flash_start. With arduino-cli, the core chooses the files.
    files: dict[str, bytes]
    # Bytes of flash, and bytes of RAM excluding the stack.
    flash: int
    static_ram: int = 0
    # An upper bound on the stack usage of any call chain, in bytes.
    stack: int = 0
    # Addresses by symbol name.
    symbols: dict[str, int] = field(default_factory=dict)

    @property
    def ram(self) -> int:
        return self.static_ram + self.stack

    def check_fit(self) -> None:
        """Raise MemoryLimitError if flash or RAM exceeds the board's. A limit of 0 is unknown."""
        for region, size, limit in (
            ("flash", self.flash, self.board.flash),
            ("RAM including the stack", self.ram, self.board.ram),
        ):
            if limit and size > limit:
                raise MemoryLimitError(
                    self.board,
                    f"it needs {size:,} bytes of {region}, {size - limit:,} more than the "
                    f"{limit:,} available",
                )
