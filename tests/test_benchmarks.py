"""The device benchmark runs, and kilofit beats its peers in it."""

import re
import shutil
import sys
from importlib.util import find_spec

from support.devices import require_board
from support.native import run_command
from support.tools import ROOT, require_program, skip_missing_tool


def test_device_benchmark_measures_every_case_and_updates_docs(tmp_path):
    if not find_spec("emlearn"):
        skip_missing_tool("The benchmark extra")
    require_board("uno")
    require_program("arm-none-eabi-gcc")
    shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path)
    run_command(
        sys.executable, "-m", "benchmarks", "devices", "--table=iris", "--docs", tmp_path, cwd=ROOT
    )
    page = (tmp_path / "benchmarks.md").read_text("utf-8")
    pattern = r"\| \w[^|]*, (speed|size) \| [^|]+ \| ([\d.]+)× \| [\d.]+× \| ([\d.]+)× .* \| 1 \|"
    same_model, own_training = (
        [(goal, float(speedup), float(flash)) for goal, speedup, flash in re.findall(pattern, part)]
        for part in page.split("### Each tool's own training")
    )
    assert (len(same_model), len(own_training)) == (16, 12)
    assert all(speedup > 1.5 for goal, speedup, _ in same_model if goal == "speed")
    assert all(flash < 1 for goal, _, flash in same_model if goal == "size")
    assert all(speedup > 1 > flash for _, speedup, flash in own_training)
    assert "<svg" in (tmp_path / "benchmarks.svg").read_text("utf-8")
