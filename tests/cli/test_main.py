"""The global options, and start-up imports."""

import subprocess
import sys
import tomllib

import pytest

from support.tools import ROOT, run_installed_kilofit

PRINT_LOADED_MODULES = """
import sys
from kilofit.cli.main import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


def test_version_matches_project_metadata():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    result = run_installed_kilofit("--version")
    assert (result.returncode, result.stdout) == (0, f"kilofit {project['version']}\n")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["--version"]])
def test_help_and_version_import_no_numeric_library(arguments):
    command = [sys.executable, "-c", PRINT_LOADED_MODULES, *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    modules = set(result.stderr.split())
    assert "kilofit.cli.commands.tune" in modules
    assert not modules & {"numpy", "pandas", "sklearn", "scipy", "matplotlib"}
