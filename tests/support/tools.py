"""Repository paths, and the external programs that tests run."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# Importing these takes most of a short command's time, so commands fork from a process that has.
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    ["jinja2", "pandas", "pytest", "rich.table", "sklearn.cluster", "sklearn.ensemble", "typer"]
)


def skip_missing_tool(name):
    """Skip the test. In CI, where every tool must be installed, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")


def require_program(program):
    """Return the path of `program`, or skip the test."""
    return shutil.which(program) or skip_missing_tool(program)


def run_kilofit(*arguments, **options):
    """Run the command in a new process, and return its CompletedProcess with text output."""
    return run_python("from kilofit.cli.main import main; main()", *arguments, **options)


def run_python(code, *arguments, cwd=".", input="", env=os.environ):
    """Run `code` like `python -c` in a new process, and return its CompletedProcess."""
    arguments = ["kilofit", *map(str, arguments)]
    with TemporaryDirectory() as directory:
        streams = [Path(directory, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(input.encode())
        process = _FORK_SERVER.Process(
            target=_execute_code, args=(code, arguments, cwd, dict(env), streams)
        )
        process.start()
        process.join()
        outputs = (stream.read_text("utf-8") for stream in streams[1:])
        return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)


def _execute_code(code, arguments, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv, sys.stdin = arguments, os.fdopen(0, closefd=False)
    exec(code, {"__name__": "__main__"})


def run_installed_kilofit(*arguments, **options):
    """Run the installed command, and return its CompletedProcess with text output."""
    command = shutil.which("kilofit", path=Path(sys.executable).parent)
    return subprocess.run(
        [command, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
