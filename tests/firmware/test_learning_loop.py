"""The frames and typed labels of a learnable model, in the C and the MicroPython loops."""

import random
import re
import zlib

import pytest

from kilofit.codegen.backends.serial import emit_serial_glue
from kilofit.codegen.emit import write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.device_state import read_stored_state
from kilofit.harness.firmware import emit_micropython_program
from kilofit.harness.protocol import encode_frame, parse_reply
from kilofit.trainer.model.learning.state import LearningState
from support.devices import require_board
from support.interpreters import run_unix_port
from support.native import SANITIZE, STRICT_FLAGS, run_command
from support.serial_lines import FUZZ_SCALE, emit_loop_sources
from support.teaching import train_learnable_model
from support.tools import require_program

# Defines serial_open_storage(), as the sketch's serial_storage.cpp does.
C_DRIVER = """
#include <stdio.h>
#include "model.h"
#include "serial_loop.h"
static uint8_t memory[MODEL_STORAGE_SIZE];
static uint8_t read_byte(void *context, size_t address) { return ((uint8_t *)context)[address]; }
static void write_byte(void *context, size_t address, uint8_t value)
{
    ((uint8_t *)context)[address] = value;
}
void serial_open_storage(model_storage *storage)
{
    *storage = (model_storage){read_byte, write_byte, NULL, memory, 0, sizeof memory};
}
void port_write(uint8_t byte) { putchar(byte); }
void port_start_timer(void) {}
uint32_t port_stop_timer(void) { return 1; }
uint8_t port_ticks_per_microsecond(void) { return 1; }
int main(void)
{
    for (int byte; (byte = getchar()) != EOF;) serial_receive((uint8_t)byte);
    FILE *file = fopen("c_state.bin", "wb");
    return !fwrite(memory, sizeof memory, 1, file) || fclose(file);
}
"""
MICROPYTHON_DRIVER = """
import sys, kilofit_learning, kilofit_main, kilofit_model, kilofit_serial as loop
loop.count_ticks = kilofit_learning.count_ticks = lambda start, end: 1
handler = kilofit_learning.LearningHandler(kilofit_model, kilofit_main.LABELS)
loop.serve_lines(handler, open("input.bin", "rb"), sys.stdout.buffer)
"""


class Loops:
    """Both loops for one kind of model."""

    def __init__(self, kind, directory):
        self.model, self.directory = train_learnable_model(kind), directory
        board = require_board("micropython")
        sources = emit_micropython_program(self.model, EmitOptions("micropython"), board)
        write_sources(sources, directory)
        sources = emit_loop_sources(self.model, EmitOptions()) | {"driver.c": C_DRIVER}
        sources |= emit_serial_glue(self.model, EmitOptions("arduino"))
        for name, text in sources.items():
            (directory / name).write_text(text, encoding="utf-8")
        command = require_program("gcc"), "-std=c99", *STRICT_FLAGS, *SANITIZE, "-o", "loop"
        run_command(*command, "driver.c", "serial_loop.c", "model.c", cwd=directory)

    def send_lines(self, lines):
        """Return the replies of loops that start with empty storage, which must agree."""
        data = b"".join(line if isinstance(line, bytes) else f"{line}\n".encode() for line in lines)
        (self.directory / "input.bin").write_bytes(data)
        (self.directory / "kilofit_learned.bin").unlink(missing_ok=True)
        environment = {"ASAN_OPTIONS": "detect_leaks=0"}
        output = run_command("./loop", input=data, env=environment, cwd=self.directory)
        replies = output.decode().split("\r\n")[:-1]
        other_replies = run_unix_port(MICROPYTHON_DRIVER, self.directory).split("\r\n")[:-1]
        for line, reply, other_reply in zip(lines, replies, other_replies, strict=True):
            assert reply == other_reply, line
        return replies

    def read_saved_state(self):
        c_state, other_state = (
            read_stored_state(self.model, (self.directory / name).read_bytes())
            for name in ("c_state.bin", "kilofit_learned.bin")
        )
        assert c_state.to_bytes() == other_state.to_bytes()
        return c_state


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return {
        kind: Loops(kind, tmp_path_factory.mktemp(kind)) for kind in ("knn", "sliding", "whole")
    }


def assert_dialog(loops, dialog):
    lines, patterns = zip(*dialog, strict=True)
    for line, pattern, reply in zip(lines, patterns, loops.send_lines(lines), strict=True):
        assert re.match(pattern, reply), (line, reply)


def test_typed_rows_with_labels_are_learned(loops):
    invalid_name = "error: a new label needs at most 31 bytes"
    dialog = [
        ("1, 2, LOW", r"learned low \(example 1, saved\)$"),
        ("1, 2,", r"low \(confidence"),
        ("1, 2,,", "error: expected 2 values"),
        ("1, 2, low, 3", "error: expected 2 values with commas between, got 4"),
        ("1, x, cat", "error: value 2 is not a number"),
        *((f"1, 2, {name}", invalid_name) for name in ("x" * 32, "NA", "a\bb", "s 1 0*1234abcd")),
        ('100\t150\t"Big,  cät",', r"learned Big, cät \(new class, example 2, saved\)$"),
        ('100, 151, "big, cät"', r"learned Big, cät \(example 3, saved\)$"),
        ('101, 150, "big, cät"', "learned"),
        ("100, 150", r"Big, cät \(confidence"),
        ("1, 2, dog", "error: the label is new, and no spare class is free"),
    ]
    assert_dialog(loops["knn"], dialog)
    expected = LearningState(loops["knn"].model)
    rows = [[1, 2], [100, 150], [100, 151], [101, 150]]
    expected.learn_examples(rows, [1, *[expected.add_class("Big, cät")] * 3])
    assert loops["knn"].read_saved_state().to_bytes() == expected.to_bytes()


def test_typed_label_applies_to_the_window_that_its_sample_completes(loops):
    dialog = [("1, 2, unused", r"\.\.\.$")] * 5 + [("1, 2, cat", r"learned cat \(new class")]
    dialog += [("1, 2", r"\.\.\.$")] * 2 + [("1, 2", r"\w+ \(confidence")]
    assert_dialog(loops["sliding"], dialog)
    assert loops["sliding"].read_saved_state().example_count == 1


def test_typed_label_follows_the_end_of_a_recording(loops):
    dialog = [
        ("end, cat", "error: the recording has no samples"),
        ("100, 150", r"\.\.\.$"),
        ("100, 150, cat", "error: a sample takes no label"),
        ("end, ?", "error: a new label"),
        ("END, cat", r"learned cat \(new class, example 1, saved\)$"),
        ("end", r"\.\.\.$"),
    ]
    assert_dialog(loops["whole"], dialog)
    expected = LearningState(model := loops["whole"].model)
    expected.learn_examples(model.extract_features([[100, 150]]), [expected.add_class("cat")])
    assert loops["whole"].read_saved_state().to_bytes() == expected.to_bytes()


def test_learn_frame_needs_a_new_input_and_the_current_count(loops):
    row, typed_row = "s {} 0 3f8 4", b"1, 2\n"
    bodies = ["l 1 0 0", "h 2", "l 3 0 0", row.format(4), "l 5 1 0", "l 6 0 0", "l 6 0 0"]
    bodies += ["l 7 1 0", row.format(8), "l 9 0 0", typed_row, "l a 1 0"]
    lines = [body if body == typed_row else encode_frame(body) for body in bodies]
    replies = [parse_reply(line.encode()) for line in loops["knn"].send_lines(lines)]
    assert replies[0].kind == "R"
    counts = [reply.fields[0] for reply in replies if reply and reply.kind == "L"]
    assert counts == [0, 0, 1, 1, 1, 1, 1]


def test_incomplete_state_is_never_used_or_saved(loops):
    bodies = ["h 0", "s 1 0 3f8 4", "l 2 0 0", "w 3 0 0 ffffffff 1 2 3", "q 4"]
    replies = loops["knn"].send_lines([encode_frame(body) for body in bodies])
    learned, incomplete, restored = (parse_reply(line.encode()).fields[:2] for line in replies[2:])
    assert learned == restored != incomplete
    assert learned[1] == zlib.crc32(loops["knn"].read_saved_state().to_bytes())


@pytest.mark.parametrize("kind", ["knn", "sliding", "whole"])
def test_replies_to_fuzzed_lines_agree(kind, loops):
    rng, lines = random.Random(0), []
    cells = ["", "1", " 2 ", "-30", "end", "low", "HIGH", "cat", '"a,b"', "?", "x" * 300, "*"]
    numbers = ["0", "0", "1", "2", "3", "21", "3f8", "ffffffff"]
    for index in range(1500 * FUZZ_SCALE):
        if rng.random() < 0.5:
            line = ",".join(rng.choices(cells[: rng.choice([4, 12])], k=rng.randint(1, 4)))
            lines.append(f"{line},{rng.choice(cells)}")
        else:
            fields = rng.choices(numbers, k=rng.choice([0, 0, 1, 2, 2, 6, 7]))
            # The loops may differ in what remains of a row after an invalid frame of values.
            request = rng.choice([" ".join([rng.choice("qlgw"), "{:x}", *fields]), "h {:x}"])
            lines.append(encode_frame(rng.choice([request, "s {:x} 0 4 42"]).format(index % 256)))
    assert sum(reply.startswith("learned") for reply in loops[kind].send_lines(lines)) > 0
