"""The integer FFT and the band features agree with scipy, and invalid tables are rejected."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.fft import rfft
from scipy.signal import spectrogram

from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.window_features import fft
from kilofit.trainer.model.window_features.base import (
    FeatureSet,
    QuantizedWindows,
    WindowFeature,
    WindowSpec,
)
from kilofit.trainer.model.window_features.spectrum import SpectrumFamily, SpectrumTables

FAMILY = SpectrumFamily()
FRAME_SIZES = [8, 16, 32, 64, 128, 256, 512, 1024]


def make_spec(size, hop=1, whole=False, sample_rate=None):
    return WindowSpec(size, hop, whole, ["x"], sample_rate)


def make_band(first_bin, end_bin, segment=0, segment_count=1):
    return WindowFeature("band", 0, parameters=(first_bin, end_bin, segment, segment_count))


def make_recording(signal):
    samples = np.rint(16384 + signal).astype(np.int16)[None]
    spec = make_spec(64, whole=True)
    return QuantizedWindows(spec, samples, np.array([0]), np.array([len(signal)]))


def to_complex(spectra):
    half = len(spectra) // 2
    return spectra[: half + 1] + 1j * np.pad(spectra[:half:-1], ((1, 1), (0, 0)))


@pytest.mark.parametrize("frame_size", FRAME_SIZES)
@pytest.mark.parametrize("amplitude", [3, 200, 16383])
def test_windowed_fft_matches_scipy_at_any_amplitude(frame_size, amplitude):
    rng, time = np.random.default_rng(0), np.arange(frame_size)[:, None]
    sines = np.sin(time * rng.uniform(0.8, 3, 20) + 1)
    signals = np.hstack([rng.uniform(-1, 1, (frame_size, 20)), sines, np.sign(sines)])
    frames = np.rint(16384 + amplitude * signals).astype(np.int32)
    windowed, gain_shifts = fft.apply_hann_window(frames)
    spectra, scale_shifts = fft.compute_real_fft(windowed)
    actual = to_complex(spectra) * 2.0 ** (scale_shifts - gain_shifts + 1)
    hann = np.sin(np.pi * time / frame_size) ** 2
    expected = rfft((frames - np.floor(frames.mean(axis=0))) * hann, axis=0)
    ratios = np.linalg.norm(expected, axis=0) / np.linalg.norm(actual - expected, axis=0)
    # Each doubling of the frame costs one bit: 45 dB remain at 256 samples.
    assert 20 * np.log10(ratios.min()) > min(93 - 6 * np.log2(frame_size), 60)


@pytest.mark.parametrize("frame_size", FRAME_SIZES)
def test_fft_magnitudes_stay_within_16_bits(frame_size):
    rng, time = np.random.default_rng(0), np.arange(frame_size)[:, None]
    # A bin's magnitude reaches the L1 norm if every nonzero sample is at a peak of its sinusoid.
    peaks = np.cos(2 * np.pi * time * rng.integers(0, frame_size // 2 + 1, 2000) / frame_size)
    peaks = np.where(np.abs(peaks) > 0.999, np.sign(peaks), 0)
    norms = fft.get_max_norm(frame_size) << rng.integers(0, 4, 2000)
    frames = np.clip(peaks * (norms // np.abs(peaks).sum(axis=0)), -16384, 16383)
    magnitudes = np.abs(to_complex(fft.compute_real_fft(frames.astype(np.int32))[0]))
    assert fft.get_max_norm(frame_size) - frame_size < magnitudes.max() < 32767


@pytest.mark.parametrize("deviation", [3, 100, 3500])
def test_band_level_matches_scipy_in_decibels(deviation):
    windows = make_recording(np.random.default_rng(0).normal(0, deviation, 256 + 63 * 128))
    bands = [(2, 3), (3, 10), (10, 64), (64, 128)]
    selected = FeatureSet([make_band(*band) for band in bands], SpectrumTables(256, 128, 16))
    powers = spectrogram(windows.samples[0].astype(float), 1, "hann", 256, 128)[2]
    # The density of one side is 2 * |DFT|^2 / (3 / 8 * 256), and an energy is |DFT|^2 * 8 / 256.
    expected = [10 * np.log10(1.5 * powers[slice(*band)].sum(axis=0)).mean() for band in bands]
    np.testing.assert_allclose(
        FAMILY.compute_features(windows, selected)[0] / 10, expected, atol=0.4
    )


@pytest.mark.parametrize("length", [1, 63, 64, 65, 1000])
def test_constant_recording_is_silent(length):
    selected = FeatureSet([make_band(1, 32), make_band(1, 2, 3, 4)], SpectrumTables(64, 32, 8))
    assert FAMILY.compute_features(make_recording(np.full(length, 900)), selected).tolist() == [
        [0, 0]
    ]


@pytest.mark.parametrize("length", [600, 1000, 5000, 77_777, 1_000_000])
def test_segments_locate_tone_in_recording_of_any_length(length):
    time = np.arange(length)
    signal = 5000 * np.sin(time * np.pi / 2) * (time * 4 // length == 1)
    bands = [make_band(15, 18, segment, 4) for segment in range(4)]
    levels = FAMILY.compute_features(
        make_recording(signal), FeatureSet(bands, SpectrumTables(64, 32, 16))
    )
    assert levels[0, 1] > 2 * np.delete(levels, 1).max()


@pytest.mark.parametrize("size", [16, 17, 50, 64, 100, 128, 500, 512, 2048, 16000, 65535])
@pytest.mark.parametrize("hop", [1, 7, 64, 125, 512, 4000, 32767])
def test_candidates_are_valid_and_cover_sliding_window(size, hop):
    spec, empty = make_spec(size, hop), np.zeros(0, int)
    candidates = FAMILY.list_candidates(QuantizedWindows(spec, empty[None], empty, empty))
    FAMILY.validate(spec, candidates)
    names = [FAMILY.format_name(spec, f, candidates.tables) for f in candidates.features]
    assert len(set(names)) == len(names) <= 100
    if 64 * hop >= size:
        assert candidates.tables.find_frame_starts(spec)[0] <= size // 2


def test_band_name_uses_hertz_if_sample_rate_is_known():
    tables, band = SpectrumTables(256, 128, 16), make_band(8, 16, 1, 4)
    assert FAMILY.format_name(make_spec(512, sample_rate=8192), band, tables) == (
        "x 240-496 Hz part 2/4"
    )
    assert FAMILY.format_name(make_spec(512), make_band(8, 16), tables) == (
        "x 0.0293-0.06055 of sample rate"
    )


VALID_TABLES = SpectrumTables(64, 16, 3, 1, 2, 5)


@pytest.mark.parametrize(
    ("whole", "band", "tables", "message"),
    [
        (False, (1, 2), None, "window.spectrum is missing"),
        (False, (0, 2), VALID_TABLES, "first_bin 0"),
        (False, (3, 3), VALID_TABLES, "end_bin 3"),
        (False, (3, 33), VALID_TABLES, "end_bin 33"),
        (False, (1, 2, 2, 2), VALID_TABLES, "segment 2"),
        (False, (1, 2, 0, 3), VALID_TABLES, "segment_count 3"),
        (False, (1, 2), replace(VALID_TABLES, frame_size=48), "frame_size is 48"),
        (False, (1, 2), replace(VALID_TABLES, frame_step=17), "frames_per_hop is 2"),
        (False, (1, 2), replace(VALID_TABLES, slot_shift=2), "frames_per_hop is 2"),
        (False, (1, 2), replace(VALID_TABLES, delay=16), "delay is 16"),
        (False, (1, 2), replace(VALID_TABLES, slot_count=4), "span 181 samples"),
        (True, (1, 2), SpectrumTables(64, 32, 3), "slot_count is 3"),
        (True, (1, 2), SpectrumTables(64, 32, 4, delay=1), "delay 1"),
    ],
)
def test_validate_rejects_invalid_tables(whole, band, tables, message):
    with pytest.raises(KilofitError, match=message):
        FAMILY.validate(make_spec(160, 32, whole), FeatureSet([make_band(*band)], tables))
