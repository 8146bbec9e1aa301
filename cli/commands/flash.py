"""kilofit flash"""

from ..options.board import DEFAULT_BOARD, BoardName, Drive, Port, choose_board, print_flash_notice
from ..options.common import Json, ModelFile
from ..options.emit import Input, Optimize
from ..reports import build_firmware_report, print_reports
lazy from ...boards.board import resolve_board
lazy from ...boards.ports import find_port, list_usb_devices
lazy from ...harness.devices import check_flash_tools, flash_device
lazy from ...harness.firmware import build_firmware
lazy from ...trainer.model.model import Model


def flash(
    model_file: ModelFile,
    board: BoardName = DEFAULT_BOARD,
    port: Port = None,
    drive: Drive = None,
    optimize: Optimize = None,
    input: Input = None,
    json: Json = False,
) -> None:
    """Load a model's serial firmware into a physical board, replacing its current program.

    Without --port, this uses the only connected board whose USB ID matches.
    """

    model, target = Model.load(model_file), choose_board(board)
    check_flash_tools(target)
    if port is None:
        port = find_port(target, list_usb_devices())
    firmware = build_firmware(model, resolve_board(target, port), optimize, input)
    print_flash_notice(firmware.image.board, port)
    with flash_device(firmware, port, drive) as link:
        port = link.name
        message = f"Flashed {port}, and read back the fingerprint {link.hello.fingerprint:08x}"
    print_reports([build_firmware_report(firmware), ([message], {"port": port})], json)
