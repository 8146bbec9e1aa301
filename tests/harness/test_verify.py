"""Verification accepts correct firmware and detects incorrect firmware."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from kilofit.boards.emulators import cortex_m_rv32
from kilofit.harness.devices import detect_emit_options, emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.link import DeviceResult
from kilofit.harness.verify import Comparison, HostResult, verify_model
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import (
    LEARNERS,
    build_penguin_firmware,
    corrupt_firmware,
    make_stump_model,
    require_board,
    train_penguin_model,
)
from support.faults import build_firmware_with_corrupted_scores
from support.gestures import load_gesture_samples
from support.link_models import train_link_model
from support.random_models import make_random_model


@pytest.mark.parametrize(
    ("board", "learner"),
    [(board, learner) for board in ("microbit", "nucleo-f401re", "uno") for learner in LEARNERS]
    + [(board, "tree") for board in ("microbit-v2", "nano", "mega")],
)
def test_every_learner_verifies(board, learner):
    model, rows = train_penguin_model(learner)
    with emulated(build_penguin_firmware(board, learner)) as link:
        result = verify_model(link, model, rows=rows, boundary_timeout=1)
    assert result.data.sent_count == len(rows) and result.boundary.sent_count > 0
    assert result.mismatches == []


@pytest.mark.parametrize("board", ["microbit", "uno"])
def test_verify_detects_corrupted_table_byte(board):
    firmware = corrupt_firmware(build_penguin_firmware(board, "bayes"))
    with emulated(firmware) as link:
        assert detect_emit_options(link, firmware.model) == firmware.options
        result = verify_model(link, firmware.model)
    assert 0 < len(result.mismatches) < result.samples


@pytest.mark.parametrize("windowed", [False, True], ids=["rows", "windows"])
@pytest.mark.parametrize("board", ["microbit", "uno", "micropython"])
def test_verify_detects_corrupted_class_scores(board, windowed):
    if windowed:
        model, rows = train_link_model(), load_gesture_samples().x
    else:
        model, rows = train_penguin_model("bayes")
    with emulated(build_firmware_with_corrupted_scores(model, require_board(board))) as link:
        data = verify_model(link, model, rows=rows[:60], boundary_timeout=0).data
    assert len(data.mismatches) == data.prediction_count == (8 if windowed else 60)
    for _, host, device, _ in data.mismatches:
        assert device[:4] == (host.label, host.label, host.confidence, host.score)
        corrupted = bytes([*host.class_scores[:-1], host.class_scores[-1] ^ 1])
        assert device.scores_crc == zlib.crc32(corrupted)


def test_other_models_firmware_fails_fingerprint_check_and_verification():
    model = train_penguin_model("tree")[0]
    with emulated(build_penguin_firmware("microbit", "bayes")) as link:
        with pytest.raises(KilofitError, match="stale firmware, or another model's"):
            detect_emit_options(link, model)
        assert verify_model(link, model).mismatches


def test_emit_options_are_detected_from_fingerprint():
    model = make_random_model(0, small=True)
    with emulated(build_firmware(model, require_board("microbit"), "speed", "int16")) as link:
        options = detect_emit_options(link, model)
        assert (options.optimize, options.input) == ("speed", "int16")
        with pytest.raises(KilofitError, match="with --optimize speed --input int16"):
            detect_emit_options(link, model, optimize="size")


@pytest.mark.parametrize("field", ["predicted", "label", "confidence", "score", "scores_crc"])
def test_comparison_checks_every_field(field):
    class_scores = bytes([55, 200])
    host, device = (
        HostResult(1, 200, -5, class_scores),
        DeviceResult(1, 1, 200, -5, zlib.crc32(class_scores), None),
    )
    assert Comparison(None, host, device).matches
    assert not Comparison(None, host, device._replace(**{field: 2})).matches


def test_unrepresentable_rows_are_skipped_and_counted():
    schema = Schema([Feature("n", int16=True), Feature("c", ["a", "b"])], ["no", "yes"])
    model = make_stump_model(schema)
    representable = [[-32768, 0], [32767, 1], [-0.0, np.nan]]
    unrepresentable = [[0.5, 0], [32768, 0], [np.nan, 0], [-np.inf, 0]]
    with emulated(build_firmware(model, require_board("microbit"), input="int16")) as link:
        result = verify_model(link, model, "int16", np.array(representable + unrepresentable))
    assert (result.data.sent_count, result.unrepresentable_count, result.mismatches) == (3, 4, [])


def test_rows_unsent_at_timeout_are_not_counted():
    model, rows = train_penguin_model()
    with emulated(build_penguin_firmware()) as link:
        result = verify_model(link, model, rows=rows, data_timeout=-1, boundary_timeout=-1)
    assert (result.samples, result.data.total_count) == (2, len(rows))


@pytest.mark.parametrize(
    ("instruction", "message"), [(b"\xfe\xe7", "hang"), (b"\x00\xde", "crashed")]
)
def test_device_hang_or_crash_raises_error(instruction, message, monkeypatch):
    monkeypatch.setattr(cortex_m_rv32, "HANG_TIMEOUT", 1)
    firmware = build_penguin_firmware()
    flash, address = firmware.image.files["firmware.bin"], firmware.image.symbols["model_predict"]
    image = replace(
        firmware.image, files={"firmware.bin": flash[:address] + instruction + flash[address + 2 :]}
    )
    with (
        emulated(replace(firmware, image=image)) as link,
        pytest.raises(KilofitError, match=message),
    ):
        verify_model(link, firmware.model)
