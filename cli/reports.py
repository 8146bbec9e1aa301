"""The output of the board commands: firmware sizes, timings, results and mismatches."""

import struct
import zlib
from typing import Any

from typer import Exit

from .console import print_json
lazy from ..boards.analysis.worst_case.memory import NoBoundError
lazy from ..boards.board import Board
lazy from ..boards.emulators.description import describe_device, describe_timing
lazy from ..boards.registry import Tracer, get_time_source, load_emulator
lazy from ..harness.firmware import Firmware
lazy from ..harness.link import PENDING, DeviceBatch, DeviceResult, DeviceValue, Link
lazy from ..harness.rows import format_row
lazy from ..harness.time_bound import compute_cycle_bound
lazy from ..harness.verify import (
    Comparison,
    HostResult,
    HostValue,
    Timing,
    Verification,
    VerificationCounts,
)
lazy from ..trainer.common.formatting import escape_unprintable
lazy from ..trainer.model.model import Model

MAX_SHOWN_MISMATCHES = 5

# Lines of text, and the fields that --json prints instead.
type Report = tuple[list[str], dict[str, Any]]
type Result = HostResult | HostValue | DeviceResult | DeviceValue | DeviceBatch


def build_firmware_report(firmware: Firmware) -> Report:
    """Return the firmware's flash and RAM usage."""
    image, board, options = firmware.image, firmware.image.board, firmware.options
    lines = [f"Firmware for the {board.title}, with the serial loop:"]
    lines.append(f"  Flash  {_format_usage(image.flash, board.flash)}")
    if image.ram:
        stack_note = f", with {image.stack:,} of stack at most" if image.stack else ""
        lines.append(f"  RAM    {_format_usage(image.ram, board.ram)}{stack_note}")
    return lines, {
        "board": board.name,
        "optimize": options.optimize,
        "input": options.input,
        "fingerprint": f"{firmware.fingerprint:08x}",
        "flash": image.flash,
        "ram": image.ram,
        "stack": image.stack,
    }


def _format_usage(used_bytes: int, capacity: int) -> str:
    """`capacity` is 0 if the board file does not give it."""
    if not capacity:
        return f"{used_bytes:,} bytes"
    return f"{used_bytes:,} of {capacity:,} bytes ({used_bytes / capacity:.0%})"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def format_prediction(model: Model, result: Result) -> str:
    """Return the class name with the confidence (0 to 1) or the anomaly score, or the value."""
    match result:
        case HostResult() | DeviceResult() if model.task == "anomaly":
            return f"{_format_class(model, result.label)}, score {result.score}"
        case HostResult() | DeviceResult():
            return f"{_format_class(model, result.label)} {result.confidence / 255:.2f}"
        case HostValue() | DeviceValue():
            return f"{struct.unpack('<f', result.value_bits.to_bytes(4, 'little'))[0]:.7g}"
    return "no window" if result.predicted == PENDING else "a complete window"


def _format_class(model: Model, class_index: int) -> str:
    """Return the class name. A faulty device can report an index that is out of range."""
    if class_index < 0:
        return "no window"
    if class_index >= len(model.labels):
        return f"class {class_index}"
    return escape_unprintable(model.labels[class_index])


def _format_result(model: Model, result: Result) -> str:
    match result:
        case HostResult() | DeviceResult():
            class_name = _format_class(model, result.label)
            return f"{class_name}, confidence {result.confidence}/255, score {result.score}"
        case HostValue() | DeviceValue():
            details = f"bits {result.value_bits:#010x}, fixed {result.fixed}"
            status = f", status {result.predicted}" if model.window else ""
            return f"{format_prediction(model, result)}, {details}{status}"
    return format_prediction(model, result)


def format_mismatch(model: Model, mismatch: Comparison) -> list[str]:
    """Return the lines that show a mismatch's input vector and both results."""
    host, device = mismatch.host, mismatch.device
    source = format_row(model.io_schema, mismatch.row)
    if mismatch.recording_length:
        source = f"a recording of length {mismatch.recording_length:,} that ends in {source}"
    lines = [
        f"Mismatch on {source}",
        f"  host: {_format_result(model, host)}",
        f"  device: {_format_result(model, device)}",
    ]
    if isinstance(host, HostResult) and isinstance(device, DeviceResult):
        lines[-1] += f"; predict: {_format_class(model, device.predicted)}"
        # The device reports only a CRC of its per-class scores.
        if host.class_scores and device.scores_crc != zlib.crc32(host.class_scores):
            lines.append(
                f"  per-class scores: the host's are {list(host.class_scores)}; the device's differ"
            )
    return lines


def build_sample_rate_report(model: Model, max_push_seconds: float | None) -> Report:
    """Return the highest sample rate that the slowest push allows. Empty without a window."""
    if not model.window:
        return [], {}
    sample_rate = model.window.sample_rate
    max_rate = 1 / max_push_seconds if max_push_seconds else None
    is_real_time = max_rate >= sample_rate if max_rate and sample_rate else None
    fields = {"max_sample_rate": max_rate, "sample_rate": sample_rate, "real_time": is_real_time}
    if not max_rate:
        return [], fields
    rate_text = f"{int(max_rate):,}" if max_rate >= 10 else f"{max_rate:.2g}"
    line = f"Highest sample rate: {rate_text} Hz, set by the slowest push"
    if is_real_time is not None:
        verdict = "enough for" if is_real_time else "without a sample buffer, too low for"
        line += f"; {verdict} the recordings' {sample_rate:,g} Hz"
    return [line], fields


def _build_timing_report(
    model: Model, row_sets: dict[str, VerificationCounts], time_source: str
) -> Report:
    """Return each call's durations, from the first of `row_sets` in which it was timed."""
    lines, fields = [], {}

    def add_timing(call: str, key_prefix: str, timings: dict[str, Timing]) -> None:
        timed_set = next((name for name in timings if timings[name].call_count), None)
        timing = timings[timed_set] if timed_set else None
        fields[f"mean_{key_prefix}seconds"] = timing and timing.mean
        fields[f"max_{key_prefix}seconds"] = timing and timing.maximum
        if timing:
            noun = "recording" if timing.call_count == 1 else "recordings"
            unit = f"{noun} of {timed_set}" if key_prefix else timed_set
            durations = f"{format_duration(timing.mean)}, at most {format_duration(timing.maximum)}"
            lines.append(
                f"Time per {call}: {durations} ({time_source}, on {timing.call_count:,} {unit})"
            )

    timings = {name: counts.timing for name, counts in row_sets.items()}
    add_timing("push" if model.window else "prediction", "", timings)
    if model.window and model.window.whole:
        timings = {name: counts.finish_timing for name, counts in row_sets.items()}
        add_timing("finish", "finish_", timings)
    return lines, fields


def build_bound_report(firmware: Firmware | None) -> Report:
    """Return the most time that a call takes on any input, if the board's cycles are known."""
    fields: dict[str, float | None] = {"bound_seconds": None}
    board = firmware and firmware.image.board
    if not (firmware and board and board.emulator and isinstance(load_emulator(board), Tracer)):
        return [], fields
    try:
        bound = compute_cycle_bound(firmware.model, firmware.options, firmware.image)
    except NoBoundError as error:
        return [f"Time bound: none, since {error}"], fields
    fields["bound_seconds"] = seconds = bound.cycles / board.clock
    line = f"Time bound: {format_duration(seconds)} on any input ({bound.cycles:,} cycles)"
    if bound.push_cycles and bound.push_cycles != bound.cycles:
        line += f"; {format_duration(bound.push_cycles / board.clock)} for a push"
    return [line], fields


def _build_anomaly_report(model: Model, scores: list[int]) -> Report:
    """Return the labels and the range of the device's `scores`. Empty for any other task."""
    if not (scores and (threshold := model.anomaly_threshold)):
        return [], {}
    anomaly_count = sum(score > threshold for score in scores)
    line = (
        f"Device results on the data: {len(scores) - anomaly_count:,} normal, {anomaly_count:,} "
        f"anomaly; scores from {min(scores):,} to {max(scores):,}, threshold {threshold:,}"
    )
    return [line], {"anomalies": anomaly_count, "min_score": min(scores), "max_score": max(scores)}


def build_verification_report(
    model: Model,
    result: Verification,
    link: Link,
    emulated_board: Board | None,
    firmware: Firmware | None = None,
) -> Report:
    """Return the timings, link faults and mismatches. `emulated_board` is None for a port."""
    data, boundary, mismatches = result.data, result.boundary, result.mismatches
    # Boundary test vectors are not typical inputs, so their timings are only a fallback.
    row_sets = {"data rows": data, "boundary test vectors": boundary}
    time_source = (
        get_time_source(emulated_board) if emulated_board else "measured by the device's timer"
    )
    lines, timing_fields = _build_timing_report(model, row_sets, time_source)
    # An emulator that does not count cycles gives this computer's speed, not the board's.
    has_device_time = not emulated_board or isinstance(load_emulator(emulated_board), Tracer)
    rate_lines, rate_fields = build_sample_rate_report(
        model, result.max_call_seconds if has_device_time else None
    )
    anomaly_lines, anomaly_fields = _build_anomaly_report(model, data.scores)
    bound_lines, bound_fields = build_bound_report(firmware)
    lines += bound_lines + rate_lines + anomaly_lines
    if link.resend_count or link.reset_count:
        lines.append(
            f"Link faults: {link.resend_count:,} frames resent, {link.reset_count:,} device resets"
        )
    if result.unrepresentable_count:
        lines.append(
            f"Not sent: {result.unrepresentable_count:,} data rows with values that int16 cannot "
            "represent"
        )
    shown_mismatches = [format_mismatch(model, each) for each in mismatches[:MAX_SHOWN_MISMATCHES]]
    lines += [line for mismatch in shown_mismatches for line in mismatch]

    coverage = " and ".join(
        f"{_format_sent_count(counts)} {name}"
        for name, counts in row_sets.items()
        if counts.total_count
    )
    window_count = data.prediction_count + boundary.prediction_count
    if model.window:
        coverage += f", in {window_count:,} {'recordings' if model.window.whole else 'windows'}"
    if result.samples < data.total_count + boundary.total_count:
        coverage += "; --all sends the rest"
    match_count = max(result.samples - len(mismatches), 0)
    device = describe_device(emulated_board) if emulated_board else link.name
    lines.append(f"{match_count} of {result.samples} match on {device} ({coverage})")
    return lines, {
        "samples": result.samples,
        "mismatches": len(mismatches),
        **({"windows": window_count} if model.window else {}),
        "emulated": emulated_board is not None,
        "device": device,
        "timing_model": describe_timing(emulated_board) if emulated_board else None,
        "data_rows": {
            "sent": data.sent_count,
            "total": data.total_count + result.unrepresentable_count,
        },
        "edge_rows": {"sent": boundary.sent_count, "total": boundary.total_count},
        "left_out": result.unrepresentable_count,
        **timing_fields,
        **bound_fields,
        **rate_fields,
        **anomaly_fields,
        "resends": link.resend_count,
        "resets": link.reset_count,
        "first_mismatches": ["\n".join(mismatch) for mismatch in shown_mismatches],
    }


def _format_sent_count(counts: VerificationCounts) -> str:
    if counts.sent_count < counts.total_count:
        return f"{counts.sent_count:,} of the {counts.total_count:,}"
    return f"{counts.sent_count:,}"


def print_reports(reports: list[Report], json: bool) -> None:
    """Print the reports as text or JSON, and exit with status 1 if they count any mismatch."""
    fields = {name: value for _, report_fields in reports for name, value in report_fields.items()}
    if json:
        print_json(fields)
    else:
        print(*(line for lines, _ in reports for line in lines), sep="\n")
    if fields.get("mismatches"):
        raise Exit(1)
