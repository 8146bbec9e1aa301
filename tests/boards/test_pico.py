"""The Raspberry Pi Pico's own MicroPython firmware in rp2040py, with its USB serial port."""

import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
from mpremote.transport_serial import SerialTransport
from typer.testing import CliRunner

from kilofit.boards.toolchains.mpy_cross import precompile_sources
from kilofit.cli.main import app
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import make_stump_model
from support.qemu_ports import require_build_output


@contextmanager
def start_pico():
    """Yield the path of the emulated board's serial port."""
    command = [sys.executable, "-m", "rp2040py", "micropython", "--pty"]
    command += ["--image", require_build_output("pico.uf2")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            matches = (re.search(r"listening on (\S+)", line) for line in process.stdout)
            yield next(filter(None, matches))[1]
        finally:
            process.kill()


def run_kilofit(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_flash_installs_native_module_and_every_form_matches_host(tmp_path):
    # The threshold is a denormal, which the Pico's float routines treat as zero.
    model = make_stump_model(Schema([Feature("x")], ["low", "high"]))
    model.kernel.trees[0][0].threshold = 0x10000
    model.save(tmp_path / "model.json")
    rows = model.generate_test_vectors("float")
    with start_pico() as port:
        options = tmp_path / "model.json", "--board", "pico", "--port", port
        run_kilofit("flash", *options)
        report = json.loads(run_kilofit("verify", *options, "--json"))
        assert report["mismatches"] == 0

        with closing(SerialTransport(port)) as repl:
            repl.enter_raw_repl()
            repl.exec("import kilofit_model; from array import array")
            assert repl.eval("hasattr(kilofit_model, '_bind_functions')")
            repl.exec(f"rows = [array('f', row) for row in {[row.tobytes() for row in rows]}]")
            for optimize in ("size", "speed"):
                (source,) = emit_sources(
                    model, EmitOptions("micropython", optimize, optimize)
                ).values()
                module = precompile_sources(optimize, source.encode(), "armv6m")
                repl.fs_writefile(f"{optimize}.mpy", module)
                labels = repl.eval(f"list(map(__import__('{optimize}').predict, rows))")
                np.testing.assert_array_equal(labels, model.classify(rows).classes)
