"""The facts about a board that an FQBN, Arduino's fully qualified board name, identifies."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from ..trainer.common.errors import require
from . import arduino_cli

# vendor:architecture:board, and optionally :option=value,option=value
FQBN_PATTERN = re.compile(
    r"\w[\w.-]*:[\w.-]+:[\w.-]+(:[\w.-]+=[\w.=-]+(,[\w.-]+=[\w.=-]+)*)?", re.A
)
_PROCESSOR_OPTIONS = ("arch", "cpu")
# Their values are in MHz.
_CLOCK_OPTIONS = ("CPUFreq", "freq")
# A board's clock is a 32-bit count of Hz.
MAX_CLOCK_MEGAHERTZ = (1 << 32) // 1_000_000


class FqbnSpec(msgspec.Struct, forbid_unknown_fields=True):
    """An empty or zero field is unknown. The fields are as in `Board`."""

    title: str
    # The core's name for the processor.
    chip: str = ""
    clock: int = 0
    flash: int = 0
    ram: int = 0
    usb: list[str] = []
    # An "option=value" that the FQBN needs if the port's USB ID has the key as a prefix.
    option_by_usb: dict[str, str] = {}


class FqbnCatalog(msgspec.Struct, forbid_unknown_fields=True):
    """The schema of fqbns.toml, which describes each table."""

    cpu_targets: dict[str, str]
    index_urls: dict[str, str]
    reserved_memory: dict[str, tuple[int, int]]
    boards: dict[str, FqbnSpec]


@cache
def load_catalog() -> FqbnCatalog:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=FqbnCatalog)


def get_core_name(fqbn: str) -> str:
    return ":".join(fqbn.split(":")[:2])


def remove_options(fqbn: str) -> str:
    return ":".join(fqbn.split(":")[:3])


def parse_options(fqbn: str) -> dict[str, str]:
    return dict(re.findall(r"([^:,=]+)=([^,]+)", fqbn))


def add_default_option(fqbn: str, option: str) -> str:
    """Return `fqbn` with `option`, a "name=value", unless it already has a value for that name."""
    options = parse_options(fqbn)
    if option.partition("=")[0] in options:
        return fqbn
    return f"{fqbn}{',' if options else ':'}{option}"


def format_core_install_command(fqbn: str) -> str:
    url = load_catalog().index_urls.get(fqbn.partition(":")[0])
    steps = [f"config add board_manager.additional_urls {url}"] if url else []
    steps += ["core update-index", f"core install {get_core_name(fqbn)}"]
    return " && ".join(f"{arduino_cli.PROGRAM} {step}" for step in steps)


def describe_missing_core(fqbn: str) -> str:
    vendor = fqbn.partition(":")[0]
    hint = ""
    if vendor != "arduino" and vendor not in load_catalog().index_urls:
        hint = (
            f"First add the Boards Manager URL from {vendor}'s documentation: "
            f"{arduino_cli.PROGRAM} config add board_manager.additional_urls URL. "
        )
    return (
        f"The Arduino core {get_core_name(fqbn)} is missing. {hint}"
        f"Install it: {format_core_install_command(fqbn)}"
    )


def get_reserved_memory(fqbn: str) -> tuple[int, int]:
    """Return the bytes of flash and of RAM that the board's core is assumed to use."""
    sizes = load_catalog().reserved_memory
    return next(sizes[pattern] for pattern in sizes if fnmatchcase(remove_options(fqbn), pattern))


def describe_fqbn(fqbn: str) -> FqbnSpec:
    """Return the catalog's entry for `fqbn`, or else the installed core's, or else the entry for
    the same processor with other options. Raises KilofitError if the core rejects `fqbn`."""
    entries = load_catalog().boards
    if fqbn in entries:
        return entries[fqbn]
    options = parse_options(fqbn)
    processor = [f"{name}={options[name]}" for name in _PROCESSOR_OPTIONS if name in options]
    spec = entries.get(":".join([remove_options(fqbn), *processor]), FqbnSpec(fqbn))
    for name in _CLOCK_OPTIONS:
        if (value := options.get(name, "")).isdigit():
            require(
                0 < int(value) <= MAX_CLOCK_MEGAHERTZ,
                f"{name} is {value} in {fqbn!r}; expected 1 to {MAX_CLOCK_MEGAHERTZ}, in MHz.",
            )
            spec = msgspec.structs.replace(spec, clock=int(value) * 1_000_000)
    core = get_core_name(fqbn)
    if core not in arduino_cli.list_installed_cores():
        return spec
    details = arduino_cli.run_query("board", "details", "--fqbn", fqbn)
    require(
        not details.get("error"),
        f"The installed {core} core rejects {fqbn!r}: "
        f"{details.get('error', '').rpartition('FQBN: ')[2]}. `arduino-cli board listall` lists "
        "its boards, and `arduino-cli board details --fqbn FQBN` lists a board's options.",
    )
    return _parse_details(details, spec)


def _parse_details(details: dict[str, Any], default: FqbnSpec) -> FqbnSpec:
    """Convert the output of `arduino-cli board details`. `default` supplies what it lacks."""
    properties = dict(line.partition("=")[::2] for line in details.get("build_properties", []))

    def parse_integer(key: str, prefix: str = "^") -> int:
        match = re.search(rf"{prefix}(\d+)U?L?(?!\S)", properties.get(key, ""))
        return int(match[1]) if match else 0

    identifiers = [entry["properties"] for entry in details.get("identification_properties", [])]
    usb = [
        f"{entry['vid']}:{entry['pid']}".lower().replace("0x", "")
        for entry in identifiers
        if "vid" in entry and "pid" in entry
    ]
    # The Renesas core has no build.f_cpu.
    clock = parse_integer("build.f_cpu") or parse_integer("build.defines", "-DF_CPU=")
    return FqbnSpec(
        details.get("name") or default.title,
        properties.get("build.chip") or properties.get("build.mcu") or default.chip,
        clock or default.clock,
        parse_integer("upload.maximum_size") or default.flash,
        parse_integer("upload.maximum_data_size") or default.ram,
        list(dict.fromkeys(usb)) or default.usb,
        default.option_by_usb,
    )
