"""Dilated convolutions, pooled as the count of outputs above a bias.

The kernels are those of MiniRocket (Dempster, Schmidt and Webb, 2021): nine taps, of which three
have weight 2 and six have weight -1.
A padded kernel has an output centered on every sample, and reads a constant outside the window.
Any other has only the outputs whose taps all lie in the window.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...common.errors import require
from ..quantizer import MAX_QUANTIZED_VALUE
from .base import (
    MAX_RING_SIZE,
    ZERO_POINT,
    FeatureSet,
    QuantizedWindows,
    WindowFamily,
    WindowFeature,
    WindowFeatureType,
    WindowSpec,
)

TAP_COUNT = 9
# The absolute weights sum to 12, so with signals up to this magnitude every output is an int16.
MAX_SIGNAL = 32767 // 12
# With this shift, no sum or difference of two channels is clamped.
MAX_SIGNAL_SHIFT = 5
# A device compares each output with this many biases in one pass.
BIASES_PER_PASS = 3
# The outputs that a feature counts, by its `part`.
PART_NAMES = ("all", "first half", "second half")
# The weight of the partner channel, by kind.
PARTNER_SIGNS = {"convolution": 0, "convolution_sum": 1, "convolution_difference": -1}
_MIN_WINDOW_SIZE = 12
_PARAMETER_NAMES = ("shift", "fill", "padded", "dilation", "tap0", "tap1", "tap2", "bias", "part")
_BATCH_CELLS = 1 << 17


class ConvolutionSource(NamedTuple):
    """A kernel's input: `(channel + sign * partner) >> shift`, clamped around its first sample."""

    channel: int
    partner: int
    sign: int
    shift: int
    # The shifted value that padded kernels read outside the window. It is clamped too.
    fill: int


class ConvolutionKernel(NamedTuple):
    source: ConvolutionSource
    dilation: int
    # The ascending indices of the three taps with weight 2.
    taps: tuple[int, ...]
    padded: bool

    def to_feature(self, bias: int, part: int) -> WindowFeature:
        channel, partner, sign, shift, fill = self.source
        kind = next(kind for kind, value in PARTNER_SIGNS.items() if value == sign)
        parameters = shift, fill, int(self.padded), self.dilation, *self.taps, bias, part
        return WindowFeature(kind, channel, partner, parameters)

    @property
    def padding(self) -> int:
        """The samples that it reads beyond each end of the window."""
        return TAP_COUNT // 2 * self.dilation if self.padded else 0

    def convolve_signal(self, extended: np.ndarray) -> np.ndarray:
        """Return int16 (outputs, windows) for a result of `compute_signal`."""
        margin = len(extended) // 4 - self.padding
        signal = extended[margin : len(extended) - margin]
        count = len(signal) - (TAP_COUNT - 1) * self.dilation
        inputs = [signal[tap * self.dilation :][:count] for tap in range(TAP_COUNT)]
        first, second, third = (inputs[tap] for tap in self.taps)
        outputs = first + second
        outputs += third
        outputs += outputs
        for tap in range(TAP_COUNT):
            if tap not in self.taps:
                outputs -= inputs[tap]
        return outputs


def get_max_dilation(size: int) -> int:
    """Return the largest dilation that leaves an unpadded kernel two outputs."""
    return (size - 2) // (TAP_COUNT - 1)


def get_kernel(feature: WindowFeature) -> ConvolutionKernel:
    shift, fill, padded, dilation, *taps, _, _ = feature.parameters
    sign = PARTNER_SIGNS[feature.kind]
    source = ConvolutionSource(feature.channel, feature.partner if sign else 0, sign, shift, fill)
    return ConvolutionKernel(source, dilation, tuple(taps), bool(padded))


def group_by_kernel(features: Iterable[WindowFeature]) -> dict[ConvolutionKernel, list[int]]:
    """Return the indices of each kernel's features. Kernels with one source are adjacent."""
    groups = defaultdict(list)
    for index, feature in enumerate(features):
        groups[get_kernel(feature)].append(index)
    return dict(sorted(groups.items()))


def combine_channels(rings: np.ndarray, source: ConvolutionSource) -> np.ndarray:
    """Return the shifted source as int32 (size, windows), for `rings` (channels, windows, size)."""
    signal = np.ascontiguousarray(rings[source.channel].T, np.int32)
    if source.sign:
        partner = rings[source.partner].T
        signal += partner if source.sign > 0 else MAX_QUANTIZED_VALUE - partner
    return signal >> source.shift


def compute_signal(rings: np.ndarray, source: ConvolutionSource) -> np.ndarray:
    """Return the source less its first sample, clamped, as int16 (samples, windows).

    At each end are `size // 2` samples of the fill value: a quarter of the result, rounded down.
    """
    signal = combine_channels(rings, source)
    size, margin = len(signal), len(signal) // 2
    extended = np.empty((size + 2 * margin, signal.shape[1]), np.int16)
    extended[:] = (source.fill - signal[0]).clip(-MAX_SIGNAL, MAX_SIGNAL)
    extended[margin : margin + size] = (signal - signal[0]).clip(-MAX_SIGNAL, MAX_SIGNAL)
    return extended


class ConvolutionFamily(WindowFamily):
    name = "convolution"
    types: ClassVar[dict[str, WindowFeatureType]] = {
        kind: WindowFeatureType(
            f"the count of a filter's outputs above a bias, for {signal}; + is a tap of weight 2, "
            "- one of -1, and d the samples between taps",
            parameter_names=_PARAMETER_NAMES,
            uses_partner=bool(PARTNER_SIGNS[kind]),
        )
        for kind, signal in zip(
            PARTNER_SIGNS, ("one channel", "a sum of two", "a difference of two"), strict=True
        )
    }

    def supports_window(self, spec: WindowSpec) -> bool:
        return _MIN_WINDOW_SIZE <= spec.size <= MAX_RING_SIZE

    def validate(self, spec: WindowSpec, selected: FeatureSet) -> None:
        for feature in selected.features:
            shift, fill, padded, dilation, tap0, tap1, tap2, bias, part = feature.parameters
            for is_valid, expected in (
                (0 <= shift <= MAX_SIGNAL_SHIFT, f"a shift from 0 to {MAX_SIGNAL_SHIFT}"),
                (
                    1 <= dilation <= get_max_dilation(spec.size),
                    f"a dilation from 1 to (window.size - 2) / 8, where the size is {spec.size}",
                ),
                (0 <= fill <= 65535, "a fill from 0 to 65535"),
                (padded in (0, 1), "0 or 1 for padded"),
                (0 <= tap0 < tap1 < tap2 < TAP_COUNT, "three ascending taps from 0 to 8"),
                (-32768 <= bias <= 32767, "a bias from -32768 to 32767"),
                (0 <= part < len(PART_NAMES), "a part from 0 to 2"),
            ):
                require(
                    is_valid,
                    f"a convolution has the parameters {list(feature.parameters)}; "
                    f"expected {expected}",
                )

    def compute_features(self, windows: QuantizedWindows, selected: FeatureSet) -> np.ndarray:
        counts = np.empty((len(selected.features), len(windows)), np.int16)
        kernels = group_by_kernel(selected.features)
        step = max(_BATCH_CELLS // windows.spec.size, 256)
        for first in range(0, len(windows), step):
            rows = slice(first, first + step)
            rings, source, signal = windows.get_rings(rows), None, np.empty(0)
            for kernel, indices in kernels.items():
                if kernel.source != source:
                    source, signal = kernel.source, compute_signal(rings, kernel.source)
                outputs, counts_by_bias = kernel.convolve_signal(signal), {}
                for index in indices:
                    bias, part = selected.features[index].parameters[-2:]
                    if bias not in counts_by_bias:
                        counts_by_bias[bias] = _count_parts(outputs > bias)
                    counts[index, rows] = counts_by_bias[bias][part]
        return counts.T

    def estimate_cycles(self, spec: WindowSpec, selected: FeatureSet) -> int:
        kernels = group_by_kernel(selected.features)
        source_count = len({kernel.source for kernel in kernels})
        return (25 * source_count + 45 * len(kernels)) * spec.size + 400 * len(kernels)

    def format_name(self, spec: WindowSpec, feature: WindowFeature, tables: Any) -> str:
        (channel, partner, sign, shift, _), dilation, taps, padded = get_kernel(feature)
        bias, part = feature.parameters[-2:]
        signal = spec.channel_names[channel]
        if sign:
            signal += f" {'plus' if sign > 0 else 'minus'} {spec.channel_names[partner]}"
        weights = "".join("+" if tap in taps else "-" for tap in range(TAP_COUNT))
        suffix = f", {PART_NAMES[part]}" if part else ""
        spacing = f"d{dilation} padded" if padded else f"d{dilation}"
        return f"{signal} convolution [{weights}] {spacing} above {bias << shift}{suffix}"

    def generate_test_signals(
        self, spec: WindowSpec, selected: FeatureSet, length: int
    ) -> list[np.ndarray]:
        # Full-scale copies of a kernel's own pattern give its highest and its lowest output.
        kernel = get_kernel(selected.features[0])
        is_high = np.isin(np.arange(length) // kernel.dilation % TAP_COUNT, kernel.taps)
        signal = np.tile(MAX_QUANTIZED_VALUE * is_high[:, None], len(spec.channel_names))
        signal[0] = ZERO_POINT
        return [signal, MAX_QUANTIZED_VALUE - signal]


def _count_parts(is_above: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each part's count per window, for `is_above` of shape (outputs, windows)."""
    middle = len(is_above) // 2
    first, second = (
        half.view(np.uint8).sum(axis=0, dtype=np.uint8 if middle < 255 else np.int16)
        for half in (is_above[:middle], is_above[middle:])
    )
    return first.astype(np.int16) + second, first, second
