"""Teaching emulated devices, with and without link faults and power cuts."""

import itertools

import numpy as np
import pytest

from kilofit.boards.emulators.simavr import PowerCut
from kilofit.harness import link as link_module
from kilofit.harness.device_state import Persistence, read_stored_state
from kilofit.harness.devices import emulated
from kilofit.harness.link import Link
from kilofit.harness.teach import teach_model
from kilofit.harness.verify import verify_model
from kilofit.trainer.common.errors import KilofitError
from support.devices import require_board
from support.faults import (
    FakeClock,
    FaultyPort,
    build_firmware_with_macro,
    make_corruption_filter,
    make_periodic_filter,
)
from support.teaching import (
    Examples,
    build_learnable_firmware,
    compute_expected_state,
    generate_examples,
    open_uno_port,
    train_learnable_model,
)


@pytest.fixture
def fake_clock(monkeypatch):
    monkeypatch.setattr(link_module, "time", FakeClock)


def assert_teaches(link, model, examples, earlier_state=None):
    """Teach `examples`, and return the expected state, which must be the device's."""
    result = teach_model(link, model, *examples)
    expected = compute_expected_state(model, examples, earlier_state)
    assert (result.state_mismatch, result.counts.mismatches) == (None, [])
    assert result.samples == len(examples.rows)
    assert teach_model(link, model).device_state.state.to_bytes() == expected.to_bytes()
    return expected


@pytest.mark.parametrize(
    ("board_name", "kind", "options"),
    [
        ("uno", "bayes", {}),
        ("uno", "whole", {"input": "int16"}),
        ("micropython", "knn", {"input": "int16"}),
        ("micropython", "sliding", {"optimize": "speed"}),
        ("micropython", "whole", {}),
    ],
)
def test_device_learns_like_the_host_and_then_verifies(board_name, kind, options):
    firmware = build_learnable_firmware(board_name, kind, **options)
    model, test = firmware.model, generate_examples(kind, 6, seed=3)
    with emulated(firmware) as link:
        state = assert_teaches(link, model, generate_examples(kind, 9))
        assert_teaches(link, model, generate_examples(kind, 6, seed=2), state)
        result = verify_model(
            link, model, firmware.options.input, test.rows, test.recording_ids, boundary_timeout=0
        )
    assert result.mismatches == [] and result.device_state.status.persistence == Persistence.SAVED
    features = model.extract_features(test.rows, test.recording_ids)
    assert 2 in result.model.predict_indices(features)


def test_reset_at_every_byte_of_a_save_loses_nothing(tmp_path):
    firmware, path = build_learnable_firmware(), tmp_path / "eeprom.bin"
    model, earlier = firmware.model, generate_examples("knn", 4)
    examples = generate_examples("knn", 1, seed=2)
    with open_uno_port(firmware, path) as port:
        expected = assert_teaches(Link(port), model, earlier)
    image, expected = path.read_bytes(), compute_expected_state(model, examples, expected)

    def count_resets(power_cut):
        path.write_bytes(image)
        with open_uno_port(firmware, path, [power_cut]) as port:
            result = teach_model(link := Link(port), model, *examples)
        assert result.mismatch_count == 0
        assert read_stored_state(model, path.read_bytes()).to_bytes() == expected.to_bytes()
        return link.reset_count

    assert count_resets(PowerCut(10_000)) == 0
    write_count = sum(old != new for old, new in zip(image, path.read_bytes(), strict=True))
    assert write_count > 8 and count_resets(PowerCut(write_count + 1)) == 0
    for write_index, torn_mask in itertools.product(range(1, write_count + 1), (0, 0x81)):
        assert count_resets(PowerCut(write_index, torn_mask)) == 1


@pytest.mark.parametrize(("kind", "count"), [("knn", 300), ("sliding", 8)])
def test_corrupted_lines_and_power_cuts_on_uno_lose_nothing(kind, count, tmp_path):
    firmware, path = build_learnable_firmware("uno", kind), tmp_path / "eeprom.bin"
    power_cuts = [PowerCut(count, count % 256) for count in range(3, 700, 71)]
    with open_uno_port(firmware, path, power_cuts) as port:
        write, link = port.write, Link(port)
        corrupt_request, corrupt_reply = (make_corruption_filter(0.01, seed) for seed in (1, 2))
        port.write = lambda data: write(corrupt_request(data))
        read_line = link._read_line
        link._read_line = lambda deadline: corrupt_reply(read_line(deadline))
        expected = assert_teaches(link, firmware.model, generate_examples(kind, count))
    assert link.reset_count >= 4 and link.resend_count >= link.reset_count + count // 50
    assert read_stored_state(firmware.model, path.read_bytes()).to_bytes() == expected.to_bytes()


@pytest.mark.usefixtures("fake_clock")
@pytest.mark.parametrize(("kind", "count"), [("knn", 30), ("sliding", 6), ("whole", 9)])
def test_state_in_ram_is_restored_after_resets_on_a_noisy_link(kind, count):
    firmware = build_learnable_firmware("microbit", kind)
    reset_periodically = make_periodic_filter(47, lambda: port.reset_device())
    corrupt_request = make_corruption_filter(0.08, 1)
    port = FaultyPort(
        firmware,
        lambda data: corrupt_request(reset_periodically(data)),
        make_corruption_filter(0.08, 2),
    )
    link, examples = Link(port), generate_examples(kind, count)
    result = teach_model(link, firmware.model, *examples)
    assert result.mismatch_count == 0 and link.reset_count >= 2 and link.resend_count >= 8
    assert result.device_state.status.persistence == Persistence.RAM_ONLY
    port.request_filter = bytes
    expected = compute_expected_state(firmware.model, examples)
    assert teach_model(link, firmware.model).device_state.state.to_bytes() == expected.to_bytes()


@pytest.mark.usefixtures("fake_clock")
def test_reset_at_every_example_raises_error():
    def reset_on_learn(data):
        if data.startswith(b"@l"):
            port.reset_device()
        return data

    firmware = build_learnable_firmware("microbit")
    port = FaultyPort(firmware, reset_on_learn)
    with pytest.raises(KilofitError, match=r"(?s)keeps resetting.*first 0 examples"):
        teach_model(Link(port), firmware.model, *generate_examples("knn", 1))


@pytest.mark.usefixtures("fake_clock")
def test_state_in_ram_that_is_lost_during_the_fetch_raises_error():
    def reset_on_first_read(data):
        if data.startswith(b"@g"):
            port.request_filter = bytes
            port.reset_device()
        return data

    firmware = build_learnable_firmware("microbit")
    link = Link(port := FaultyPort(firmware))
    teach_model(link, firmware.model, *generate_examples("knn", 1))
    port.request_filter = reset_on_first_read
    with pytest.raises(KilofitError, match="has lost what was in RAM only"):
        teach_model(link, firmware.model)


def test_wrong_learning_is_a_mismatch():
    model, macro = train_learnable_model(), "SERIAL_LEARN(l, x, y) model_learn(l, x, (y) != 0)"
    with emulated(build_firmware_with_macro(model, require_board("uno"), macro)) as link:
        result = teach_model(link, model, *generate_examples("knn", 6))
    assert (result.example_count, result.mismatch_count) == (2, 1)
    assert "differs from the host's after learning an example" in result.state_mismatch


def test_saved_state_that_a_reset_loses_is_a_mismatch(tmp_path):
    macro = "SERIAL_LOAD_LEARNED(learned, storage) model_reset_learned(learned)"
    firmware = build_firmware_with_macro(train_learnable_model(), require_board("uno"), macro)
    with open_uno_port(firmware, tmp_path / "eeprom.bin", [PowerCut(170)]) as port:
        result = teach_model(Link(port), firmware.model, *generate_examples("knn", 9))
    assert "although it reported it saved" in result.state_mismatch


def test_saved_state_is_loaded_by_firmware_with_other_options(tmp_path):
    model, path = train_learnable_model(), tmp_path / "eeprom.bin"
    with open_uno_port(build_learnable_firmware(), path) as port:
        state = assert_teaches(Link(port), model, generate_examples("knn", 3))
    with open_uno_port(build_learnable_firmware(optimize="speed", input="int16"), path) as port:
        link = Link(port)
        assert_teaches(link, model, generate_examples("knn", 3, seed=2), state)
        with pytest.raises(KilofitError, match=r"int16 input, which cannot represent row 2"):
            teach_model(link, model, [[1, 2], [1.5, 2]], ["low", "low"])


def test_forget_and_reset_are_saved(tmp_path):
    firmware, path = build_learnable_firmware(), tmp_path / "eeprom.bin"
    model, renamed = firmware.model, Examples(np.array([[9, 9]]), ["other"], np.zeros(1))
    with open_uno_port(firmware, path) as port:
        link = Link(port)
        expected = assert_teaches(link, model, generate_examples("knn", 6))
        result = teach_model(link, model, *renamed, forget=["HÉAVY LOAD"])
        expected.forget_class(2)
        compute_expected_state(model, renamed, expected)
        assert result.new_labels == ["other"] and result.mismatch_count == 0
        assert read_stored_state(model, path.read_bytes()).to_bytes() == expected.to_bytes()
        teach_model(link, model, reset=True)
    assert not any(read_stored_state(model, path.read_bytes()).to_bytes())


@pytest.mark.parametrize(
    ("labels", "options", "pattern"),
    [
        (["low", "a", "b"], {"reset": True}, r"(?s)no free spare class.*'a', 'b'\. Nothing was"),
        (["low", "low", "other"], {}, "no free spare class"),
        (["low", "low", "x" * 32], {"forget": ["héavy load"]}, "has 32 bytes"),
        (["low", None, "low"], {}, "Row 2 has no label"),
        (["low"], {}, "one label for each of 3 rows"),
        (["low"] * 3, {"forget": ["other"]}, "no class 'other' to forget"),
    ],
)
def test_invalid_labels_leave_the_device_unchanged(labels, options, pattern):
    firmware = build_learnable_firmware()
    with emulated(firmware) as link:
        expected = assert_teaches(link, firmware.model, generate_examples("knn", 3))
        with pytest.raises(KilofitError, match=pattern):
            teach_model(link, firmware.model, np.zeros((3, 2)), labels, **options)
        state = teach_model(link, firmware.model).device_state.state
    assert state.to_bytes() == expected.to_bytes()
