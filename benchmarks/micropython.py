"""Each form of a module on the Pico's firmware in rp2040py. Run: python -m benchmarks.micropython

.ci/build-micropython builds that firmware.
"""

import struct
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import m2cgen
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from kilofit.boards.toolchains.mpy_cross import precompile_sources
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.native_module import write_native_module
from kilofit.trainer import from_sklearn
from kilofit.trainer.model.model import Model

from .datasets import load_splits
from .report import format_table, render_template

ROOT = Path(__file__).parents[1]
FIRMWARE = ROOT / ".tools" / "micropython" / "pico.uf2"
# In flash, between the firmware and its file system.
DATA_ADDRESS = 0x10060000
UF2_MAGIC, UF2_END_MAGIC, UF2_PAYLOAD_SIZE = (0x0A324655, 0x9E5D5157), 0x0AB16F30, 256
ROW_COUNT = 40
M2CGEN_PREDICT = """
def predict(x):
    scores = score(x)
    return scores.index(max(scores))
"""


class Case(NamedTuple):
    name: str
    model: Model
    rows: np.ndarray
    input: str
    forms: tuple[str, ...]
    # The scikit-learn model, for m2cgen.
    estimator: Any = None


def generate_cases() -> Iterator[Case]:
    splits = {split.name: split for split in load_splits()}
    for name, split in splits.items():
        tree = DecisionTreeClassifier(max_depth=10, random_state=0).fit(
            split.train_x, split.train_y
        )
        model, rows = from_sklearn(tree, split.train_x), split.test_x[:ROW_COUNT]
        forms = "native", "viper", "portable", "m2cgen", "portable, list", "m2cgen, list"
        yield Case(f"Tree, {name}", model, rows, "float", forms, tree)
    digits = splits["digits"]
    estimators = {
        "Forest, digits": RandomForestClassifier(10, max_depth=6, random_state=0),
        "MLP 64-16-10, digits": MLPClassifier((16,), random_state=0),
    }
    for name, estimator in estimators.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = from_sklearn(estimator.fit(digits.train_x, digits.train_y), digits.train_x)
        yield Case(name, model, digits.test_x[:ROW_COUNT], "int16", ("native", "viper"))
    model = Model.load(ROOT / "tests" / "stored" / "spectrum.json")
    assert model.window
    shape = model.window.size, len(model.io_schema.features)
    samples = np.random.default_rng(0).integers(-1000, 1000, shape).astype(np.float32)
    yield Case(f"Spectrum, {len(samples)} samples", model, samples, "int16", ("native", "viper"))


def compile_module(case: Case, form: str, directory: Path) -> bytes:
    options = EmitOptions(
        "micropython", "model", "size" if "portable" in form else "speed", case.input
    )
    if form == "native":
        return write_native_module(case.model, options, directory).read_bytes()
    if "m2cgen" in form:
        source = m2cgen.export_to_python(case.estimator) + M2CGEN_PREDICT
    else:
        source = emit_sources(case.model, options)["model.py"]
    return precompile_sources("model.py", source.encode(), "armv6m")


def encode_uf2_blocks(data: bytes, address: int) -> Iterator[bytes]:
    for offset in range(0, len(data), UF2_PAYLOAD_SIZE):
        header = *UF2_MAGIC, 0, address + offset, UF2_PAYLOAD_SIZE, 0, 0, 0
        payload = data[offset : offset + UF2_PAYLOAD_SIZE]
        yield struct.pack("<8I476sI", *header, payload, UF2_END_MAGIC)


def measure_form(case: Case, form: str) -> str:
    """Return the microseconds per result and the module's heap bytes, as a table's cell."""
    rows = case.rows.astype(np.float32 if case.input == "float" else np.int16)
    with TemporaryDirectory() as name:
        directory = Path(name)
        module = compile_module(case, form, directory)
        blocks = encode_uf2_blocks(module + rows.tobytes(), DATA_ADDRESS)
        (directory / "pico.uf2").write_bytes(b"".join([FIRMWARE.read_bytes(), *blocks]))
        timer = render_template(
            "timer.py.j2",
            address=DATA_ADDRESS,
            module_size=len(module),
            typecode=rows.dtype.char,
            row_size=rows[0].nbytes,
            row_count=len(rows),
            use_lists=form.endswith("list"),
            is_stream=bool(case.model.window),
        )
        (directory / "timer.py").write_text(timer, "utf-8")
        command = [
            sys.executable,
            "-m",
            "rp2040py",
            "micropython",
            "--image",
            "pico.uf2",
            "timer.py",
        ]
        result = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    heap_bytes, microseconds, *labels = map(int, result.stdout.splitlines()[-1].split())
    expected = case.model.classify(case.model.extract_features(case.rows)).classes
    if not np.array_equal(labels, expected):
        raise AssertionError(f"The {form} form of {case.name} differs from the host.")
    return f"{microseconds / len(labels):,.1f} µs, {heap_bytes / 1000:.1f} KB"


def run_benchmark(name_filter: str = "") -> str:
    cases = [case for case in generate_cases() if name_filter in case.name]
    forms = dict.fromkeys(form for case in cases for form in case.forms)
    rows = [
        [case.name, *(measure_form(case, form) if form in case.forms else "" for form in forms)]
        for case in cases
    ]
    return format_table(["Model", *forms], rows)


if __name__ == "__main__":
    print(run_benchmark(*sys.argv[1:2]))
