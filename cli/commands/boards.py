"""kilofit boards"""

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from ..console import print_json
from ..options.common import Json
lazy from ...boards import arduino_cli
lazy from ...boards.board import Board, list_board_names, load_board
lazy from ...boards.fqbns import load_catalog, remove_options
lazy from ...boards.ports import BRIDGE_NAMES, UsbSerialDevice, list_usb_devices
lazy from ...boards.registry import check_dependencies
lazy from ...trainer.common.formatting import escape_unprintable


def boards(json: Json = False) -> None:
    """List the boards, the operations that this host supports for each, and connected devices."""
    all_boards = [load_board(name) for name in list_board_names()]
    # By board and operation: the message about a missing dependency, if there is one.
    cores = arduino_cli.list_installed_cores()
    errors = {board.name: check_dependencies(board, cores) for board in all_boards}
    devices = _identify_devices(all_boards)
    if json:
        board_fields = [
            {"name": board.name, "title": board.title, "flash": board.flash, "ram": board.ram}
            | ({"fqbn": board.fqbn} if board.fqbn else {})
            | {"ready": {operation: not error for operation, error in errors[board.name].items()}}
            for board in all_boards
        ]
        device_fields = [device._asdict() | {"boards": names} for device, names in devices.items()]
        print_json({"boards": board_fields, "attached": device_fields})
        return

    table = Table("board", "", "flash", "RAM", "ready to", box=None, pad_edge=False)
    for board in all_boards:
        sizes = (_format_size(size) if size else "" for size in (board.flash, board.ram))
        ready = ", ".join(operation for operation, error in errors[board.name].items() if not error)
        title = f"{board.title} ({board.fqbn})" if board.fqbn else board.title
        table.add_row(board.name, Text(title), *sizes, ready or "-")
    Console(width=120, highlight=False).print(table)
    print("--board also takes the FQBN of any board whose Arduino core is installed.")
    messages = (error for by_operation in errors.values() for error in by_operation.values())
    for line in dict.fromkeys(line for text in messages if text for line in text.splitlines()):
        print(line)
    print("\nConnected devices:" if devices else "\nNo device is connected.")
    for device, names in devices.items():
        bridge = BRIDGE_NAMES.get(device.usb[:9])
        default = f"any board behind a {bridge} bridge" if bridge else "an unknown board"
        print(escape_unprintable(f"  {device}  ({' or '.join(names) or default})"))


def _format_size(byte_count: int) -> str:
    return (
        f"{byte_count / 2**20:.3g} MB"
        if byte_count >= 1000 << 10
        else f"{byte_count / 1024:.3g} KB"
    )


def _identify_devices(named_boards: list[Board]) -> dict[UsbSerialDevice, list[str]]:
    """Return the values of --board that match each connected device."""
    named_fqbns = {board.fqbn for board in named_boards}
    # The boards `uno` and `mega` need no core, so their FQBNs are not repeated.
    named_fqbns |= {f"arduino:avr:{board.name}" for board in named_boards}
    usb_ids = {board.name: board.usb for board in named_boards} | {
        fqbn: spec.usb
        for fqbn, spec in load_catalog().boards.items()
        if fqbn == remove_options(fqbn) and fqbn not in named_fqbns
    }
    devices = {
        device: [name for name, prefixes in usb_ids.items() if device.matches_prefix(*prefixes)]
        for device in list_usb_devices()
    }
    installed_fqbns = arduino_cli.identify_ports() if devices else {}
    for device, names in devices.items():
        names += [
            fqbn
            for fqbn in installed_fqbns.get(device.port, [])
            if fqbn not in names and fqbn not in named_fqbns
        ]
    return devices
