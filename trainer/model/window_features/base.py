"""The interface of a window feature family on the host.

A family is a `WindowFamily` in this package's registry. A model stores one `WindowFeature` for each
input of its kernel and, optionally, one record of tables per family, in the field of `Window` that
has the family's name. codegen/packing/window_features/base.py has the device side.

A feature is an int16 that depends only on the quantized samples of its own window, which are 0 to
32767. It reads them in one of two ways:

- From a ring buffer of `size` samples per channel. If the window is a whole recording, the ring
  holds the recording resampled to `size` samples, so the family needs no code for that mode.
- As a stream, with its own state, while the samples arrive. It then sees every sample of a whole
  recording, however many there are. A model without ring features has no ring buffer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from ..schema import Count, Signed
from .resampling import resample_recording

# The quantized value that means, minima and maxima are measured from.
ZERO_POINT = 16384
# Differences between consecutive samples are small, so their means keep one decimal digit.
DIFFERENCE_SCALE = 10
# In samples. A ring's sum times DIFFERENCE_SCALE stays below 2^30.
MAX_RING_SIZE = 2048
_BATCH_CELLS = 1 << 20


class WindowFeature(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Stored like a `Record`, and hashable."""

    # A key of some family's `types`.
    kind: str
    channel: Count
    # The second channel, for kinds that read one.
    partner: Count = 0
    # As many as the kind's `parameter_names`.
    parameters: tuple[Signed, ...] = ()


class WindowSpec(NamedTuple):
    """What a family knows about a window, apart from its own features and tables."""

    # In samples. If `whole`, the length to which ring features resample a recording.
    size: int
    # In samples. Sliding windows overlap if it is less than `size`, and leave gaps if it is more.
    hop: int
    whole: bool
    channel_names: list[str]
    # In Hz, if known.
    sample_rate: float | None


class WindowBatch:
    """The ring contents of some windows, with the intermediate arrays that features share."""

    def __init__(self, samples: np.ndarray) -> None:
        # int16, with shape (channels, windows, size), in time order.
        self.samples = samples
        self.size = samples.shape[-1]

    @cached_property
    def means(self) -> np.ndarray:
        return sum_over_time(self.samples) // self.size

    @cached_property
    def deviations(self) -> np.ndarray:
        return self.samples - self.means[..., None].astype(np.int16)

    @cached_property
    def is_above_mean(self) -> np.ndarray:
        return self.deviations > 0

    @cached_property
    def differences(self) -> np.ndarray:
        return np.diff(self.samples)


@dataclass(frozen=True)
class QuantizedWindows:
    """Window i is `samples[:, starts[i] : starts[i] + lengths[i]]`."""

    spec: WindowSpec
    # int16, with shape (channels, samples).
    samples: np.ndarray
    starts: np.ndarray
    # All equal to spec.size, unless the windows are whole recordings.
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def select_rows(self, rows: np.ndarray | slice) -> QuantizedWindows:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    @cached_property
    def _resampled(self) -> np.ndarray:
        recordings = (
            self.samples[:, start : start + length]
            for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        )
        return np.stack([resample_recording(r, self.spec.size) for r in recordings], axis=1)

    def get_rings(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return what ring features read: int16, with shape (channels, rows, size)."""
        if self.spec.whole:
            return self._resampled[:, rows]
        return sliding_window_view(self.samples, self.spec.size, axis=1)[:, self.starts[rows]]

    def iterate_batches(self) -> Iterator[WindowBatch]:
        """Yield the ring contents of all windows, in batches that fit the CPU cache."""
        step = max(_BATCH_CELLS // (self.spec.size * len(self.samples)), 16)
        for first in range(0, len(self), step):
            yield WindowBatch(self.get_rings(slice(first, first + step)))


class SensorLimits(NamedTuple):
    """A channel's extreme quantized values, less ZERO_POINT."""

    # Where the sensor saturates.
    low: int
    high: int
    # Where the quantizer saturates.
    quantizer_high: int


@dataclass(frozen=True)
class WindowFeatureType:
    # For `explain`.
    description: str
    # What the value measures, which decides the formula in the feature's name: a sample value
    # less ZERO_POINT, a distance between values, such a distance times DIFFERENCE_SCALE, or
    # anything that is not in the channel's units, which gets no formula.
    unit: Literal["value", "deviation", "difference", "count"] = "count"
    parameter_names: tuple[str, ...] = ()
    # Whether it reads the ring buffer, and so limits the window to MAX_RING_SIZE samples.
    uses_ring: bool = True
    # Whether it reads the ring's mean: its channel's or, with `uses_partner`, its partner's.
    uses_mean: bool = False
    # Whether it reads a second channel.
    uses_partner: bool = False
    # The (low, high) at which it shows a saturated sensor; infinite if it never does. If None,
    # the novelty detector has a range for it only if every other feature has None too.
    get_saturation_range: Callable[[SensorLimits], tuple[float, float]] | None = None


class FeatureSet(NamedTuple):
    """Features of one family, and the tables that they read, or None."""

    features: Sequence[WindowFeature]
    tables: Any = None


class WindowFamily:
    """A stateless group of feature kinds. Each method gets only this family's features."""

    # The name in --features, of its templates, and of the field of `Window` with its tables.
    name: ClassVar[str]
    # By stored `kind`, which is unique among all families.
    types: ClassVar[dict[str, WindowFeatureType]]

    def supports_window(self, spec: WindowSpec) -> bool:
        """Return whether training may use the family for such a window."""
        return spec.size <= MAX_RING_SIZE

    def list_candidates(self, windows: QuantizedWindows) -> FeatureSet:
        """Return the features that `to_windows` computes, for selection to take a subset of.

        `windows` includes those that folds will hold out. A family whose tables are fitted to data
        returns no features here, and selection adds them with `Window.replace_family`.
        """
        return FeatureSet([])

    def validate(self, spec: WindowSpec, selected: FeatureSet) -> None:
        """Raise KilofitError unless parameters and tables are valid, every accumulator stays below
        2^30, and every result is an int16. Channels and parameter counts are already checked."""

    def compute_features(self, windows: QuantizedWindows, selected: FeatureSet) -> np.ndarray:
        """Return the device's values, with shape (windows, features). There is at least one."""
        raise NotImplementedError

    def prune_tables(self, selected: FeatureSet) -> FeatureSet:
        """Return equivalent features, in the same order, without the tables that none reads."""
        return selected

    def estimate_cycles(self, spec: WindowSpec, selected: FeatureSet) -> int:
        """Return the approximate Cortex-M0+ cycles per window, for comparing selections."""
        return 10 * spec.size * len(selected.features)

    def format_name(self, spec: WindowSpec, feature: WindowFeature, tables: Any) -> str:
        """Return a name that no other feature has, in the user's terms, without a unit formula."""
        words = [spec.channel_names[feature.channel], feature.kind, *map(str, feature.parameters)]
        if self.types[feature.kind].uses_partner:
            words.append(spec.channel_names[feature.partner])
        return " ".join(words)

    def generate_test_signals(
        self, spec: WindowSpec, selected: FeatureSet, length: int
    ) -> list[np.ndarray]:
        """Return quantized signals of shape (length, channels) that reach the family's limits.

        Every test stream already has constants, square waves, sines, noise and missing values.
        """
        return []


def sum_over_time(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=-1, dtype=np.int32)
