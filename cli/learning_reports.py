"""The output about a device's learning state: what it holds, and whether it survives a reset."""

from bisect import bisect_right

lazy from msgspec.structs import replace

from .reports import MAX_SHOWN_MISMATCHES, Report, format_duration, format_mismatch
lazy from ..codegen.storage import compute_max_state_size, compute_storage_size
lazy from ..harness.device_state import DeviceState, Persistence
lazy from ..harness.link import Link
lazy from ..harness.teach import Teaching
lazy from ..harness.typed_session import LearnedExample
lazy from ..trainer.common.formatting import escape_unprintable, format_count, format_list
lazy from ..trainer.model.learning.settings import UNO_STATE_BYTES
lazy from ..trainer.model.learning.state import LearningState
lazy from ..trainer.model.learning.stores import make_store
lazy from ..trainer.model.model import Model


def describe_state_size(model: Model) -> str:
    """Return the size of a learnable model's state, and what to change if an Uno cannot save it."""
    store = LearningState(model).store
    text = f"The learning state takes {store.state_size:,} bytes of RAM."
    if store.state_size <= UNO_STATE_BYTES:
        return text
    capacity = _find_max_capacity(model, UNO_STATE_BYTES)
    return (
        f"{text} An Uno's EEPROM saves at most {UNO_STATE_BYTES}, so there it would not survive a "
        f"power cut. {f'--learn {capacity} would fit.' if capacity else store.size_hint}"
    )


def describe_persistence(device: DeviceState) -> str:
    """Return a sentence that says whether the state survives a reset, and if not, what would."""
    status, state_size = device.status, device.state.store.state_size
    if status.persistence == Persistence.SAVED:
        return f"The state ({state_size:,} bytes) is saved on the device, and survives a reset."
    text = f"The state ({state_size:,} bytes) is in RAM only, and is lost at the next reset: "
    if status.persistence == Persistence.WRITE_FAILED:
        return text + "the device cannot write to its storage, which may be full or worn out."
    if not status.storage_size:
        return text + "this board's firmware has no storage."
    max_size = compute_max_state_size(status.storage_size)
    capacity = _find_max_capacity(device.state.model, max_size)
    return (
        f"{text}two slots need {compute_storage_size(state_size):,} bytes, and the device's "
        f"storage has {status.storage_size:,}. A state of at most {max_size:,} bytes would persist"
        + (f": train with --learn {capacity} or less." if capacity else ".")
    )


def _find_max_capacity(model: Model, max_state_size: int) -> int:
    """Return the largest --learn with a state of at most `max_state_size` bytes, or 0."""
    learning = model.learning
    assert learning

    def compute_state_size(capacity: int) -> int:
        settings = replace(learning, capacity=capacity)
        return make_store(settings, model.schema, model.kernel).state_size

    capacity = bisect_right(range(1, learning.capacity), max_state_size, key=compute_state_size)
    # Each spare class needs a row.
    return capacity if capacity >= learning.spare_classes else 0


def format_learned_example(example: LearnedExample) -> str:
    """Return the line with which the firmware replies to a typed row that it has learned."""
    details = ["new class"] if example.is_new_class else []
    details.append(f"example {example.status.example_count}")
    details.append(("saved", "in RAM only", "saving failed")[example.status.persistence])
    return f"learned {escape_unprintable(example.label)} ({', '.join(details)})"


def build_state_report(device: DeviceState | None) -> Report:
    """Return what the device has learned. Empty for a model that cannot learn."""
    if not device:
        return [], {}
    state = device.state
    added_labels = state.labels[len(state.model.labels) :]
    line = f"The device has learned {format_count(state.example_count, 'example')}"
    if added_labels:
        line += f", and added {format_list(added_labels)} to the trained classes"
    return [f"{line}.", describe_persistence(device)], {
        "learned_examples": state.example_count,
        "labels": state.labels,
        "state_bytes": state.store.state_size,
        "persistent": device.status.persistence == Persistence.SAVED,
        "storage_bytes": device.status.storage_size,
    }


def build_teaching_report(result: Teaching, link: Link, time_source: str) -> Report:
    """Return what was taught, the link faults and the mismatches."""
    model, timing, lines = result.model, result.learn_timing, []
    if result.samples:
        noun = "recording" if model.window and model.window.whole else "window"
        taught = format_count(result.samples, "row")
        if model.window:
            taught = f"{format_count(result.example_count, noun)} ({taught})"
        lines.append(f"Taught {taught} to {link.name}")
    if timing.call_count:
        durations = f"{format_duration(timing.mean)}, at most {format_duration(timing.maximum)}"
        lines.append(f"Time per example, without saving: {durations} ({time_source})")
    if link.resend_count or link.reset_count:
        lines.append(
            f"Link faults: {link.resend_count:,} frames resent, {link.reset_count:,} device resets"
        )
    mismatches = [
        "\n".join(format_mismatch(model, mismatch))
        for mismatch in result.counts.mismatches[:MAX_SHOWN_MISMATCHES]
    ]
    mismatches += [result.state_mismatch] if result.state_mismatch else []
    lines += mismatches or ["The device's state equals the host's, byte for byte."]
    return lines, {
        "samples": result.samples,
        "mismatches": result.mismatch_count,
        "examples": result.example_count,
        "new_labels": result.new_labels,
        "mean_learn_seconds": timing.mean if timing.call_count else None,
        "max_learn_seconds": timing.maximum if timing.call_count else None,
        "resends": link.resend_count,
        "resets": link.reset_count,
        "first_mismatches": mismatches,
    }
