"""The convolution family's reference arithmetic, validation and names."""

import numpy as np
import pytest

from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.window_features import FAMILIES
from kilofit.trainer.model.window_features.base import (
    FeatureSet,
    QuantizedWindows,
    WindowFeature,
    WindowSpec,
)
from kilofit.trainer.model.window_features.convolution import (
    MAX_SIGNAL,
    ConvolutionKernel,
    ConvolutionSource,
)
from kilofit.trainer.preprocessing.convolution import draw_convolution_features

FAMILY = FAMILIES["convolution"]


def make_windows(samples, size):
    starts = np.arange(0, samples.shape[1] - size + 1, 7)
    spec = WindowSpec(size, 7, False, ["x", "y"], None)
    return QuantizedWindows(spec, samples.astype(np.int16), starts, np.full(len(starts), size))


@pytest.mark.parametrize("size", [41, 508, 511, 533, 1100])
@pytest.mark.parametrize("sign", [0, 1, -1])
@pytest.mark.parametrize("padded", [False, True])
def test_counts_match_numpy_correlation(size, sign, padded):
    samples = np.random.default_rng(size).integers(16000, 17000, (2, size + 20))
    windows, weights = make_windows(samples, size), np.zeros(25, int)
    weights[::3] = [2, -1, -1, -1, 2, 2, -1, -1, -1]
    # A difference is offset, so that it is not negative.
    combined = samples[0] + sign * samples[1] + (32767 if sign < 0 else 0)
    fill = int(combined[0])
    kernel = ConvolutionKernel(ConvolutionSource(0, 1, sign, 0, fill), 3, (0, 4, 5), padded)
    for bias in (-32768, -300, 0, 800):
        features = [kernel.to_feature(bias, part) for part in range(3)]
        actual = FAMILY.compute_features(windows, FeatureSet(features))
        for start, counts in zip(windows.starts, actual.tolist(), strict=True):
            signal = np.pad(
                combined[start : start + size], 12 if padded else 0, constant_values=fill
            )
            is_above = np.correlate(signal, weights) > bias
            halves = np.split(is_above, [len(is_above) // 2])
            assert counts == [part.sum() for part in (is_above, *halves)]


def test_full_scale_signal_is_clamped_without_overflow():
    samples = np.zeros((2, 12), int)
    samples[0, :5] = 16384, 0, 32767, 32767, 32767
    kernel = ConvolutionKernel(ConvolutionSource(0, 0, 0, 0, 0), 1, (1, 2, 3), False)
    features = [kernel.to_feature(12 * MAX_SIGNAL + offset, 0) for offset in (-1, 0)]
    assert FAMILY.compute_features(make_windows(samples, 12), FeatureSet(features)).tolist() == [
        [1, 0]
    ]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ((0, 65536, 0, 1, 0, 1, 2, 0, 0), "a fill"),
        ((0, 0, 2, 1, 0, 1, 2, 0, 0), "for padded"),
        ((6, 0, 0, 1, 0, 1, 2, 0, 0), "shift"),
        ((0, 0, 0, 0, 0, 1, 2, 0, 0), "dilation"),
        ((0, 0, 0, 4, 0, 1, 2, 0, 0), "dilation"),
        ((0, 0, 0, 1, 1, 1, 2, 0, 0), "taps"),
        ((0, 0, 0, 1, 0, 1, 9, 0, 0), "taps"),
        ((0, 0, 0, 1, 0, 1, 2, 32768, 0), "bias"),
        ((0, 0, 0, 1, 0, 1, 2, 0, 3), "part"),
    ],
)
def test_validate_rejects_parameters_out_of_range(parameters, message):
    selected = FeatureSet([WindowFeature("convolution", 0, parameters=parameters)])
    with pytest.raises(KilofitError, match=message):
        FAMILY.validate(WindowSpec(33, 1, False, ["x"], None), selected)


def test_name_shows_channels_weights_dilation_bias_and_part():
    kernel = ConvolutionKernel(ConvolutionSource(0, 1, -1, 2, 0), 3, (0, 4, 5), True)
    feature = kernel.to_feature(-10, 2)
    name = FAMILY.format_name(WindowSpec(64, 1, False, ["x", "y"], None), feature, None)
    assert name == "x minus y convolution [+---++---] d3 padded above -40, second half"


@pytest.mark.parametrize("size", [12, 19, 20, 2048])
def test_drawn_features_are_valid_and_have_distinct_names(size):
    windows = make_windows(np.random.default_rng(0).integers(0, 32768, (2, size + 30)), size)
    features = draw_convolution_features(windows, seed=0)
    FAMILY.validate(windows.spec, FeatureSet(features))
    assert len({FAMILY.format_name(windows.spec, f, None) for f in features}) == len(features)
