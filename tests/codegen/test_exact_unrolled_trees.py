"""Unrolled trees give the host's classes: their assembly, their counters and their early exits."""

import numpy as np
import pytest
from msgspec.structs import replace

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.codegen.packing.tree_ensemble import PackedForest
from kilofit.harness.measure import profile_model
from kilofit.trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.model.thresholds import INFINITY_KEY
from support.devices import require_board
from support.native import STRICT_FLAGS, compute_host_results, compute_native_results, run_command
from support.random_models import RandomSource, generate_random_rows, make_random_tree
from support.tools import require_program

# High halfwords at the limits of the sign, of the exponent and of NaN, and beside them.
HIGH_HALFWORDS = [0x0000, 0x0081, 0x00FF, 0x3F00, 0x3F80, 0x3F81, 0x3F82, 0x3FFF, 0x7F00, 0x7F7F]
LOW_HALFWORDS = [0x0001, 0x0100, 0x80FF, 0xFFFF]
# The micro:bit built with GCC, which gets other code than Clang does.
GCC_MICROBIT = "microbit-gcc"


def assert_device_matches_host(model, board_name, rows, input_type="float"):
    options = EmitOptions(optimize="speed", input=input_type)
    if board_name == GCC_MICROBIT:
        require_program("arm-none-eabi-gcc")
        board = replace(require_board("microbit"), toolchain="arm-gcc")
    else:
        board = require_board(board_name)
    profile = profile_model(model, board, options, [rows])
    np.testing.assert_array_equal(profile.predictions, model.classify(rows).classes)
    return profile


def make_schema(feature_count, class_count):
    features = [Feature(f"x{index}", [], int16=True) for index in range(feature_count)]
    return Schema(features, [f"c{index}" for index in range(class_count)], label="label")


def make_threshold_chain(thresholds, row_count):
    """Return a tree in which the feature i decides between the class i + 1 and the next test.

    Each threshold is tested twice, once with each direction for missing values.
    """
    nodes = []
    for index, threshold in enumerate(np.repeat(thresholds, 2).tolist()):
        default = index % 2
        children = [2 * index + 1, 2 * index + 2][:: 1 if default else -1]
        split = Node(0, 0, [], children, index, threshold, default_child=default)
        nodes += [split, Node(index + 1, 255)]
    schema = make_schema(2 * len(thresholds), 2 * len(thresholds) + 1)
    for node in nodes[::2]:
        node.counts = [row_count if node.feature else 10**6] + [0] * (len(schema.classes) - 1)
    return Model(learner="tree", schema=schema, kernel=TreeEnsemble([[*nodes, Node(0, 255)]]))


@pytest.mark.parametrize(
    ("board_name", "is_cold"), [("mega", False), ("mega", True), ("microbit", False)]
)
def test_32_bit_comparisons_are_exact_at_ties_and_nans(board_name, is_cold):
    lows = np.resize(LOW_HALFWORDS, len(HIGH_HALFWORDS))
    magnitudes = np.array(HIGH_HALFWORDS) << 16 | lows
    model = make_threshold_chain([*magnitudes, *-magnitudes], 1 if is_cold else 10**6)
    source = emit_sources(model, EmitOptions(optimize="speed"))["model.c"]
    assert ("cold_conditions" in source) == is_cold
    rows = []
    for node in model.kernel.trees[0][:-1:2]:
        high, low = divmod(abs(node.threshold), 1 << 16)
        highs = [high, high + 1, high | 0x7F00, high & 0xFF, 0, 0x7F80, 0x7F81, 0x7FFF]
        for bits in {h << 16 | part for h in highs for part in (0, low - 1, low, 0xFFFF)}:
            for sign in (0, 1 << 31):
                # NaNs fail every other test.
                rows.append(np.full(len(model.schema.features), 0x7FC00000, np.uint32))
                rows[-1][node.feature] = bits | sign
    assert_device_matches_host(model, board_name, np.array(rows).view(np.float32))


def make_weighted_forest(class_count, tree_count):
    """Return a forest like an imported one: sparse votes, frequent ties and skewed row counts."""
    random, schema = RandomSource(class_count), make_schema(40, class_count)
    trees = [make_random_tree(random, schema, 21, True, True) for _ in range(tree_count)]
    for node in (node for tree in trees for node in tree):
        node.counts = [random.choose_from(1, 2, 100)] * class_count
        node.threshold |= abs(node.threshold) < INFINITY_KEY and random.draw_below(4) > 0
        if node.votes:
            node.votes = [0] * class_count
            for votes in random.choose_from([255], [255], [128, 127], [85, 85, 85], [254, 1]):
                node.votes[random.choose_from(0, class_count - 1, node.label)] += votes
    return Model(learner="forest", schema=schema, kernel=TreeEnsemble(trees))


@pytest.mark.parametrize("board_name", ["mega", "microbit", GCC_MICROBIT])
@pytest.mark.parametrize(
    ("class_count", "input_type"),
    [
        (2, "float"),
        (2, "int16"),
        (3, "float"),
        (7, "int16"),
        (12, "float"),
        (13, "float"),
        (26, "int16"),
    ],
)
def test_weighted_forest_matches_host(board_name, class_count, input_type):
    model = make_weighted_forest(class_count, 6)
    rows = generate_random_rows(model, 0, 400, input_type)
    assert_device_matches_host(model, board_name, rows, input_type)


@pytest.mark.parametrize(("class_count", "tree_count"), [(13, 2), (255, 3), (3, 129)])
def test_sparse_votes_give_the_hosts_scores(class_count, tree_count, tmp_path):
    model, options = make_weighted_forest(class_count, tree_count), EmitOptions(optimize="speed")
    assert "leaf_votes" in emit_sources(model, options)["model.c"]
    rows = generate_random_rows(model, 0, 400)
    actual = compute_native_results(model, options, rows, tmp_path)
    np.testing.assert_array_equal(actual, compute_host_results(model, rows))


def test_int16_comparisons_are_exact_on_thumb():
    thresholds = [-32767, -513, -256, -255, 255, 256, 257, 511, 32512, 32767]
    # Two features for each threshold: one that an immediate offset reaches, and one past those.
    splits = [(first + i, t) for first in (0, 30) for i, t in enumerate(thresholds)]
    schema, nodes, rows = make_schema(40, 3), [], []
    for feature, threshold in splits:
        bits = int(np.float32(abs(threshold)).view(np.int32))
        key = bits if threshold > 0 else ~bits
        children = [len(nodes) + 2, len(nodes) + 1]
        nodes += [Node(0, 0, [], children, feature, key), Node(1, 255, votes=[0, 255, 0])]
        for value in (-32768, threshold - 256, threshold - 1, threshold, threshold + 255, 32767):
            rows.append(np.full(40, -32768, np.float32))
            rows[-1][feature] = np.clip(value, -32768, 32767)
    trees = [[*nodes, Node(0, 255, votes=[255, 0, 0])]] * 2
    model = Model(learner="forest", schema=schema, kernel=TreeEnsemble(trees))
    profile = assert_device_matches_host(model, GCC_MICROBIT, np.array(rows), "int16")
    assert profile.predictions[2::6].max() == 0 and profile.predictions[3::6].min() == 1


@pytest.mark.parametrize("class_count", [2, 5])
def test_forest_exits_once_decided(class_count):
    def make_stump(votes):
        leaves = [Node(0, 255, votes=[*pair, *[0] * (class_count - 2)]) for pair in votes]
        return [Node(0, 0, [], [1, 2], 0, 0x3F800000), *leaves]

    trees = [make_stump([(250, 5), (130, 125)])] * 19 + [make_stump([(250, 5), (0, 255)])]
    model = Model(learner="forest", schema=make_schema(1, class_count), kernel=TreeEnsemble(trees))
    profile = assert_device_matches_host(model, "uno", np.float32([[0], [2]]))
    assert profile.predictions.tolist() == [0, 1]
    assert profile.cycles[0] < 0.7 * profile.cycles[1]


def test_counters_are_used_only_while_they_cannot_overflow():
    for tree_count, has_counters in ((128, True), (129, False)):
        model = make_weighted_forest(3, 1)
        kernel = TreeEnsemble(model.kernel.trees * tree_count)
        packed = PackedForest(kernel, model.schema, EmitOptions(optimize="speed"))
        assert bool(packed.counters) == has_counters


@pytest.mark.parametrize(
    "compiler",
    [
        "avr-gcc -O0 -mmcu=atmega2560 -std=c99",
        "avr-gcc -O3 -mmcu=atmega328p -std=c99",
        "avr-g++ -Os -mmcu=atmega328p -x c++ -std=c++11",
        "arm-none-eabi-gcc -O0 -mcpu=cortex-m0 -ffreestanding -std=c99",
        "arm-none-eabi-gcc -O3 -mcpu=cortex-m0 -ffreestanding -fPIC -std=c99",
        "gcc -O2 -std=c99",
    ],
)
def test_assembly_and_fixed_registers_compile_cleanly(compiler, tmp_path):
    program, *flags = compiler.split()
    for class_count, input_type in ((12, "float"), (11, "int16"), (17, "int16")):
        options = EmitOptions(optimize="speed", input=input_type)
        write_sources(emit_sources(make_weighted_forest(class_count, 3), options), tmp_path)
        run_command(require_program(program), *flags, *STRICT_FLAGS, "-c", "model.c", cwd=tmp_path)
