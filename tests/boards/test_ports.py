"""Discovery, opening and closing of a board's USB serial port."""

import pytest
from serial.urlhandler import protocol_loop

from kilofit.boards import ports
from kilofit.boards.board import load_board
from kilofit.boards.ports import UsbSerialDevice, find_port
from kilofit.trainer.common.errors import KilofitError

UNO = UsbSerialDevice("COM3", "2341:0043:7573", "Arduino Uno")
BRIDGE = UsbSerialDevice("COM4", "1a86:7523:", "CH340")
MICROBIT_1 = UsbSerialDevice("COM5", "0d28:0204:9901000052", "mbed Serial Port")
MICROBIT_2 = UsbSerialDevice("COM6", "0d28:0204:9904360251", "mbed Serial Port")


def test_find_port_returns_only_matching_device():
    devices = [UNO, BRIDGE, MICROBIT_1, MICROBIT_2]
    found = [find_port(load_board(name), devices) for name in ("uno", "microbit", "microbit-v2")]
    assert found == ["COM3", "COM5", "COM6"]


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([], "No board is plugged in"),
        ([BRIDGE], r"No USB device .* --port:\n  COM4  1a86:7523  CH340"),
        ([UNO, UNO._replace(port="COM9")], r"Several .*\n  COM3 .*\n  COM9"),
    ],
)
def test_find_port_rejects_missing_or_ambiguous_device(devices, message):
    with pytest.raises(KilofitError, match=message):
        find_port(load_board("uno"), devices)


@pytest.mark.parametrize(
    ("listed", "requested", "expected"),
    [
        ("/dev/cu.usbmodem101", "/dev/tty.usbmodem101", True),
        ("COM12", r"\\.\COM12", True),
        ("COM3", "com3", True),
        ("COM3", "COM31", False),
    ],
)
def test_find_usb_device_recognizes_aliases(listed, requested, expected, monkeypatch):
    monkeypatch.setattr(ports, "list_usb_devices", lambda: [UNO._replace(port=listed)])
    assert bool(ports.find_usb_device(requested)) == expected


@pytest.mark.parametrize(
    "usb", ["2341:025a", "2341:056b", "2341:025e", "2886:0045", "239a:80f2", "1b4f:0026"]
)
def test_find_port_recognizes_micropython_boards(usb):
    devices = [UNO, BRIDGE, UsbSerialDevice("COM7", f"{usb}:E661", "Board in FS mode")]
    assert find_port(load_board("micropython"), devices) == "COM7"


NATIVE = UsbSerialDevice("COM7", "2341:805a:AB12", "Nano 33 BLE")


@pytest.mark.parametrize(
    ("original", "current", "expected"),
    [
        (NATIVE, [NATIVE], "COM7"),
        (NATIVE, [], None),
        # The serial number outranks the port's name.
        (NATIVE, [BRIDGE._replace(port="COM7"), NATIVE._replace(port="COM8")], "COM8"),
        (NATIVE, [BRIDGE, NATIVE._replace(usb="2341:005a:CD34")], "COM7"),
        (NATIVE, [NATIVE._replace(port="COM8", usb="2341:005a:CD34")], "COM8"),
        (BRIDGE, [BRIDGE._replace(port="COM8"), BRIDGE._replace(port="COM9")], None),
        (None, [NATIVE], "COM7"),
        (None, [NATIVE, BRIDGE], None),
    ],
)
def test_find_reconnected_port_ignores_other_devices(original, current, expected, monkeypatch):
    monkeypatch.setattr(ports, "list_usb_devices", lambda: [UNO, *current])
    assert ports.find_reconnected_port(original, [UNO]) == expected


class MockEsp32Port(protocol_loop.Serial):
    """Records each (DTR, RTS) state. Its driver changes the lines in the order that resets."""

    def __init__(self, is_windows):
        super().__init__()
        self.port, self.is_windows, self.states = "loop://", is_windows, [(False, False)]

    def open(self):
        self.is_open = True
        if self.is_windows:
            self._update_rts_state()
        else:
            # A POSIX driver asserts both lines at once, before pyserial sets them.
            self.states.append((True, True))
        self._update_dtr_state()
        self._update_rts_state()

    def close(self):
        self.states += [(False, self.states[-1][1]), (False, False)]
        self.is_open = False

    def _update_dtr_state(self):
        self.states.append((self.dtr, self.states[-1][1]))

    def _update_rts_state(self):
        self.states.append((self.states[-1][0], self.rts))


@pytest.mark.parametrize("system", ["Windows", "Linux"])
def test_open_port_never_asserts_rts_without_dtr(system, monkeypatch):
    port = MockEsp32Port(is_windows=system == "Windows")
    monkeypatch.setattr(ports.platform, "system", lambda: system)
    monkeypatch.setattr(ports, "list_usb_devices", lambda: [BRIDGE._replace(usb="10c4:ea60:1")])
    monkeypatch.setattr(ports.serial, "serial_for_url", lambda *_, **__: port)
    with ports.open_port("COM4", 115200):
        # The Pico SDK discards output unless DTR is asserted.
        assert port.states[-1] == (True, True)
    assert not port.is_open and (False, True) not in port.states
