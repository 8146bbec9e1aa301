"""`kilofit run` in an unusual host environment."""

import json
import os

from support.tools import EXAMPLES, run_installed_kilofit


def test_run_supports_c_locale_unwritable_cache_and_non_ascii_paths(tmp_path):
    directory = tmp_path / "déjà vu"
    directory.mkdir()
    data = directory / "ïris.csv"
    data.write_bytes((EXAMPLES / "iris.csv").read_bytes().replace(b"setosa", "花".encode()))
    environment = os.environ | {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONWARNDEFAULTENCODING": "1",
        "PYTHONWARNINGS": "always::EncodingWarning",
        "TMPDIR": str(directory),
        # A path below a regular file is unwritable, even for root.
        "XDG_CACHE_HOME": str(data / "cache"),
    }
    result = run_installed_kilofit("run", data, "--json", env=environment)
    assert result.returncode == 0 and "EncodingWarning" not in result.stderr, result.stderr
    report = json.loads(result.stdout)
    assert report["samples"] > 150 and report["mismatches"] == 0
    assert list(directory.iterdir()) == [data]
