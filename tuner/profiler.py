"""Building, measuring and verifying models for one board."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ..boards.analysis.worst_case.memory import NoBoundError
from ..boards.board import Board
from ..boards.image import MemoryLimitError
from ..boards.registry import Tracer, load_emulator, load_toolchain
from ..codegen.emit import count_table_bytes, emit_sources
from ..codegen.options import EmitOptions
from ..harness.devices import emulated
from ..harness.firmware import Firmware, build_firmware
from ..harness.measure import bound_profile, profile_model
from ..harness.rows import (
    generate_test_recordings,
    sample_rows,
    select_representable_recordings,
    split_rows,
)
from ..harness.time_bound import REPORT_OPERATION_COUNT, SELECTION_OPERATION_COUNT
from ..harness.verify import Comparison, verify_recordings
from ..trainer.common.errors import KilofitError, require
from ..trainer.model.model import Model
from .budget import Budget, Cost

# The rows to emulate: at least, for a trial under a time limit, and for the selected model.
MIN_ROW_COUNT, TRIAL_ROW_COUNT, FINAL_ROW_COUNT = 16, 64, 2000
# The limit on rows times table bytes, which bounds the emulation time of large models.
_MAX_WORKLOAD = 1_000_000
# A row count gives whole recordings this many times the samples, up to the maximum.
_SAMPLES_PER_ROW, _MAX_SAMPLE_COUNT = 32, 8192


@dataclass(frozen=True)
class ResourceProfiler:
    board: Board
    # The user's input vectors or, for windowed models, samples; shape (rows, inputs).
    x: np.ndarray
    input_type: str
    # Each row's recording, if they are samples.
    recording_ids: np.ndarray | None = None
    # The time limit. Within one, a cost has a bound on the time of any input.
    max_seconds: float = math.inf

    @property
    def counts_cycles(self) -> bool:
        return isinstance(load_emulator(self.board), Tracer)

    def validate_budget(self, requested: Budget) -> None:
        board = self.board
        require(
            requested.seconds == math.inf or self.counts_cycles,
            f"--max-time cannot be checked, since the {board.name} board's emulator does not count "
            "cycles. Remove it; `kilofit verify --port` times the model on the physical board.",
        )
        require(
            board.flash or board.ram or min(requested.flash, requested.ram) < math.inf,
            f"The {board.name} board's file sets neither flash nor ram; "
            "expected --max-flash or --max-ram.",
        )

    def clamp_budget(self, requested: Budget, baseline_models: list[Model]) -> Budget:
        """Return `requested`, limited to the flash and RAM that the serial firmware leaves free.

        The firmware's overhead is measured with the first of the minimal `baseline_models` to fit.
        """
        board = self.board
        models = (replace(model, input=self.input_type) for model in baseline_models)
        if not (firmware := next(filter(None, map(self.try_build_firmware, models)), None)):
            hint = (
                "Use a shorter --window"
                if baseline_models[0].window
                else "Exclude some with --ignore"
            )
            raise KilofitError(
                f"No model fits: the serial firmware for {self.x.shape[1]:,} columns exceeds the "
                f"{board.name} board's memory. {hint}, or use a larger board."
            )
        image, recordings = firmware.image, self.select_recordings(firmware.model, MIN_ROW_COUNT)
        baseline_cost = self._profile_model(firmware.model, "size", recordings)
        free_flash, free_ram = (
            capacity - (image_size - model_size) if capacity else math.inf
            for capacity, image_size, model_size in [
                (board.flash, image.flash, baseline_cost.flash),
                (board.ram, image.ram, baseline_cost.ram),
            ]
        )
        return Budget(
            min(requested.flash, free_flash), min(requested.ram, free_ram), requested.seconds
        )

    def select_recordings(self, model: Model, max_count: int) -> list[np.ndarray]:
        """Return rows to emulate: up to half of `max_count` each from `x` and the test vectors.

        With a window, they are streams or whole recordings, whose lengths grow with `max_count`.
        """
        table_bytes = count_table_bytes(model, EmitOptions(input=self.input_type))
        row_count = int(np.clip(_MAX_WORKLOAD // max(table_bytes, 1), MIN_ROW_COUNT, max_count))
        test_recordings = generate_test_recordings(model, self.input_type)
        if model.window and model.window.whole:
            sample_count = min(_SAMPLES_PER_ROW * row_count, _MAX_SAMPLE_COUNT)
            ids = np.zeros(len(self.x)) if self.recording_ids is None else self.recording_ids
            data = _sample_recordings(split_rows(self.x, ids), sample_count)
            test_recordings = _sample_recordings(test_recordings, sample_count // 2)
        else:
            data = [sample_rows(model, self.x, row_count // 2)]
            test_recordings = [sample_rows(model, test_recordings[0], row_count // 2)]
        return [
            recording
            for rows in data
            for recording in select_representable_recordings(
                model.io_schema, rows, None, self.input_type
            )
        ] + test_recordings

    def measure_cost(
        self, model: Model, optimize: str, recordings: list[np.ndarray], is_final: bool = False
    ) -> Cost | None:
        """Return the cost on `recordings`, or None if the model exceeds the board's memory.

        A final cost has a time bound unless its rows exceed the limit already. So has any other
        under a limit, except that of a window: its bound is slow, and near its measured time.
        """
        needs_bound = is_final or (self.max_seconds < math.inf and not model.window)
        try:
            return self._profile_model(model, optimize, recordings, needs_bound)
        except MemoryLimitError:
            return None

    def estimate_cost(self, reference: Cost, extra_table_bytes: int) -> Cost:
        """Return the cost of a model with the code of `reference` and larger tables."""
        # An interpreter loads the tables into its heap.
        ram = reference.ram if self.counts_cycles else reference.ram + extra_table_bytes
        return Cost(reference.optimize, reference.flash + extra_table_bytes, ram, measured=False)

    def try_build_firmware(self, model: Model) -> Firmware | None:
        """Return the serial firmware, or None if it exceeds the board's memory.

        It links more of the model's functions than `predict`, so it can fail within the budget.
        """
        try:
            return build_firmware(model, self.board)
        except MemoryLimitError:
            return None

    def _profile_model(
        self, model: Model, optimize: str, recordings: list[np.ndarray], needs_bound: bool = False
    ) -> Cost:
        toolchain = load_toolchain(self.board)
        options = EmitOptions(toolchain.LANGUAGE, optimize=optimize, input=self.input_type)
        if not self.counts_cycles:
            image = toolchain.build_image(self.board, emit_sources(model, options))
            return Cost(optimize, image.flash, image.ram)
        profile = profile_model(model, self.board, options, recordings)
        seconds = push_seconds = profile.cycles / self.board.clock
        if model.window and model.window.whole:
            finish_calls = np.cumsum([len(rows) + 1 for rows in recordings]) - 1
            push_seconds = np.delete(seconds, finish_calls)
        cost = Cost(
            optimize,
            profile.flash,
            profile.ram,
            float(seconds.max()),
            push_seconds=float(push_seconds.max()) if model.window else None,
            mean_seconds=float(seconds.mean()),
        )
        if not needs_bound or seconds.max() > self.max_seconds:
            return cost
        has_time_limit = self.max_seconds < math.inf
        operation_count = SELECTION_OPERATION_COUNT if has_time_limit else REPORT_OPERATION_COUNT
        try:
            bound = bound_profile(model, options, profile, operation_count)
        except NoBoundError:
            return cost._replace(bound_seconds=math.inf) if has_time_limit else cost
        return cost._replace(
            bound_seconds=bound.cycles / self.board.clock,
            push_seconds=bound.push_cycles and bound.push_cycles / self.board.clock,
        )


def _sample_recordings(recordings: list[np.ndarray], sample_count: int) -> list[np.ndarray]:
    """Return random `recordings`, with the last cut short to give at most `sample_count` rows."""
    selected = []
    for index in np.random.default_rng(0).permutation(len(recordings)):
        if sample_count:
            selected.append(recordings[index][:sample_count])
            sample_count -= len(selected[-1])
    return selected


def find_mismatches(firmware: Firmware, recordings: list[np.ndarray]) -> list[Comparison]:
    """Return the comparisons on which the emulated device differs from the host."""
    with emulated(firmware) as link:
        return verify_recordings(link, firmware.model, recordings).mismatches
