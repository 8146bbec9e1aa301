"""Flash, RAM and cycle measurements of any C classifier on an emulated board."""

from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec
import numpy as np

from ...trainer.common.errors import KilofitError
from ..image import Image
from ..registry import Tracer, load_emulator, load_toolchain
from ..schema import Board
from ..toolchains.compiler import read_firmware_files


@dataclass(frozen=True)
class Profile:
    # Bytes added to a baseline program whose classifier returns 0. Library routines are included,
    # and the input buffer is not.
    flash: int
    static_ram: int
    # Peak bytes over all rows, including the return address on CPUs whose calls push it.
    stack: int
    # Shape (row_count,): the return value, and the cycles from the first instruction to the return.
    predictions: np.ndarray
    cycles: np.ndarray
    # The program that was measured.
    image: Image

    @property
    def ram(self) -> int:
        return self.static_ram + self.stack


def profile_program(board: Board, sources: dict[str, str], rows: np.ndarray) -> Profile:
    """Build `sources`, and measure their `int model_predict(const T *x)` on each of `rows`.

    `rows` has shape (row_count, feature_count) and dtype T. Raises MemoryLimitError if the
    program does not fit `board`.
    """
    tracer = load_emulator(board)
    if not isinstance(tracer, Tracer):
        raise KilofitError(
            f"The {board.name} board's emulator, {board.emulator}, cannot count cycles."
        )
    word_count = -(-rows[0].nbytes // 4)
    image = _build_probe(board, sources, {"PROBE_WORDS": word_count})
    baseline = _build_baseline(msgspec.json.encode(board), word_count)
    # The static stack bound overestimates library routines, so check the measured stack instead.
    replace(image, stack=0).check_fit()
    addresses = image.symbols["model_predict"], image.symbols["probe_row"]
    try:
        calls = tracer.trace_calls(image, *addresses, [row.tobytes() for row in rows])
    except KilofitError:
        # Report a stack overflow instead of the crash that it caused.
        image.check_fit()
        raise
    predictions, cycles, stack_sizes = np.array(calls).T
    stack = int(stack_sizes.max())
    replace(image, stack=stack).check_fit()
    flash, static_ram = image.flash - baseline.flash, image.static_ram - baseline.static_ram
    return Profile(flash, static_ram, stack, predictions, cycles, image)


@lru_cache(maxsize=16)
def _build_baseline(board_json: bytes, word_count: int) -> Image:
    """Build the probe without a classifier. The board is passed as JSON, which is hashable."""
    defines = {"PROBE_WORDS": word_count, "PROBE_BASELINE": 1}
    return _build_probe(msgspec.json.decode(board_json, type=Board), {}, defines)


def _build_probe(board: Board, sources: dict[str, str], defines: dict[str, int]) -> Image:
    board = msgspec.structs.replace(board, defines=board.defines | defines)
    return load_toolchain(board).build_image(board, read_firmware_files("probe.c") | sources)
