"""Running arduino-cli, and querying it about the installed cores."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import msgspec

from ..trainer.common.errors import KilofitError
from .subprocesses import ToolError

PROGRAM = "arduino-cli"
QUERY_TIMEOUT_SECONDS = 60
_ENVIRONMENT = {
    # Diagnostics are matched by their English text.
    "ARDUINO_LOCALE": "en",
    "LC_ALL": "C",
    # Both features would send requests to Arduino's servers.
    "ARDUINO_NETWORK_CLOUD_API_SKIP_BOARD_DETECTION_CALLS": "true",
    "ARDUINO_UPDATER_ENABLE_NOTIFICATION": "false",
}


def find_missing_dependency() -> str | None:
    if shutil.which(PROGRAM):
        return None
    return (
        "arduino-cli is missing. Install it: brew install arduino-cli (macOS, Linux), "
        "winget install ArduinoSA.CLI (Windows), or from "
        "https://arduino.github.io/arduino-cli/latest/installation/"
    )


def run_command(*arguments: str | Path, timeout_seconds: float | None = None) -> Any:
    """Return the command's JSON output. If it failed, that is an object with the key "error"."""
    try:
        result = subprocess.run(
            [shutil.which(PROGRAM) or PROGRAM, *arguments, "--json"],
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise KilofitError(
            f"{PROGRAM} {arguments[0]} timed out after {timeout_seconds} s."
        ) from error
    try:
        # A fatal error goes to stderr, but a failed compilation goes to stdout.
        output = msgspec.json.decode(result.stdout or result.stderr or "{}")
    except msgspec.DecodeError as error:
        text = result.stderr + result.stdout
        raise ToolError(f"{PROGRAM} (kilofit needs version 1.0 or later)", text) from error
    if result.returncode and not output.get("error"):
        output["error"] = f"exit status {result.returncode}"
    return output


def is_initialized() -> bool:
    """Return whether arduino-cli has a package index. Without one, a query would download it."""
    if find_missing_dependency():
        return False
    directory = run_command(
        "config", "get", "directories.data", timeout_seconds=QUERY_TIMEOUT_SECONDS
    )
    return isinstance(directory, str) and Path(directory, "package_index.json").is_file()


def run_query(*arguments: str) -> dict[str, Any]:
    """Return the output of a read-only command, or {} if arduino-cli is not initialized."""
    if not is_initialized():
        return {}
    return run_command(*arguments, timeout_seconds=QUERY_TIMEOUT_SECONDS)


def list_installed_cores() -> set[str]:
    """Return the installed cores, as "vendor:architecture"."""
    return {core["id"] for core in run_query("core", "list").get("platforms") or []}


def identify_ports() -> dict[str, list[str]]:
    """Return, by port, the FQBNs that the installed cores match to the connected device."""
    return {
        entry["port"]["address"]: [
            board["fqbn"]
            for board in entry.get("matching_boards", [])
            if board.get("fqbn") and not board.get("is_hidden")
        ]
        for entry in run_query("board", "list").get("detected_ports") or []
    }
