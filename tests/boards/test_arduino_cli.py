"""Boards that an FQBN names, with the real arduino-cli, Debian's AVR core and a mock core."""

import json
import re
import shutil
from functools import cache, partial
from itertools import chain, repeat
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from kilofit.boards import arduino_cli, ports
from kilofit.boards.board import load_board, resolve_board
from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from kilofit.boards.fqbns import describe_fqbn, get_reserved_memory, load_catalog
from kilofit.boards.image import MemoryLimitError
from kilofit.boards.ports import UsbSerialDevice
from kilofit.boards.registry import load_toolchain
from kilofit.boards.toolchains.arduino_compile import SKETCH_FILE
from kilofit.cli.main import app
from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness import devices
from kilofit.harness.firmware import build_firmware
from kilofit.harness.measure import measure_model
from kilofit.trainer.common.errors import KilofitError
from support.arduino import compile_sketch, get_arduino_environment
from support.devices import (
    build_penguin_firmware,
    exchange_bytes,
    require_board,
    serve_on_socket,
    start_bootloader,
    train_penguin_model,
)
from support.native import run_command
from support.tools import EXAMPLES

ADELIE = "Torgersen, 39.1, 18.7, 181, 3750, male, 2007\n"
# A pseudo-terminal cannot reset a board. The Mega's bootloader restarts while flash is empty, but
# Optiboot would time out during the compilation.
MEGA = "arduino:avr:mega"
ESP32_S3 = "esp32:esp32:esp32s3"
ESP32_URL = "https://espressif.github.io/arduino-esp32/package_esp32_index.json"


@pytest.fixture
def with_arduino_cli(monkeypatch):
    for name, value in get_arduino_environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def without_arduino_cli(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name: None if name == "arduino-cli" else which(name)
    )


@pytest.fixture
def model_file(tmp_path):
    train_penguin_model()[0].save(tmp_path / "model.json")
    return tmp_path / "model.json"


def invoke_command(*arguments, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result


def test_flash_uploads_sketch_through_bootloader(with_arduino_cli, model_file, tmp_path):
    with start_bootloader("mega", tmp_path) as port:
        options = "--board", MEGA, "--port", port
        flash = json.loads(invoke_command("flash", model_file, *options, "--json").stdout)
        verify = json.loads(invoke_command("verify", model_file, *options, "--json").stdout)
        monitor = invoke_command("monitor", *options, input=ADELIE)
    assert (flash["board"], flash["port"]) == (MEGA, port)
    assert verify["samples"] > 100 and verify["mismatches"] == 0 and not verify["emulated"]
    assert monitor.stdout.startswith("Adelie ")


def test_run_flashes_and_verifies_sketch(with_arduino_cli, tmp_path):
    with start_bootloader("mega", tmp_path) as port:
        options = "--board", MEGA, "--port", port, "--json"
        result = invoke_command("run", EXAMPLES / "tennis.csv", "--model", "id3", *options)
    report = json.loads(result.stdout)
    assert report["samples"] >= 14 and report["mismatches"] == 0 and not report["emulated"]


@pytest.mark.parametrize("fqbn", ["arduino:avr:uno", "arduino:avr:leonardo"])
def test_build_reports_size_within_reserve(fqbn, with_arduino_cli, model_file, tmp_path):
    result = invoke_command("build", model_file, "--board", fqbn, "-o", tmp_path, "--json")
    report = json.loads(result.stdout)
    sizes = run_command("avr-size", tmp_path / "firmware.ino.elf").splitlines()[1].split()[:3]
    text, data, bss = map(int, sizes)
    assert (report["flash"], report["ram"]) == (text + data, data + bss)
    assert {Path(path).name for path in report["files"]} >= {"firmware.ino.hex"}
    assert not list(Path(get_arduino_environment()["ARDUINO_BUILD_CACHE_PATH"]).rglob("firmware.*"))
    bare_image, (flash, ram) = build_penguin_firmware("uno").image, get_reserved_memory(fqbn)
    assert report["flash"] <= bare_image.flash + flash
    assert report["ram"] <= bare_image.static_ram + ram


@pytest.mark.parametrize(
    ("fqbn", "declarations", "error_type", "message"),
    [
        (
            "uno",
            "volatile char a[3000];",
            MemoryLimitError,
            "not within region `data'",
        ),
        (
            "uno",
            "const char a[32200] PROGMEM = {1};",
            MemoryLimitError,
            "uses 32\\d+ bytes.*Maximum is 32256",
        ),
        (
            "mega",
            "#define T(n) const char n[30000] PROGMEM __attribute__((used)) = {__LINE__};\n"
            "T(a)\nT(b)\nT(c)\n#define a (PINB ? a : PINC ? b : c)",
            MemoryLimitError,
            "its tables alone take 90,",
        ),
        ("uno", "", KilofitError, "(?s)arduino-cli compile failed.*'a' was not declared"),
    ],
)
def test_build_explains_failure(fqbn, declarations, error_type, message, with_arduino_cli):
    board = load_board(f"arduino:avr:{fqbn}")
    sketch = f"{declarations}\nvoid setup() {{}}\nvoid loop() {{ PORTB = a[PINB]; }}\n"
    with pytest.raises(error_type, match=message):
        load_toolchain(board).build_image(board, {SKETCH_FILE: sketch, "library/unused.h": ""})


def test_build_warns_of_small_stack(with_arduino_cli, caplog):
    board = load_board("arduino:avr:uno")
    sketch = "volatile char a[1900];\nvoid setup() {}\nvoid loop() { PORTB = a[PINB]; }\n"
    image = load_toolchain(board).build_image(board, {SKETCH_FILE: sketch, "library/unused.h": ""})
    assert f"leaves {2048 - image.ram} bytes of RAM for its stack" in caplog.text


@pytest.mark.parametrize("board", ["mbed", "tinyusb"])
def test_serial_sketch_links_and_runs_on_mock_core(board, with_arduino_cli, tmp_path):
    image = build_firmware(train_penguin_model()[0], load_board(f"mock:native:{board}")).image
    program = tmp_path / "program"
    program.write_bytes(image.files["firmware.ino.elf"])
    program.chmod(0o700)
    assert run_command(program, input=ADELIE.encode()).startswith(b"Adelie ")


def test_classify_sketch_links_with_tinyusb(tmp_path):
    files = emit_sources(train_penguin_model()[0], EmitOptions("arduino"))
    write_sources(files, tmp_path / "model")
    build = compile_sketch(tmp_path / "model/examples/Classify", tmp_path, "mock:native:tinyusb")
    assert re.search(rb" B Serial$", run_command("nm", build / "Classify.ino.elf"), re.M)


@pytest.fixture
def mock_firmware(with_arduino_cli, monkeypatch, tmp_path):
    """A sketch whose upload to the port P creates P.uploaded. The file "serial" opens as a port."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "BOOT_SECONDS", 0)
    Path("serial").touch()
    open_port = ports.open_port
    monkeypatch.setattr(
        ports, "open_port", lambda name, baud: open_port(name.replace("serial", "loop://"), baud)
    )
    return build_mock_firmware()


@cache
def build_mock_firmware():
    return build_firmware(train_penguin_model()[0], load_board("mock:native:mbed"))


def mock_usb_ports(monkeypatch, before_upload, after_upload):
    """List a second board, and the ports `before_upload` or the next entry of `after_upload`."""

    def list_devices():
        names = next(after_upload) if any(Path().glob("*.uploaded")) else before_upload
        board = [UsbSerialDevice(name, "303a:1001:AB12", "") for name in names]
        return [UsbSerialDevice("COM1", "303a:1001:CD34", ""), *board]

    monkeypatch.setattr(ports, "list_usb_devices", list_devices)


@pytest.mark.parametrize(("address", "listed"), [("serial", ["serial"]), ("UF2_Board", [])])
def test_flash_follows_port_to_new_name(address, listed, mock_firmware, monkeypatch):
    respond = partial(exchange_bytes, EmulatedPort(build_penguin_firmware().image))
    with serve_on_socket(respond) as new_port:
        # No port, then a port that cannot be opened, and then the final one.
        mock_usb_ports(monkeypatch, listed, chain([[], ["absent"]], repeat([new_port])))
        with devices.flash_device(mock_firmware, address) as link:
            assert link.name == new_port
    assert Path(f"{address}.uploaded").read_bytes() == mock_firmware.image.files["firmware.ino.elf"]


def test_flash_reports_port_that_does_not_return(mock_firmware, monkeypatch):
    monkeypatch.setattr(devices, "RECONNECT_TIMEOUT_SECONDS", 0)
    mock_usb_ports(monkeypatch, ["serial"], repeat([]))
    with (
        pytest.raises(KilofitError, match=r"(?s)flashed, but did not reconnect.*CDCOnBoot=cdc"),
        devices.flash_device(mock_firmware, "serial"),
    ):
        pass


@pytest.mark.parametrize("command", ["flash", "verify"])
def test_empty_port_does_not_select_connected_board(command, model_file):
    with pytest.raises(KilofitError, match="--port is empty"):
        invoke_command(command, model_file, "--board", "microbit", "--port", "")


def test_flash_shows_uploader_error(mock_firmware):
    with (
        pytest.raises(KilofitError, match=r"(?s)upload failed.*cp: .*absent/port.*Mock Mbed board"),
        devices.flash_device(mock_firmware, "absent/port"),
    ):
        pass


def test_installed_core_describes_unlisted_board(with_arduino_cli):
    board = load_board("mock:native:mbed")
    assert (board.title, board.usb, board.flash) == ("Mock Mbed board", ["1209:000a"], 1 << 20)
    target = resolve_board(board, None)
    assert target.cpu.startswith("cortex_m33") and target.clock == 200_000_000
    assert 0 < target.flash < board.flash and 0 < target.ram < board.ram


def test_installed_core_gives_clock_as_macro(with_arduino_cli):
    assert resolve_board(load_board("mock:native:tinyusb"), None).clock == 120_000_000


def test_catalog_agrees_with_avr_core(with_arduino_cli, monkeypatch):
    entries = {name: spec for name, spec in load_catalog().boards.items() if ":avr:" in name}
    for fqbn, expected in entries.items():
        monkeypatch.delitem(load_catalog().boards, fqbn)
        actual = describe_fqbn(fqbn)
        assert replace(actual, title=expected.title, usb=expected.usb) == expected
        assert set(actual.usb) == set(expected.usb), fqbn


@pytest.mark.parametrize(
    ("fqbn", "message"),
    [
        ("arduino:avr:unicycle", "board arduino:avr:unicycle not found"),
        ("arduino:avr:nano:cpu=z80", "invalid value 'z80' for option 'cpu'"),
        ("arduino:avr", "not a valid FQBN; expected vendor:architecture:board"),
        ("arduino:avr:nano:cpu", "not a valid FQBN; .*:option=value"),
        ("rp2040:rp2040:rpipico2:freq=0", "freq is 0 in .* expected 1 to 4294"),
        ("esp32:esp32:esp32c3:CPUFreq=160000000", "CPUFreq is 160000000 .* in MHz"),
        ("ESP32S3", r"no board 'ESP32S3'\. Did you mean esp32-s3\?"),
        ("C:/absent.toml", r"no board 'C:/absent.toml'\. Choose from"),
        pytest.param("x" * 300, "There is no board", id="long name"),
        ("esp32-s3", f"additional_urls {ESP32_URL} && .* && arduino-cli core install esp32:esp32$"),
        ("nano33ble", "it: arduino-cli core update-index && .* core install arduino:mbed_nano$"),
        ("acme:chip:board", "URL from acme's documentation.* core install acme:chip$"),
    ],
)
def test_build_explains_unusable_fqbn(fqbn, message, with_arduino_cli):
    with pytest.raises(KilofitError, match=message):
        build_firmware(train_penguin_model()[0], load_board(fqbn))


def test_arduino_cli_without_index_is_not_queried(with_arduino_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("ARDUINO_DIRECTORIES_DATA", str(tmp_path))
    assert not arduino_cli.is_initialized()


def test_missing_arduino_cli_gets_install_commands(without_arduino_cli):
    with pytest.raises(KilofitError, match=r"(?s)brew install arduino-cli.*install rp2040:rp2040$"):
        build_firmware(train_penguin_model()[0], load_board("pico2"))


@pytest.mark.parametrize(
    ("name", "usb", "expected"),
    [
        ("nano33ble", "2341:805a", "arduino:mbed_nano:nano33ble"),
        ("pico2", "2e8a:000f", "rp2040:rp2040:rpipico2"),
        ("uno-r4", "2341:0069", "arduino:renesas_uno:minima"),
        ("uno-r4", "2341:1002", "arduino:renesas_uno:unor4wifi"),
        ("uno-r4", "2341:006d", "arduino:renesas_uno:unor4wifi"),
        ("esp32-s3", "1a86:55d3", "esp32:esp32:esp32s3"),
        ("esp32-s3", "303a:1001", "esp32:esp32:esp32s3:CDCOnBoot=cdc"),
        ("esp32-c3", "303a:1001", "esp32:esp32:esp32c3:CDCOnBoot=cdc"),
        ("esp32:esp32:esp32c6", "303a:1001", "esp32:esp32:esp32c6:CDCOnBoot=cdc"),
        (f"{ESP32_S3}:PSRAM=opi", "303a:1001", f"{ESP32_S3}:PSRAM=opi,CDCOnBoot=cdc"),
        (f"{ESP32_S3}:CDCOnBoot=default", "303a:1001", f"{ESP32_S3}:CDCOnBoot=default"),
        ("pico", "2e8a:0005", ""),
        ("esp32", "303a:1001", ""),
    ],
)
def test_usb_id_selects_fqbn(name, usb, expected, without_arduino_cli, monkeypatch):
    monkeypatch.setattr(ports, "list_usb_devices", lambda: [UsbSerialDevice("COM3", usb, "")])
    assert resolve_board(load_board(name), "COM3").fqbn == expected


@pytest.mark.parametrize(
    ("board", "cpu", "megahertz"),
    [
        ("arduino:mbed_nano:nano33ble", "cortex-m4", 64),
        ("rp2040:rp2040:rpipico2:freq=200,arch=riscv", "rv32imc", 200),
        ("arduino:avr:leonardo", "atmega328p", 16),
    ],
)
def test_verify_emulates_cpu(board, cpu, megahertz, without_arduino_cli, model_file):
    require_board("uno")
    result = invoke_command("verify", model_file, "--board", board)
    device = f"the emulated {cpu}, in place of the {board} board"
    assert device in result.stderr and f"at {megahertz} MHz" in result.stderr
    assert re.search(rf"^(\d+) of \1 match on {device}", result.stdout, re.M)


def test_run_monitor_and_measure_emulate_cpu(without_arduino_cli, model_file):
    run = invoke_command("run", EXAMPLES / "tennis.csv", "--model", "id3", "--board", "uno-r4")
    assert "match on the emulated cortex-m4" in run.stdout
    monitor = invoke_command("monitor", model_file, "--board", "uno-r4", input=ADELIE)
    assert monitor.stdout.startswith("device: Adelie ")
    model, rows = train_penguin_model()
    assert measure_model(model, load_board("uno-r4"), rows[:4]).cycles.min() > 0


def test_tune_leaves_memory_for_core(without_arduino_cli, tmp_path):
    options = "--board", "uno-r4", "--model", "id3", "--jobs", 1, "--json"
    result = invoke_command("tune", EXAMPLES / "tennis.csv", "-o", tmp_path / "m.json", *options)
    report, (flash, ram) = (
        json.loads(result.stdout),
        get_reserved_memory("arduino:renesas_uno:minima"),
    )
    assert report["mismatches"] == 0
    assert report["budget"]["flash"] < 262_144 - flash and report["budget"]["ram"] < 32_768 - ram


@pytest.mark.parametrize("board", ["esp32-s3", "acme:chip:board", "arduino:avr:nano:cpu=atmega168"])
def test_unknown_cpu_is_not_emulated(board, without_arduino_cli, model_file):
    with pytest.raises(KilofitError, match=r"no emulator for the CPU of .* --port"):
        invoke_command("verify", model_file, "--board", board)


def test_boards_names_connected_devices(with_arduino_cli, monkeypatch):
    expected = {
        UsbSerialDevice("COM3", "2341:0043:1", ""): ["uno"],
        UsbSerialDevice("COM4", "2341:805a:2", ""): ["nano33ble"],
        UsbSerialDevice("COM5", "2341:8036:", ""): ["arduino:avr:leonardo"],
        UsbSerialDevice("COM6", "1a86:7523:", ""): [],
        # Only the installed core identifies this one.
        UsbSerialDevice("COM9", "1209:000a:", ""): ["mock:native:mbed"],
    }
    monkeypatch.setattr("kilofit.cli.commands.boards.list_usb_devices", lambda: list(expected))
    report = json.loads(invoke_command("boards", "--json").stdout)
    assert [device["boards"] for device in report["attached"]] == list(expected.values())
    board = next(board for board in report["boards"] if board["name"] == "nano33ble")
    assert board["ready"] == {"build": False, "flash": False, "emulate": True}
