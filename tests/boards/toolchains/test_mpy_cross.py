"""Compilation with mpy-cross, and the heap usage of the result."""

import numpy as np
import pytest

from kilofit.boards.board import load_board
from kilofit.boards.flashers import mpremote
from kilofit.boards.image import MemoryLimitError
from kilofit.boards.toolchains import mpy_cross
from kilofit.boards.toolchains.mpy_cross import (
    ARCHITECTURES,
    InterpreterCapabilities,
    precompile_sources,
    prepare_modules,
)
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.codegen.packing.tree_ensemble import VIPER_COMPARISONS
from kilofit.harness import protocol
from kilofit.harness.firmware import build_firmware
from kilofit.trainer.model.kernels.nearest_neighbors import NearestNeighbors
from kilofit.trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.quantizer import FeatureQuantizer, Quantizer
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import (
    build_micropython_firmware,
    require_board,
    train_penguin_model,
)
from support.interpreters import run_unix_port, run_wasm_port
from support.random_models import make_random_model
from support.repl_board import start_repl_board


def make_large_model(kind, size):
    """Return a model whose tables take slightly more than `size` bytes."""
    rng = np.random.default_rng(0)
    if kind == "knn":
        rows = rng.integers(0, 256, (size // 20, 20)).tolist()
        quantizer = Quantizer([FeatureQuantizer(feature, 1, 0, high=255) for feature in range(20)])
        kernel = NearestNeighbors(quantizer, rows, rng.integers(0, 2, len(rows)).tolist(), k=5)
    else:
        splits = size // 9
        nodes = [Node(i % 2, i % 256) for i in range(2 * splits + 1)]
        for i, node in enumerate(nodes[:splits]):
            node.children, node.feature, node.threshold = [2 * i + 1, 2 * i + 2], i % 20, 0x3F800000
        kernel = TreeEnsemble([nodes])
    schema = Schema([Feature(f"x{i}") for i in range(20)], ["no", "yes"])
    return Model(learner=kind, schema=schema, kernel=kernel)


def test_model_exceeding_heap_is_rejected(tmp_path):
    model = make_large_model("knn", 110_000)
    with pytest.raises(MemoryLimitError, match="more than the 110,000"):
        build_firmware(model, load_board("esp32"))
    image = build_firmware(model, load_board("micropython")).image
    with (
        start_repl_board(tmp_path, "100K") as board,
        pytest.raises(MemoryLimitError, match="MemoryError"),
    ):
        mpremote.flash_image(image, board.port, None)
    assert not (tmp_path / "main.py").exists()


@pytest.mark.parametrize("optimize", ["size", "speed"])
@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("learner", ["knn", "tree"])
def test_30_kb_model_imports_in_100_kb_heap(learner, compiled, optimize, tmp_path):
    model = make_large_model(learner, 30_000)
    image = build_firmware(model, require_board("micropython"), optimize).image
    capabilities = InterpreterCapabilities.parse_output(
        run_unix_port(mpy_cross.CAPABILITIES_SCRIPT.read_text(), tmp_path).encode()
    )
    for name, content in prepare_modules(
        image, capabilities if compiled else InterpreterCapabilities(0, 1)
    ).items():
        (tmp_path / name).write_bytes(content)
    script = "import kilofit_model, kilofit_main; print(kilofit_model.predict([0] * 20))"
    assert image.files["kilofit_model.py"].count(b"\\x") > 30_000
    reply = run_unix_port(script, tmp_path, "-X", "heapsize=100K")
    assert int(reply) == model.classify(np.zeros((1, 20))).classes[0]


def test_interpreter_without_viper_gets_portable_model_with_same_fingerprint(tmp_path):
    capabilities = InterpreterCapabilities.parse_output(
        run_wasm_port(mpy_cross.CAPABILITIES_SCRIPT.read_text(), tmp_path).encode()
    )
    assert not capabilities.has_viper
    firmware = build_micropython_firmware("knn", "speed")
    for name, content in prepare_modules(firmware.image, capabilities).items():
        (tmp_path / name).write_bytes(content)
    model, rows = train_penguin_model("knn")
    words = protocol.encode_words(rows[0].view(np.uint32).tolist())
    sent = protocol.encode_hello(0) + protocol.encode_values(1, 0, words, 240)
    script = f"""
import io, kilofit_main, kilofit_model, kilofit_serial as loop
output = io.BytesIO()
handler = loop.ProtocolHandler(kilofit_model, kilofit_main.LABELS)
loop.serve_lines(handler, io.BytesIO({sent}), output)
print(output.getvalue().decode())
"""
    hello, reply = map(
        protocol.parse_reply, run_wasm_port(script, tmp_path).encode().strip().splitlines()
    )
    assert hello.fields[1] == firmware.fingerprint
    assert reply.fields[1:4] == [part[0] for part in model.classify(rows[:1])]


@pytest.mark.parametrize("revision", range(4))
@pytest.mark.parametrize("architecture", ["armv6m", "armv7emsp", "xtensawin", "rv32imc"])
def test_native_code_targets_reported_architecture_and_revision(architecture, revision):
    flags = ARCHITECTURES.index(architecture) << 2 | revision
    modules = prepare_modules(
        build_micropython_firmware("knn", "speed").image, InterpreterCapabilities(6 | flags << 8, 1)
    )
    if architecture == "rv32imc" and revision < 3:
        assert "kilofit_model.py" in modules
        return
    is_native = architecture.startswith("arm") and revision == 3
    if is_native:
        flags = ARCHITECTURES.index("armv6m") << 2 | revision
    assert modules["kilofit_model.mpy"][:4] == bytes([ord("M"), 6, flags, 31])
    assert (b"_bind_functions" in modules["kilofit_model.mpy"]) == is_native


@pytest.mark.parametrize("seed", range(20))
def test_viper_model_compiles_for_each_architecture(seed):
    options = EmitOptions("micropython", "model", "speed", "int16" if seed % 3 == 0 else "float")
    source = emit_sources(make_random_model(seed), options)["model.py"].encode()
    for architecture in ("armv6m", "armv7emsp", "xtensawin", "rv32imc"):
        assert precompile_sources("model.py", source, architecture)[2] >> 2 == ARCHITECTURES.index(
            architecture
        )


@pytest.mark.parametrize("revision", range(4))
@pytest.mark.parametrize("architecture", ["armv6m", "xtensawin"])
def test_largest_unrolled_tree_is_within_branch_range(architecture, revision):
    # The comparisons are nested, so the first branch spans them all. High indices take most code.
    nodes = []
    for n in range(VIPER_COMPARISONS):
        children = [2 * n + 2, 2 * n + 1]
        nodes += [
            Node(0, 0, children=children, feature=299 - n, threshold=0x3F810000, default_child=1)
        ]
        nodes += [Node(299 - n, 255)]
    schema = Schema([Feature(f"f{n}") for n in range(300)], [f"c{n}" for n in range(300)], "y")
    kernel = TreeEnsemble([[*nodes, Node(0, 255)]])
    model = Model(learner="tree", schema=schema, kernel=kernel)
    source = emit_sources(model, EmitOptions("micropython", optimize="speed"))["model.py"]
    assert "    " * VIPER_COMPARISONS + "if high16" in source
    assert (
        precompile_sources("model.py", source.encode(), architecture, revision)[2] & 3 == revision
    )
