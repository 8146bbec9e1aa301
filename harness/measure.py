"""Measuring the flash, RAM and cycles that a model adds to a program."""

from dataclasses import replace

import msgspec
import numpy as np

from ..boards.analysis.profile import Profile, profile_program
from ..boards.board import Board, resolve_board
from ..boards.emulators.description import describe_device
from ..codegen.backends.serial import emit_probe_glue
from ..codegen.emit import emit_sources
from ..codegen.options import EmitOptions
from ..trainer.common.errors import require
from ..trainer.model.model import Model
from .link import PENDING
from .rows import generate_test_vectors, sample_rows, select_representable_recordings
from .time_bound import REPORT_OPERATION_COUNT, CycleBound, compute_cycle_bound

# Boundary test vectors to run after the caller's rows, which may not reach every code path.
TEST_VECTOR_COUNT = 32
# The operations of the wrapper in probe_glue.c.j2.
_PUSH, _INIT, _FINISH, _LEARN = range(4)
# The model's name under that wrapper, which takes the name model_predict.
_WRAPPED_NAME = "wrapped"


def measure_model(
    model: Model,
    board: Board,
    rows: np.ndarray,
    optimize: str | None = None,
    input: str | None = None,
    recording_ids: np.ndarray | None = None,
) -> Profile:
    """Return the flash, RAM and cycles of `model_predict` alone, on the board's emulator.

    `rows` has shape (row_count, feature_count). The profile has a cycle count and a prediction (a
    class index, or a float32 value) for each row that the input type can represent.

    For a windowed model, `rows` is one recording unless `recording_ids` separates several. The
    measured call is `model_push`, and its state counts as RAM. A push that completes no window
    predicts PENDING, or NaN for regression. Each whole recording is followed by one more entry, for
    `model_finish`. Raises MemoryLimitError if the model does not fit.

    For a learnable model, the flash and RAM include `model_learn` and the learning state. The
    cycles are those of `model_predict_learned`, on a state that learns one example after each call.
    """
    board = resolve_board(board, None)
    options = EmitOptions.for_model(model, lang="c", optimize=optimize, input=input)
    recordings = select_representable_recordings(
        model.io_schema, rows, recording_ids, options.input
    )
    test_vectors = sample_rows(
        model, generate_test_vectors(model, options.input), TEST_VECTOR_COUNT
    )
    recordings.append(test_vectors)
    expected_by_recording = [_compute_expected_results(model, rows) for rows in recordings]
    expected, values = map(np.concatenate, zip(*expected_by_recording, strict=True))
    profile = profile_model(model, board, options, recordings)
    # The emulators read only an int result, so a second program compares the values. For a
    # learnable model, it gives the predictions without a state.
    checked = profile
    if model.target or model.learning:
        checked = _profile_wrapper(model, board, options, recordings, values)
    require(
        np.array_equal(checked.predictions, expected),
        f"The predictions of {describe_device(board)} differ from the host's. "
        "`kilofit verify` shows the mismatches.",
    )
    call_count = len(expected) - len(expected_by_recording[-1][0])
    predictions = values if model.target else checked.predictions
    return replace(
        profile, predictions=predictions[:call_count], cycles=profile.cycles[:call_count]
    )


def profile_model(
    model: Model, board: Board, options: EmitOptions, recordings: list[np.ndarray]
) -> Profile:
    """Profile the model's C without the serial loop, and without checking its predictions.

    `options.input` must represent the rows of `recordings`. The calls are as in `measure_model`.
    """
    if model.window or model.learning:
        return _profile_wrapper(model, board, options, recordings)
    if model.target:
        board = msgspec.structs.replace(board, defines=board.defines | {"PROBE_RETURNS_FLOAT": 1})
    inputs = np.concatenate(recordings).astype(_get_input_dtype(options))
    return profile_program(board, emit_sources(model, options), inputs)


def bound_profile(
    model: Model,
    options: EmitOptions,
    profile: Profile,
    max_operation_count: int = REPORT_OPERATION_COUNT,
) -> CycleBound:
    """Return the bound on any input for the program of `profile`, or raise NoBoundError."""
    if model.window or model.learning:
        options = replace(options, name=_WRAPPED_NAME)
    return compute_cycle_bound(model, options, profile.image, max_operation_count)


def _get_input_dtype(options: EmitOptions) -> str:
    return "<i2" if options.input == "int16" else "<f4"


def _compute_expected_results(model: Model, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the wrapper's result and the regression value for each call on one recording."""
    window, call_count, result_calls = model.window, len(rows), slice(None)
    if window and window.whole:
        call_count, result_calls = len(rows) + 1, slice(-1, None)
    elif window:
        result_calls = slice(window.size - 1, None, window.hop)
    results, values = np.full(call_count, PENDING), np.full(call_count, np.nan, np.float32)
    features = model.extract_features(rows)
    if model.target:
        predictions = model.predict_values(features)
        results[result_calls] = predictions.classes if window else 0
        values[result_calls] = predictions.values
    else:
        results[result_calls] = model.classify(features).classes
    return results, values


def _profile_wrapper(
    model: Model,
    board: Board,
    options: EmitOptions,
    recordings: list[np.ndarray],
    expected_values: np.ndarray | None = None,
) -> Profile:
    """Profile the calls through probe_glue.c, and omit those of `model_init` from the result."""
    prefix = [_INIT] if model.window else []
    suffix = [_FINISH] if model.window and model.window.whole else []
    operations = np.concatenate([prefix + [_PUSH] * len(rows) + suffix for rows in recordings])
    x_field = "x", _get_input_dtype(options), recordings[0].shape[1:]
    calls = np.zeros(len(operations), [x_field, ("operation", "u1"), ("expected_value", "<f4")])
    is_measured = operations != _INIT
    calls["operation"] = operations
    calls["x"][operations == _PUSH] = np.concatenate(recordings)
    if expected_values is not None:
        calls["expected_value"][is_measured] = expected_values
    elif model.learning:
        calls, is_measured = calls.repeat(2), is_measured.repeat(2)
        calls["operation"][1::2], is_measured[1::2] = _LEARN, False
    options = replace(options, name=_WRAPPED_NAME)
    sources = emit_sources(model, options)
    sources |= emit_probe_glue(model, options.name, compares_value=expected_values is not None)
    profile = profile_program(board, sources, calls.view(np.uint8).reshape(len(calls), -1))
    return replace(
        profile, predictions=profile.predictions[is_measured], cycles=profile.cycles[is_measured]
    )
