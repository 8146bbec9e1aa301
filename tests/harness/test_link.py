"""The link's recovery from corruption, delays, resets and disconnection."""

import errno
import os

import numpy as np
import pytest
from serial import SerialException

from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from kilofit.boards.ports import open_port
from kilofit.harness import link as link_module
from kilofit.harness import protocol
from kilofit.harness.firmware import build_firmware
from kilofit.harness.link import Link
from kilofit.harness.verify import compare_row, verify_model
from kilofit.trainer import BayesClassifier
from kilofit.trainer.common.errors import KilofitError
from support.devices import build_penguin_firmware, require_board, train_penguin_model
from support.faults import FakeClock, FaultyPort, make_corruption_filter, make_periodic_filter
from support.random_models import generate_random_rows


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    monkeypatch.setattr(link_module, "time", FakeClock)


def assert_verifies(link, model, rows):
    result = verify_model(link, model, rows=rows, boundary_timeout=0)
    assert result.data.sent_count == len(rows) and result.mismatches == []


@pytest.fixture(scope="module")
def wide_firmware_and_rows():
    """Firmware whose model reads all 70 features, and rows that need several frames each."""
    x = np.random.default_rng(0).normal(size=(300, 70)).astype(np.float32)
    y = np.arange(300) % 2
    model = BayesClassifier(select=False).fit(x + y[:, None], y).model_
    return build_firmware(model, require_board("microbit")), x


def test_10000_rows_verify_with_1_percent_of_lines_corrupted():
    model = train_penguin_model()[0]
    link = Link(
        FaultyPort(
            request_filter=make_corruption_filter(0.01, 1),
            reply_filter=make_corruption_filter(0.01, 2),
        )
    )
    assert_verifies(link, model, generate_random_rows(model, 0, 10_000))
    assert 100 < link.resend_count < 400


@pytest.mark.parametrize("kind", ["drop", "duplicate", "replace"])
def test_multi_frame_rows_verify_with_20_percent_of_lines_corrupted(kind, wide_firmware_and_rows):
    firmware, rows = wide_firmware_and_rows
    link = Link(
        FaultyPort(
            firmware, make_corruption_filter(0.2, 1, [kind]), make_corruption_filter(0.2, 2, [kind])
        )
    )
    assert_verifies(link, firmware.model, rows[:100])
    assert link.resend_count > 100


def test_link_shortens_frames_for_64_byte_receive_buffer(wide_firmware_and_rows):
    firmware, rows = wide_firmware_and_rows
    link = Link(FaultyPort(firmware, request_filter=lambda data: data[:63]))
    assert_verifies(link, firmware.model, rows[:50])
    assert link.resend_count == 3


def test_link_ignores_duplicate_and_delayed_replies():
    delayed = [b""]

    def delay_and_duplicate(data):
        delayed.append(data)
        return delayed.pop(0) * 2

    assert_verifies(
        Link(FaultyPort(request_filter=lambda data: data * 2, reply_filter=delay_and_duplicate)),
        *train_penguin_model(),
    )


def test_handshake_tolerates_boot_delay_and_boot_messages():
    boot_time = FakeClock.now + 2
    noise = iter([b"ets Jul 29 2019\r\nrst:0x1\xff\xfe\0@A 1 0 0 0 0 0*0\r\n\x80\x80"])
    port = FaultyPort(
        request_filter=lambda data: data if FakeClock.now > boot_time else data[:3],
        reply_filter=lambda data: next(noise, b"") + data,
    )
    assert_verifies(Link(port), *train_penguin_model())


def test_link_recovers_from_resets_between_and_within_rows(wide_firmware_and_rows):
    firmware, rows = wide_firmware_and_rows
    port = FaultyPort(
        firmware, request_filter=make_periodic_filter(37, lambda: port.reset_device())
    )
    link = Link(port)
    assert_verifies(link, firmware.model, rows[:100])
    assert link.reset_count >= 8


def test_reset_into_other_firmware_raises_error():
    other_device = EmulatedPort(build_penguin_firmware("microbit", "bayes").image)
    port = FaultyPort(
        request_filter=make_periodic_filter(50, lambda: setattr(port, "device", other_device))
    )
    with pytest.raises(KilofitError, match="restarted with other firmware"):
        assert_verifies(Link(port), *train_penguin_model())


def test_reset_on_every_row_raises_error():
    def reset_on_values(data):
        if data.startswith(b"@s"):
            port.reset_device()
        return data

    port = FaultyPort(request_filter=reset_on_values)
    with pytest.raises(KilofitError, match="keeps resetting"):
        assert_verifies(Link(port), *train_penguin_model())


def test_firmware_without_scores_request_asks_for_flash():
    requests = []

    def reject_scores_request(data):
        requests.append(data)
        return protocol.encode_frame("z 0") if data.startswith(b"@s") else data

    link = Link(FaultyPort(request_filter=reject_scores_request))
    with pytest.raises(KilofitError, match=r"per-class scores\. Run `kilofit flash`"):
        verify_model(link, train_penguin_model()[0])
    assert sum(data.startswith(b"@s") for data in requests) == link_module.MAX_PROBE_ATTEMPTS
    assert "confidence" in link.send_typed_row("Dream, 39.1, 18.7, 181, 3750, male, 2007")


def test_link_failure_during_scores_probe_is_not_reported_as_old_firmware():
    port = FaultyPort()
    link = Link(port)
    port.reply_filter = lambda _: b""
    with pytest.raises(KilofitError, match="stopped responding"):
        verify_model(link, train_penguin_model()[0])


def test_each_row_takes_one_request():
    model, rows = train_penguin_model()
    requests = []
    link = Link(FaultyPort(request_filter=lambda data: requests.append(data) or data))
    compare_row(link, model, rows[0])
    requests.clear()
    assert all(compare_row(link, model, row).matches for row in rows[:20])
    assert len(requests) == 20


def test_disconnect_raises_error():
    def raise_disconnect():
        raise SerialException("device disconnected")

    with pytest.raises(
        KilofitError, match="Lost the connection to the test port: device disconnected"
    ):
        assert_verifies(
            Link(FaultyPort(request_filter=make_periodic_filter(50, raise_disconnect))),
            *train_penguin_model(),
        )


def test_reply_timeout_raises_error():
    port = FaultyPort(
        request_filter=make_periodic_filter(
            50, lambda: setattr(port, "reply_filter", lambda _: b"")
        )
    )
    with pytest.raises(KilofitError, match="stopped responding"):
        assert_verifies(Link(port), *train_penguin_model())


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (b"", "sent nothing"),
        (b"\xf8\x80\0\x98\x1e\xe6", "only noise at 115200 baud"),
        (b"temp=21.5 \x1b[2J degrees\r\n", r"It sent: .*temp=21.5 \\x1b\[2J"),
        (protocol.encode_frame("H 1 2 0 7 1"), "another version"),
    ],
)
def test_handshake_error_describes_received_output(output, message):
    with pytest.raises(KilofitError, match=message):
        Link(FaultyPort(reply_filter=lambda _: output))


def test_handshake_times_out_on_continuous_output():
    class StreamingPort(FaultyPort):
        in_waiting = 6

        def read(self, size):
            return b"1,2\r\n"

    with pytest.raises(KilofitError, match="does not respond to kilofit's handshake"):
        Link(StreamingPort())


def test_open_port_reports_missing_port():
    with pytest.raises(KilofitError, match="no such port"):
        open_port("no-such-port", 115200)


@pytest.mark.skipif(os.name != "posix", reason="needs a pty")
def test_open_port_reports_busy_port():
    descriptors = os.openpty()
    name = os.ttyname(descriptors[1])
    with open_port(name, 115200), pytest.raises(KilofitError, match="another program has it"):
        open_port(name, 115200)
    for descriptor in descriptors:
        os.close(descriptor)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's open")
def test_open_port_reports_permission_error(monkeypatch):
    # File permissions do not apply to root, and tests often run as root.
    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(KilofitError, match="dialout"):
        patch.setattr(os, "open", raise_permission_error)
        open_port("forbidden", 115200)
