"""The spectrum feature family: logarithmic band energies, averaged over frames.

The device transforms each frame soon after its last sample, and keeps only band energies. It
averages consecutive frames into a slot, and a feature averages the slots of one time segment.

Sliding windows share their frames and slots, so the frames repeat with the period of the hop. A
whole recording has a frame every `frame_step` samples. When it has filled every slot, pairs of
slots are merged and each later slot takes twice the frames, so any length fits.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
from numpy.lib.stride_tricks import sliding_window_view

from ...common.errors import require
from ...common.limits import MAX_HOP
from ..schema import Record
from .base import (
    FeatureSet,
    QuantizedWindows,
    WindowFamily,
    WindowFeature,
    WindowFeatureType,
    WindowSpec,
)
from .fft import LOG_FRACTION_BITS, MAX_FRAME_SIZE, MIN_FRAME_SIZE, compute_log_energies

MAX_SLOTS = 64
# A slot's frame count is a uint16. Past this, a recording's later slots stop growing.
MAX_SLOT_SHIFT = 15
MAX_SEGMENTS = 16
# The factor from a logarithmic energy to tenths of a decibel, with DECIBEL_SHIFT fraction bits.
DECIBEL_SHIFT = 18
DECIBEL_FACTOR = round(100 * math.log10(2) * 2 ** (DECIBEL_SHIFT - LOG_FRACTION_BITS))

# The limits of the candidates that training offers.
_MIN_WINDOW_SIZE = 16
_MAX_CANDIDATE_FRAME_SIZE = 256
_MAX_CANDIDATE_BANDS = 16
_CANDIDATE_SLOTS = 16
# In pushes per channel: enough for the device to make only one pass over a frame in each.
_CANDIDATE_DELAY = 24
_BATCH_CELLS = 1 << 16


class SpectrumTables(Record):
    """The frames and slots of all spectrum features. Stored as `window.spectrum`."""

    # In samples. A power of 2.
    frame_size: Annotated[int, Meta(ge=MIN_FRAME_SIZE, le=MAX_FRAME_SIZE)]
    # In samples, between the frames of one hop or of a whole recording.
    frame_step: Annotated[int, Meta(ge=1, le=MAX_HOP)]
    # The slots of a sliding window, or the most of a whole recording.
    slot_count: Annotated[int, Meta(ge=1, le=MAX_SLOTS)]
    # The rest is for sliding windows. A slot averages 2^slot_shift frames.
    slot_shift: Annotated[int, Meta(ge=0, le=MAX_SLOT_SHIFT)] = 0
    frames_per_hop: Annotated[int, Meta(ge=1, le=MAX_HOP)] = 1
    # The samples from the end of the last frame to the end of the window, during which the device
    # transforms that frame.
    delay: Annotated[int, Meta(ge=0, le=MAX_HOP)] = 0

    @property
    def frame_count(self) -> int:
        """The frames of a sliding window."""
        return self.slot_count << self.slot_shift

    def find_frame_starts(self, spec: WindowSpec) -> np.ndarray:
        """Return the ascending index of each frame's first sample in a sliding window."""
        hops, steps = np.divmod(np.arange(self.frame_count)[::-1], self.frames_per_hop)
        return spec.size - self.delay - self.frame_size - hops * spec.hop - steps * self.frame_step


class SpectrumFamily(WindowFamily):
    name = "spectrum"
    types: ClassVar[dict[str, WindowFeatureType]] = {
        "band": WindowFeatureType(
            "the mean level of a frequency band, in tenths of a decibel above the quantization "
            "noise, over the window or one of its equal parts",
            parameter_names=("first_bin", "end_bin", "segment", "segment_count"),
            uses_ring=False,
            get_saturation_range=lambda _: (-math.inf, math.inf),
        )
    }

    def supports_window(self, spec: WindowSpec) -> bool:
        return spec.size >= _MIN_WINDOW_SIZE

    def list_candidates(self, windows: QuantizedWindows) -> FeatureSet:
        spec = windows.spec
        if spec.whole:
            tables = _choose_recording_frames(int(np.median(windows.lengths)))
        else:
            tables = _choose_sliding_frames(spec)
        band_count = min(tables.frame_size // 4, _MAX_CANDIDATE_BANDS)
        linear_bands = list_linear_bands(tables.frame_size, band_count)
        log_bands = list_log_bands(tables.frame_size, band_count)
        parameters = [(*band, 0, 1) for band in sorted({*linear_bands, *log_bands})]
        # Overlapping windows catch an event at any time, so only long segments add information.
        is_aligned = spec.whole or spec.hop >= spec.size
        segment_count, min_frame_count = (4, 8) if is_aligned else (2, 12)
        if tables.frame_count >= min_frame_count:
            parameters += [
                (*band, segment, segment_count)
                for band in log_bands
                for segment in range(segment_count)
            ]
        channels = range(len(spec.channel_names))
        return FeatureSet(
            [WindowFeature("band", c, parameters=p) for c in channels for p in parameters], tables
        )

    def validate(self, spec: WindowSpec, selected: FeatureSet) -> None:
        tables = selected.tables
        require(tables is not None, "window.spectrum is missing; expected it for band features")
        _validate_tables(spec, tables)
        for feature in selected.features:
            first_bin, end_bin, segment, segment_count = feature.parameters
            require(
                1 <= first_bin < end_bin <= tables.frame_size // 2,
                f"a band has first_bin {first_bin} and end_bin {end_bin}; "
                f"expected 1 <= first_bin < end_bin <= {tables.frame_size // 2}",
            )
            require(
                0 <= segment < segment_count <= MAX_SEGMENTS and segment_count.bit_count() == 1,
                f"a band has segment {segment} and segment_count {segment_count}; expected "
                f"0 <= segment < segment_count, and a power of 2 up to {MAX_SEGMENTS}",
            )

    def compute_features(self, windows: QuantizedWindows, selected: FeatureSet) -> np.ndarray:
        features, tables = selected
        compute_slots = _compute_recording_slots if windows.spec.whole else _compute_sliding_slots
        values = np.empty((len(windows), len(features)), np.int16)
        for channel, bands in group_bands(features).items():
            slots, slot_counts = compute_slots(windows, channel, bands, tables)
            for index, feature in enumerate(features):
                if feature.channel == channel:
                    first_bin, end_bin, segment, segment_count = feature.parameters
                    band_slots = slots[bands.index((first_bin, end_bin))]
                    values[:, index] = _average_slots(
                        band_slots, slot_counts, segment, segment_count
                    )
        return values

    def estimate_cycles(self, spec: WindowSpec, selected: FeatureSet) -> int:
        features, tables = selected
        size, bands = tables.frame_size, group_bands(features)
        frame_cycles = len(bands) * size * (70 + 9 * size.bit_length()) + sum(
            150 + 20 * (end - first) for channel in bands.values() for first, end in channel
        )
        # A recording's length is unknown here. Training sizes frames for about this many.
        frame_count = tables.slot_count if spec.whole else tables.frames_per_hop
        return frame_count * frame_cycles + len(features) * (40 + 12 * tables.slot_count)

    def format_name(self, spec: WindowSpec, feature: WindowFeature, tables: Any) -> str:
        first_bin, end_bin, segment, segment_count = feature.parameters
        # A bin extends half of the bin spacing to each side of its frequency.
        low, high = (
            np.format_float_positional(
                (edge - 0.5) / tables.frame_size * (spec.sample_rate or 1),
                precision=4 if tables.frame_size > 128 else 3,
                fractional=False,
                trim="-",
            )
            for edge in (first_bin, end_bin)
        )
        unit = "Hz" if spec.sample_rate else "of sample rate"
        name = f"{spec.channel_names[feature.channel]} {low}-{high} {unit}"
        return name if segment_count == 1 else f"{name} part {segment + 1}/{segment_count}"

    def generate_test_signals(
        self, spec: WindowSpec, selected: FeatureSet, length: int
    ) -> list[np.ndarray]:
        frame_size, time = selected.tables.frame_size, np.arange(length)
        signals = [
            # Impulses have the largest gain and the most energy for their norm.
            32767 * (time % (frame_size - 1) == frame_size // 2),
            # A quarter of the sample rate puts the whole norm into one bin.
            np.array([16384, 32767, 16384, 0])[time % 4],
            16384 + (time % 7 == 0),
        ]
        return [np.tile(signal[:, None], len(spec.channel_names)) for signal in signals]


def list_linear_bands(frame_size: int, band_count: int) -> list[tuple[int, int]]:
    """Return (first_bin, end_bin) of equally wide bands. The first lacks bin 0, the mean."""
    edges = np.linspace(0, frame_size // 2, band_count + 1).astype(int).clip(1)
    return list(pairwise(np.unique(edges).tolist()))


def list_log_bands(frame_size: int, band_count: int) -> list[tuple[int, int]]:
    """Return (first_bin, end_bin) of bands that widen exponentially, as on the mel scale."""
    end_bin = frame_size // 2
    # Below this bin, the spacing is nearly linear.
    corner = end_bin / 8
    edges = np.rint(np.geomspace(1 + corner, end_bin + corner, band_count + 1) - corner)
    return list(pairwise(np.unique(edges.astype(int)).tolist()))


def group_bands(features: Sequence[WindowFeature]) -> dict[int, list[tuple[int, int]]]:
    """Return the distinct (first_bin, end_bin) by channel, both in ascending order."""
    bands: dict[int, list[tuple[int, int]]] = {}
    for channel, first_bin, end_bin in sorted({(f.channel, *f.parameters[:2]) for f in features}):
        bands.setdefault(channel, []).append((first_bin, end_bin))
    return bands


def _floor_power_of_2(value: int) -> int:
    return 1 << max(value, 1).bit_length() - 1


def _choose_recording_frames(typical_length: int) -> SpectrumTables:
    frame_size = _floor_power_of_2(typical_length // 4)
    frame_size = min(max(frame_size, _MIN_WINDOW_SIZE), _MAX_CANDIDATE_FRAME_SIZE)
    is_short = frame_size < _MAX_CANDIDATE_FRAME_SIZE
    slot_count = _CANDIDATE_SLOTS // 2 if is_short else _CANDIDATE_SLOTS
    return SpectrumTables(frame_size, frame_size // 2, slot_count)


def _choose_sliding_frames(spec: WindowSpec) -> SpectrumTables:
    # A short window needs all its frequency resolution. A long one averages several frames.
    frame_size = _floor_power_of_2(max(min(spec.size, 64), spec.size // 3))
    frame_size = min(frame_size, _MAX_CANDIDATE_FRAME_SIZE)
    span = min(spec.hop, spec.size)
    # Frames overlap by a quarter to five eighths, unless the hop is shorter than that allows.
    frames_per_hop = _floor_power_of_2(8 * span // (3 * frame_size))
    step = span // frames_per_hop
    slack = spec.size - frame_size
    delay = min(_CANDIDATE_DELAY * len(spec.channel_names), step - 1, slack // 8)
    hops, remainder = divmod(slack - delay, spec.hop)
    frame_count = hops * frames_per_hop + min(remainder // step + 1, frames_per_hop)
    slot_shift = min((frame_count - 1) // _CANDIDATE_SLOTS, frames_per_hop - 1).bit_length()
    slot_count = min(frame_count >> slot_shift, MAX_SLOTS)
    return SpectrumTables(frame_size, step, slot_count, slot_shift, frames_per_hop, delay)


def _validate_tables(spec: WindowSpec, tables: SpectrumTables) -> None:
    require(
        tables.frame_size.bit_count() == 1,
        f"window.spectrum.frame_size is {tables.frame_size}; expected a power of 2",
    )
    if spec.whole:
        require(
            tables.slot_count % 2 == 0,
            f"window.spectrum.slot_count is {tables.slot_count}; with window.whole, expected an "
            "even number",
        )
        require(
            (tables.slot_shift, tables.frames_per_hop, tables.delay) == (0, 1, 0),
            f"window.spectrum has slot_shift {tables.slot_shift}, frames_per_hop "
            f"{tables.frames_per_hop} and delay {tables.delay}; with window.whole, expected none",
        )
        return
    require(
        tables.frames_per_hop * tables.frame_step <= spec.hop
        and tables.frames_per_hop % (1 << tables.slot_shift) == 0,
        f"window.spectrum.frames_per_hop is {tables.frames_per_hop}; expected a multiple of "
        f"{1 << tables.slot_shift} (2^slot_shift), and at most {spec.hop // tables.frame_step} "
        "(hop / frame_step)",
    )
    require(
        tables.delay < tables.frame_step,
        f"window.spectrum.delay is {tables.delay}; expected less than frame_step, "
        f"{tables.frame_step}",
    )
    span = spec.size - tables.find_frame_starts(spec)[0]
    require(
        span <= spec.size,
        f"the frames of window.spectrum span {span} samples; expected at most window.size, "
        f"{spec.size}",
    )


def _compute_frame_energies(
    signal: np.ndarray, starts: np.ndarray, bands: list[tuple[int, int]], frame_size: int
) -> np.ndarray:
    """Return the logarithmic energies of the frames at `starts`, with shape (bands, frames)."""
    frames, batch_size = sliding_window_view(signal, frame_size), _BATCH_CELLS // frame_size
    energies = np.empty((len(bands), len(starts)), np.int16)
    for first in range(0, len(starts), batch_size):
        batch = np.s_[first : first + batch_size]
        values = np.ascontiguousarray(frames[starts[batch]].T, np.int32)
        energies[:, batch] = compute_log_energies(values, bands)
    return energies


def _average_frames(energies: np.ndarray, shift: int) -> np.ndarray:
    """Return the mean of each 2^shift consecutive values on the last axis, rounded down."""
    groups = energies.reshape(*energies.shape[:-1], energies.shape[-1] >> shift, 1 << shift)
    return groups.sum(axis=-1, dtype=np.int32) >> shift


def _compute_sliding_slots(
    windows: QuantizedWindows, channel: int, bands: list[tuple[int, int]], tables: SpectrumTables
) -> tuple[np.ndarray, np.ndarray]:
    """Return slots of shape (bands, windows, slots), and the slot count of shape (1,)."""
    starts = windows.starts[:, None] + tables.find_frame_starts(windows.spec)
    distinct_starts, indices = np.unique(starts, return_inverse=True)
    signal = windows.samples[channel]
    energies = _compute_frame_energies(signal, distinct_starts, bands, tables.frame_size)
    slots = np.empty((len(bands), len(windows), tables.slot_count), np.int16)
    for band, band_energies in enumerate(energies):
        slots[band] = _average_frames(band_energies[indices], tables.slot_shift)
    return slots, np.array([tables.slot_count])


def _compute_recording_slots(
    windows: QuantizedWindows, channel: int, bands: list[tuple[int, int]], tables: SpectrumTables
) -> tuple[np.ndarray, np.ndarray]:
    """Return slots of shape (bands, recordings, slots), and how many each recording has filled."""
    frame_size, step = tables.frame_size, tables.frame_step
    # A recording that is shorter than a frame repeats its last sample.
    recordings = [
        windows.samples[channel, start : start + length]
        for start, length in zip(windows.starts.tolist(), windows.lengths.tolist(), strict=True)
    ]
    recordings = [
        np.pad(samples, (0, frame_size - len(samples)), "edge")
        if len(samples) < frame_size
        else samples
        for samples in recordings
    ]
    bounds = np.cumsum([0, *map(len, recordings)])
    starts = [np.arange(first, end - frame_size + 1, step) for first, end in pairwise(bounds)]
    energies = _compute_frame_energies(
        np.concatenate(recordings), np.concatenate(starts), bands, frame_size
    )
    slots = np.zeros((len(bands), len(windows), tables.slot_count), np.int16)
    slot_counts = np.empty(len(windows), np.int32)
    for row, (first, end) in enumerate(pairwise(np.cumsum([0, *map(len, starts)]))):
        filled = _fill_slots(energies[:, first:end], tables.slot_count)
        slot_counts[row] = filled.shape[1]
        slots[:, row, : filled.shape[1]] = filled
    return slots, slot_counts


def _fill_slots(energies: np.ndarray, capacity: int) -> np.ndarray:
    """Return the slots, of shape (bands, 1 to capacity), for one recording's frame energies."""
    slots, shift = energies[:, :0], 0
    while energies.shape[1] >> shift:
        frame_count = min(capacity - slots.shape[1], energies.shape[1] >> shift) << shift
        slots = np.hstack([slots, _average_frames(energies[:, :frame_count], shift)])
        energies = energies[:, frame_count:]
        if slots.shape[1] == capacity:
            slots, shift = _average_frames(slots, 1), min(shift + 1, MAX_SLOT_SHIFT)
    if energies.size:
        slots = np.hstack([slots, energies.sum(axis=1, keepdims=True) // energies.shape[1]])
    return slots


def _average_slots(
    slots: np.ndarray, slot_counts: np.ndarray, segment: int, segment_count: int
) -> np.ndarray:
    """Return one segment's mean in tenths of a decibel, for slots of shape (windows, slots).

    With each slot repeated `segment_count` times, a segment is `slot_count` consecutive entries.
    """
    bounds = np.arange(slots.shape[1] + 1) * segment_count
    counts = slot_counts[:, None]
    weights = np.diff(np.clip(bounds, segment * counts, (segment + 1) * counts))
    return (slots * weights).sum(axis=1) * (DECIBEL_FACTOR // slot_counts) >> DECIBEL_SHIFT
