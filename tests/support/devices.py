"""Emulated devices behind the same interfaces as physical ones, and models to run on them."""

import io
import re
import select
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, Popen

from elftools.elf.elffile import ELFFile
from intelhex import IntelHex

from kilofit.boards.board import load_board
from kilofit.boards.emulators import simavr
from kilofit.boards.registry import check_dependencies
from kilofit.codegen.emit import emit_sources
from kilofit.harness.firmware import build_firmware
from kilofit.harness.verify import verify_model
from kilofit.trainer.learners import make_learner
from kilofit.trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from kilofit.trainer.model.model import Model
from kilofit.trainer.reading import ReadOptions, read_training
from kilofit.trainer.training import train
from support.native import run_command
from support.tools import EXAMPLES, require_program, skip_missing_tool

ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
LEARNERS = ["tree", "id3", "forest", "knn", "bayes", "linear"]


def require_board(name):
    board = load_board(name)
    for operation, message in check_dependencies(board).items():
        if message and operation != "flash":
            skip_missing_tool(message)
    return board


@cache
def train_penguin_model(learner="tree"):
    """Return a model and its training rows."""
    data = read_training([EXAMPLES / "penguins.csv"], ReadOptions(label="species")).data
    return train(make_learner(learner, {}), data, 0, None, lambda _: None), data.x


@cache
def build_penguin_firmware(board="microbit", learner="tree"):
    return build_firmware(train_penguin_model(learner)[0], require_board(board))


@contextmanager
def run_qemu(program, machine, image, directory):
    """Boot `image`, and yield its serial port's URL. Options may follow the name in `machine`."""
    path = directory / "firmware.elf"
    path.write_bytes(image.files["firmware.elf"])
    with socket.create_server(("127.0.0.1", 0)) as server:
        device = f"socket,id=uart,fd={server.fileno()},server=on,wait=off,nodelay=on"
        command = [require_program(program), "-M", *machine.split(), "-kernel", path]
        command += ["-chardev", device]
        command += ["-serial", "chardev:uart", "-display", "none", "-monitor", "none"]
        with Popen(command, pass_fds=[server.fileno()], stdin=DEVNULL) as process:
            try:
                yield f"socket://127.0.0.1:{server.getsockname()[1]}"
            finally:
                process.kill()


@contextmanager
def serve_on_socket(respond):
    """Yield the URL of a loopback server that replies `respond(data)`, to one client at a time."""
    stop_event = threading.Event()

    def serve_clients(server):
        while not stop_event.is_set():
            if select.select([server], [], [], 0.05)[0]:
                with server.accept()[0] as client, suppress(ConnectionError):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    while data := client.recv(4096):
                        client.sendall(respond(data))

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve_clients, args=[server], daemon=True)
        thread.start()
        try:
            yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        finally:
            stop_event.set()
            thread.join(5)


def exchange_bytes(port, data):
    """Write `data` to an EmulatedPort, and return the device's complete reply."""
    port.write(data)
    return port.read(port.in_waiting)


@contextmanager
def start_bootloader(name, directory):
    """Yield the pseudo-terminal of a simavr device whose flash contains only the bootloader."""
    board, bootloader_directory = require_board(name), ARDUINO / "bootloaders"
    require_program("avrdude")
    if not bootloader_directory.is_dir():
        skip_missing_tool("arduino-core-avr")
    if name == "uno":
        # Debian's build of optiboot overflows the flash.
        flags = ["-Os", "-mmcu=atmega328p", "-DF_CPU=16000000L", "-DBAUD_RATE=115200"]
        flags += ["-DLED_START_FLASHES=0", "-fno-inline-small-functions", "-fno-split-wide-types"]
        flags += ["-Wl,--section-start=.text=0x7e00,--section-start=.version=0x7ffe,--relax"]
        flags += ["-nostartfiles", "-nostdlib"]
        run_command(
            "avr-gcc",
            *flags,
            bootloader_directory / "optiboot/optiboot.c",
            "-o",
            directory / "boot.elf",
        )
        text = run_command(
            "avr-objcopy", "-O", "ihex", directory / "boot.elf", "/dev/stdout"
        ).decode()
    elif name == "nano":
        text = (bootloader_directory / "atmega/ATmegaBOOT_168_atmega328.hex").read_text()
    else:
        text = (bootloader_directory / "stk500v2/stk500boot_v2_mega2560.hex").read_text()
    bootloader = IntelHex(io.StringIO(text))
    with simavr.start_device(board, bootloader.tobinstr(start=0), bootloader.minaddr()) as terminal:
        yield terminal


def make_stump_model(schema):
    """Return a tree that predicts class 0 if the first feature is below 1, otherwise class 1."""
    split = Node(0, 0, children=[1, 2], threshold=0x3F800000)
    kernel = TreeEnsemble([[split, Node(0, 255), Node(1, 128)]])
    return Model(learner="tree", schema=schema, kernel=kernel)


def build_micropython_firmware(learner="tree", optimize="size"):
    return build_firmware(train_penguin_model(learner)[0], require_board("micropython"), optimize)


def assert_penguin_model_verifies(link, learner):
    model, rows = train_penguin_model(learner)
    result = verify_model(link, model, rows=rows)
    assert result.samples > len(rows) and result.mismatches == []


def corrupt_firmware(firmware):
    """Return `firmware` with one bit flipped in the last byte of the model's largest table."""
    image = firmware.image
    names = re.findall(
        r"(\w+)\[\w*\] \w*FLASH", emit_sources(firmware.model, firmware.options)["model.c"]
    )
    symbols = ELFFile(io.BytesIO(image.files["firmware.elf"])).get_section_by_name(".symtab")
    table = max((s for s in symbols.iter_symbols() if s.name in names), key=lambda s: s["st_size"])
    flash = bytearray(image.files["firmware.bin"])
    flash[table["st_value"] + table["st_size"] - 1 - image.board.flash_start] ^= 4
    return replace(firmware, image=replace(image, files={"firmware.bin": bytes(flash)}))
