"""Runs scripts on the 32-bit MicroPython that .ci/build-micropython builds for QEMU."""

from support.native import run_command
from support.tools import ROOT, require_program, skip_missing_tool

# By architecture: the program, its options, and an address in RAM that the firmware does not use.
MACHINES = {
    "rv32imc": ("qemu-system-riscv32", ["-M", "virt", "-bios", "none"], 0x81000000),
    "armv7m": ("qemu-system-arm", ["-M", "mps2-an385"], 0x21000000),
}
# The port has no storage, so the files are loaded into RAM and mounted from there.
LOADER = """
import io, sys, uctypes, vfs
class MemoryFileSystem:
    def mount(self, *arguments): pass
    def chdir(self, path): pass
    def stat(self, path):
        if path.lstrip("/") not in EXTENTS: raise OSError(2)
        return (0x8000,) + (0,) * 9
    def open(self, path, mode):
        return io.BytesIO(uctypes.bytes_at(*EXTENTS[path.lstrip("/")]))
vfs.mount(MemoryFileSystem(), "/")
import script
"""
TIMEOUT_SECONDS = 120


def require_build_output(name):
    """Return the path of a file that .ci/build-micropython writes, or skip the test."""
    path = ROOT / ".tools" / "micropython" / name
    return path if path.exists() else skip_missing_tool(f"{name} (.ci/build-micropython)")


def run_qemu_port(architecture, script, directory):
    """Return the script's output. This port has 32-bit viper words and single-precision floats."""
    program, options, address = MACHINES[architecture]
    (directory / "script.py").write_text(script, encoding="utf-8")
    image, extents = b"", {}
    for path in filter(lambda path: path.suffix != ".img", directory.glob("*.*")):
        extents[path.name] = address + len(image), path.stat().st_size
        image += path.read_bytes()
    (directory / "files.img").write_bytes(image)
    command = [require_program(program), *options, "-semihosting", "-serial", "stdio"]
    command += ["-display", "none", "-monitor", "none"]
    command += ["-kernel", require_build_output(f"{architecture}.elf")]
    command += ["-device", f"loader,file=files.img,addr={address},force-raw=on"]
    # In the raw REPL, Ctrl-D runs the input, and ends both its output and its traceback.
    keys = f"\r\r\x01EXTENTS = {extents}{LOADER}\x04import machine; machine.reset()\x04"
    reply = run_command(*command, input=keys.encode(), cwd=directory, timeout=TIMEOUT_SECONDS)
    output, traceback, _ = reply.decode().partition(">OK")[2].replace("\r\n", "\n").split("\x04")
    assert not traceback, traceback
    return output
