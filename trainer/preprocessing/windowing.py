"""Fitting a window: each channel's quantization, and the features with their names."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from ..common.errors import KilofitError, require
from ..common.formatting import format_list
from ..common.limits import MAX_CELLS, MAX_FEATURES, MAX_HOP, MAX_WINDOW
from ..data.dataset import Dataset
from ..data.recordings import extract_windows, require_window, split_recordings
from ..model.quantizer import MAX_QUANTIZED_VALUE
from ..model.schema import Feature
from ..model.window import Window, find_runs
from ..model.window_features import FAMILIES, FAMILY_BY_KIND
from ..model.window_features.base import DIFFERENCE_SCALE, ZERO_POINT
from .activity import fit_activity_trigger
from .quantization import FINE_SHIFT, ColumnStatistics, QuantizationRange, build_quantizer

# The quantizer's range extends past each end of the training range by this many times its width.
_HEADROOM = 2
# Large, since an impact is a few samples far from all others, and is not an outlier.
_OUTLIER_FACTOR = 10
# In samples: the most to which whole recordings of different lengths, or of one, are resampled.
_MAX_RESAMPLED_SIZE = 64
_MAX_UNIFORM_SIZE = 1024
# For all of several channels together, so that a motion sensor's rings take half of an Uno's RAM.
_MAX_RING_SAMPLES = 512
# In samples. To an anomaly detector, the bands of a shorter window or recording are mostly noise.
_MIN_SPECTRUM_WINDOW, _MIN_SPECTRUM_RECORDING = 64, 512


class ChannelScale(NamedTuple):
    """Quantized value ZERO_POINT + n stands for `origin + n * step`. Both are round numbers."""

    origin: Decimal
    step: Decimal


def to_windows(
    data: Dataset,
    size: int | Literal["whole"],
    hop: int | None = None,
    recording_ids: np.ndarray | None = None,
    report: Callable[[str], None] = lambda _: None,
    features: str = "auto",
) -> Dataset:
    """Return a dataset with one row of candidate features for each window of `data`'s samples.

    If `size` is "whole", each recording is one window. `hop` defaults to a quarter of `size`.
    `recording_ids` overrides the dataset's. `features` is "auto", or family names and commas.
    """
    recording_ids = split_recordings(data, recording_ids)
    recording_lengths = find_runs(recording_ids)[1]
    window, scales = _fit_window(data, size, hop, recording_lengths)
    require_window(window, recording_lengths)
    if window.whole:
        window.trigger = fit_activity_trigger(data.x, recording_ids)
    requested, families = _select_families(features, window), []
    if features == "auto" and data.task == "anomaly":
        requested = _choose_anomaly_families(window, requested, recording_lengths)
    quantized = window.quantize_windows(data.x, window.find_starts(recording_ids))
    max_features = min(MAX_FEATURES, MAX_CELLS // len(quantized))
    for name in requested:
        extended = window.replace_family(name, FAMILIES[name].list_candidates(quantized))
        if features == "auto" and families and len(extended.features) > max_features:
            report(
                f"Left out the {name} features: {len(extended.features):,} candidates exceed the "
                f"limit of {max_features:,} for {len(quantized):,} windows."
            )
        else:
            window = extended
            families.append(name)
    require(
        len(window.features) <= MAX_FEATURES,
        f"{len(window.channels):,} channels make {len(window.features):,} features, and the limit "
        f"is {MAX_FEATURES:,}. Leave some out with --ignore, or name fewer --features.",
    )
    windows = extract_windows(data, window, name_features(window, scales), recording_ids, report)
    counts = np.bincount(windows.y, minlength=len(data.schema.classes))
    absent = [data.schema.classes[label] for label in np.flatnonzero(counts == 0)]
    require(
        not absent,
        f"No recording of {format_list(absent)} is as long as a window of {size} samples. "
        "Use a shorter --window, or make longer recordings.",
    )
    return replace(windows, feature_families=tuple(families))


def parse_window_size(text: str) -> int | Literal["whole"]:
    """Return the `size` of `to_windows` for the text of --window."""
    if text == "whole":
        return "whole"
    try:
        return int(text)
    except ValueError:
        raise KilofitError(
            f"--window is {text!r}. Give 2 to {MAX_WINDOW} samples, or whole."
        ) from None


def name_features(window: Window, scales: Sequence[ChannelScale] | None = None) -> list[Feature]:
    """Return the kernel's features for `window`. Names get their unit formula from `scales`."""
    spec, features = window.spec, []
    for feature in window.features:
        family = FAMILY_BY_KIND[feature.kind]
        name = family.format_name(spec, feature, getattr(window, family.name, None))
        if scales:
            name = _append_formula(name, family.types[feature.kind].unit, scales[feature.channel])
        features.append(Feature(name, int16=True))
    return features


def _fit_window(
    data: Dataset, size: int | Literal["whole"], hop: int | None, recording_lengths: np.ndarray
) -> tuple[Window, list[ChannelScale]]:
    """Return a window without features, and each channel's scale."""
    whole = size == "whole"
    if size == "whole":
        require(hop is None, f"--hop is {hop}, but --window whole has no hop. Leave it out.")
        size, hop = _choose_resampled_size(recording_lengths, data.x.shape[1]), 1
    require(
        not isinstance(size, str) and 2 <= size <= MAX_WINDOW,
        f"--window is {size}. Give 2 to {MAX_WINDOW} samples, or whole.",
    )
    hop = max(size // 4, 1) if hop is None else hop
    require(1 <= hop <= MAX_HOP, f"--hop is {hop}. Give 1 to {MAX_HOP} samples.")
    channels = data.schema.features
    categorical = [channel.name for channel in channels if channel.categories]
    require(
        not categorical,
        f"--window needs numbers, not text as in {format_list(categorical)}. Use --ignore.",
    )
    columns = [ColumnStatistics.from_values(values, _OUTLIER_FACTOR) for values in data.x.T]
    scales = [_choose_scale(column) for column in columns]
    ranges = [
        QuantizationRange(
            index,
            float(origin - ZERO_POINT * step),
            float(step),
            MAX_QUANTIZED_VALUE,
            column.median,
            column.is_integer,
        )
        for index, (column, (origin, step)) in enumerate(zip(columns, scales, strict=True))
    ]
    quantizer = build_quantizer(data.schema, ranges, FINE_SHIFT)
    return Window(size, hop, channels, quantizer, [], whole, data.sample_rate), scales


def _choose_resampled_size(recording_lengths: np.ndarray, channel_count: int) -> int:
    """Return the even length to which ring features resample a whole recording."""
    longest = int(recording_lengths.max())
    # Recordings of one length are aligned, so their fine detail is worth more RAM.
    size = longest if recording_lengths.min() == longest else min(longest, _MAX_RESAMPLED_SIZE)
    # The device halves its resolution whenever the buffer is full, so this fills it exactly.
    max_size = _MAX_UNIFORM_SIZE if channel_count == 1 else _MAX_RING_SAMPLES // channel_count
    while size > max(max_size, _MAX_RESAMPLED_SIZE):
        size = (size + 1) // 2
    return size + size % 2


def _select_families(features: str, window: Window) -> tuple[str, ...]:
    """Return the families that --features names, in the registry's order."""
    supported = tuple(
        name for name, family in FAMILIES.items() if family.supports_window(window.spec)
    )
    if features == "auto":
        return supported
    names = [name.strip() for name in features.split(",")]
    for name in names:
        require(
            name in FAMILIES,
            f"--features has {name!r}; expected auto, or some of {','.join(FAMILIES)}.",
        )
        require(
            name in supported,
            f"--features has {name}, which does not support windows of {window.size} samples. "
            f"Use another --window, or some of {','.join(supported)}.",
        )
    return tuple(name for name in supported if name in names)


def _choose_anomaly_families(
    window: Window, supported: tuple[str, ...], recording_lengths: np.ndarray
) -> tuple[str, ...]:
    """Return the families of `--features auto`, from the `supported` ones."""
    names = {"statistics", "segments"} if window.whole else {"statistics"}
    length = np.median(recording_lengths) if window.whole else window.size
    if length >= (_MIN_SPECTRUM_RECORDING if window.whole else _MIN_SPECTRUM_WINDOW):
        names.add("spectrum")
    return tuple(name for name in supported if name in names)


def _choose_scale(column: ColumnStatistics) -> ChannelScale:
    width = column.high - column.low or abs(column.high) or 1
    midpoint, half_range = (column.low + column.high) / 2, (_HEADROOM + 0.6) * width
    # An origin of zero makes names easier to read, which is worth up to two bits.
    zero_origin = abs(midpoint) < 3 * half_range
    # No step is finer than an integer's or a float32's own resolution.
    resolution = max(1 if column.is_integer else 1e-36, abs(midpoint) / 2**22)
    min_step = max((half_range + (abs(midpoint) if zero_origin else 0)) / ZERO_POINT, resolution)
    powers = count(math.floor(math.log10(min_step)))
    steps = (Decimal(digit).scaleb(power) for power in powers for digit in (1, 2, 5))
    step = next(step for step in steps if step >= min_step)
    if zero_origin:
        return ChannelScale(Decimal(0), step)
    precision = Decimal(1).scaleb(max(math.floor(math.log10(width / 5)), step.adjusted()))
    return ChannelScale(round(Decimal(midpoint) / precision) * precision, step)


def _append_formula(name: str, unit: str, scale: ChannelScale) -> str:
    """Return the feature's formula in the channel's own units, such as "aX mean * 1000"."""
    origin, step = scale
    if unit == "difference":
        step /= DIFFERENCE_SCALE
    elif unit == "value" and origin:
        name += f" {'-' if origin > 0 else '+'} {float(abs(origin)):.12g}"
        name = name if step == 1 else f"({name})"
    if step == 1 or unit == "count":
        return name
    return f"{name} / {float(step):.12g}" if step > 1 else f"{name} * {float(1 / step):.12g}"
