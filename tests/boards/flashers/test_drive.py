"""Flashing by copying the image to a mock USB drive."""

import errno
import os
import threading
import time
from types import SimpleNamespace

import pytest
from intelhex import IntelHex

from kilofit.boards.board import load_board
from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from kilofit.boards.flashers import drive
from kilofit.boards.image import Image
from kilofit.harness.devices import flash_device
from kilofit.trainer.common.errors import KilofitError
from support.devices import (
    build_penguin_firmware,
    exchange_bytes,
    serve_on_socket,
)


class MockDriveBoard:
    """A mock USB interface that boots the image copied to its directory."""

    def __init__(self, directory, firmware, page, failure=None, ignores_image=False):
        self.image, self.failure, self.ignores_image = firmware.image, failure, ignores_image
        self.device = EmulatedPort(build_penguin_firmware("microbit", "bayes").image)
        self.directory = directory
        (directory / self.image.board.drive_file).write_text(page)
        threading.Thread(target=self.load_image, daemon=True).start()

    def load_image(self):
        board = self.image.board
        copy = self.directory / board.drive_image
        while not (copy.exists() and copy.stat().st_size == len(self.image.files[copy.name])):
            time.sleep(0.01)
        flash = IntelHex(str(copy)).tobinstr() if copy.suffix == ".hex" else copy.read_bytes()
        if self.failure:
            (self.directory / "FAIL.TXT").write_text(self.failure)
        elif not self.ignores_image:
            files = {"firmware.bin": flash}
            self.device = EmulatedPort(Image(board, files, len(flash), symbols=self.image.symbols))
        copy.unlink()

    def respond(self, data):
        return exchange_bytes(self.device, data)


MICROBIT_PAGE = "https://microbit.org/device/?id=9900&v=0249"


@pytest.mark.parametrize(
    ("name", "page"),
    [("microbit", MICROBIT_PAGE), ("nucleo-f401re", "http://mbed.org/device/?code=07200221")],
)
def test_flash_copies_image_to_drive(name, page, tmp_path):
    firmware = build_penguin_firmware(name)
    board = MockDriveBoard(tmp_path, firmware, page)
    with serve_on_socket(board.respond) as port, flash_device(firmware, port, tmp_path) as link:
        assert link.send_typed_row("Biscoe,46.1,13.2,211,4500,female,2007").startswith("Gentoo")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            {"failure": "The transfer timed out.\r\n"},
            r"rejected the image \(The transfer timed out",
        ),
        ({"ignores_image": True}, "still runs its earlier firmware"),
    ],
)
def test_flash_reports_failed_transfer(fault, message, tmp_path):
    firmware = build_penguin_firmware()
    board = MockDriveBoard(tmp_path, firmware, MICROBIT_PAGE, **fault)
    with (
        serve_on_socket(board.respond) as port,
        pytest.raises(KilofitError, match=message),
        flash_device(firmware, port, tmp_path),
    ):
        pass


def test_flash_rejects_drive_of_another_board(tmp_path):
    (tmp_path / "MICROBIT.HTM").write_text(MICROBIT_PAGE.replace("9900", "9904"))
    with pytest.raises(KilofitError, match="is not the drive of"):
        drive.flash_image(build_penguin_firmware().image, "", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["MICROBIT.HTM"]


@pytest.mark.parametrize("device", ["/dev/sdb", "msdos://disk4/MICROBIT"])
def test_find_drive_supports_linux_and_macos_mounts(device, tmp_path, monkeypatch):
    (tmp_path / "MICROBIT.HTM").write_text(MICROBIT_PAGE)
    mount = SimpleNamespace(device=device, mountpoint=str(tmp_path))
    # On macOS, psutil lists an msdos:// mount only with all=True.
    monkeypatch.setattr(
        "psutil.disk_partitions", lambda all=False: [mount] if all or device.startswith("/") else []
    )
    assert drive.find_drive(load_board("microbit")) == tmp_path


def test_flash_tolerates_unmount_during_fsync(tmp_path, monkeypatch):
    def raise_io_error(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    firmware = build_penguin_firmware()
    board = MockDriveBoard(tmp_path, firmware, MICROBIT_PAGE)
    monkeypatch.setattr(os, "fsync", raise_io_error)
    with serve_on_socket(board.respond) as port, flash_device(firmware, port, tmp_path) as link:
        assert link.hello.fingerprint == firmware.fingerprint
