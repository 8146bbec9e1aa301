"""Windowed models and novelty detectors on emulated devices, with and without link faults."""

import os
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from kilofit.harness import link as link_module
from kilofit.harness.devices import emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.link import Link
from kilofit.harness.measure import measure_model
from kilofit.harness.verify import make_comparator, start_comparator, verify_model
from kilofit.trainer.common.errors import KilofitError
from support.devices import require_board
from support.faults import FakeClock, FaultyPort, make_corruption_filter, make_periodic_filter
from support.gestures import load_gesture_samples, train_gesture_model
from support.link_models import train_link_model
from support.random_models import generate_random_stream, make_random_staged_model


@cache
def build_gesture_firmware(size=24, hop=5):
    return build_firmware(train_link_model(size, hop), require_board("microbit"))


@pytest.fixture
def fake_clock(monkeypatch):
    monkeypatch.setattr(link_module, "time", FakeClock)


def assert_verifies(link, model, sample_count=600):
    samples = load_gesture_samples()
    result = verify_model(
        link,
        model,
        "float",
        samples.x[:sample_count],
        samples.recording_ids[:sample_count],
        boundary_timeout=0,
    )
    assert result.data.sent_count == sample_count
    windows = model.extract_features(samples.x[:sample_count], samples.recording_ids[:sample_count])
    assert result.data.prediction_count == len(windows) > 0
    assert result.mismatches == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILOFIT_SEEDS", 14))))
@pytest.mark.parametrize("board_name", ["microbit", "uno"])
def test_random_staged_models_match_host_on_device(board_name, seed):
    model = make_random_staged_model(1000 + seed, small=True)
    optimize, input = ("size", "speed")[seed // 5 % 2], "int16" if seed % 3 == 0 else "float"
    with emulated(build_firmware(model, require_board(board_name), optimize, input)) as link:
        samples = generate_random_stream(model, seed, 200, input)
        comparisons = list(start_comparator(link, model).compare_samples(samples))
    assert [comparison for comparison in comparisons if not comparison.matches] == []


@pytest.mark.usefixtures("fake_clock")
def test_resent_sample_is_pushed_once():
    link = Link(
        FaultyPort(
            build_gesture_firmware(), make_corruption_filter(0.1, 1), make_corruption_filter(0.1, 2)
        )
    )
    assert_verifies(link, build_gesture_firmware().model)
    assert link.resend_count > 50


@pytest.mark.usefixtures("fake_clock")
@pytest.mark.parametrize(("size", "hop", "period"), [(24, 5, 23), (8, 20, 13)])
def test_stream_replays_window_after_reset(size, hop, period):
    port = FaultyPort(
        build_gesture_firmware(size, hop),
        request_filter=make_periodic_filter(period, lambda: port.reset_device()),
    )
    link = Link(port)
    assert_verifies(link, build_gesture_firmware(size, hop).model)
    assert link.reset_count >= 8


@pytest.mark.usefixtures("fake_clock")
def test_reset_within_every_window_raises_error():
    def reset_on_batch(data):
        if data.startswith(b"@b"):
            port.reset_device()
        return data

    port = FaultyPort(build_gesture_firmware(), request_filter=reset_on_batch)
    with pytest.raises(KilofitError, match="keeps resetting before it has a complete window"):
        assert_verifies(Link(port), build_gesture_firmware().model)


@pytest.mark.parametrize("board_name", ["microbit", "micropython"])
def test_typed_samples_get_replies_and_preserve_window_alignment(board_name):
    model, samples = build_gesture_firmware().model, load_gesture_samples().x
    with emulated(build_firmware(model, require_board(board_name))) as link:
        replies = [link.send_typed_row(",".join(map(str, sample))) for sample in samples[:24]]
        assert replies[:23] == ["..."] * 23
        assert replies[23].startswith(f"{model.predict(samples[:24])[0]} (confidence")
        compare_sample = make_comparator(link, model)
        for index, sample in enumerate(samples[:60]):
            assert compare_sample(sample).matches
            if index == 30:
                link.send_typed_row("900,900,900")
        assert_verifies(link, model, 300)


@pytest.mark.parametrize("changed_part", ["hop", "novelty_detector"])
def test_verify_detects_different_window_or_novelty_detector(changed_part):
    model = build_gesture_firmware().model
    if changed_part == "hop":
        other_model = replace(model, window=replace(model.window, hop=6))
    else:
        detector = model.novelty_detector
        ranges = [feature_ranges[::-1] for feature_ranges in detector.ranges]
        other_model = replace(model, novelty_detector=replace(detector, ranges=ranges))
    with emulated(build_gesture_firmware()) as link:
        assert verify_model(link, other_model).mismatches


@pytest.mark.parametrize("learner", ["linear", "forest"])
def test_max_push_time_on_uno_is_under_half_sample_period(learner):
    model, board = train_gesture_model(learner), require_board("uno")
    profile = measure_model(model, board, load_gesture_samples().x[:2000])
    assert np.count_nonzero(profile.predictions >= 0) == (2000 - 96) // 16 + 1
    assert profile.cycles.max() < 0.005 * board.clock
    assert 96 * 3 * 2 < profile.ram < 800


def test_state_stores_only_used_channels():
    model = replace(train_gesture_model("tree"), novelty_detector=None, validation=None)
    stump = replace(model.kernel.trees[0][0], children=[1, 2], feature=0)
    leaf = model.kernel.trees[0][-1]
    model.kernel = replace(model.kernel, trees=[[stump, leaf, replace(leaf, label=1)]])
    assert (
        measure_model(model, require_board("uno"), load_gesture_samples().x[:200]).static_ram
        < 2 * 96 * 2
    )
