"""The MicroPython serial loop on real interpreters, compared with the host and the C loop."""

import random
import re
import zlib
from functools import cache

import numpy as np
import pytest

from kilofit.boards.emulators import unix_port
from kilofit.codegen.emit import write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.firmware import build_firmware, emit_micropython_program
from kilofit.harness.link import Link
from kilofit.harness.protocol import encode_frame, parse_reply
from kilofit.harness.verify import verify_model
from kilofit.trainer.common.formatting import escape_unprintable
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import make_stump_model, require_board, train_penguin_model
from support.interpreters import run_unix_port, run_wasm_port
from support.random_models import generate_random_rows
from support.serial_lines import (
    BOUNDARY_NUMBERS,
    CATEGORIES,
    FUZZ_SCALE,
    SCHEMA,
    build_c_loop,
    generate_fuzzed_lines,
    generate_number_strings,
    parse_model_inputs,
    to_float_bits,
)

# Like the C loop's driver, prints each input vector as "<bits bits>", and "[scores]" for each
# predict_scores call, before the reply.
DRIVER = """
import io, kilofit_main, kilofit_model as model, kilofit_serial as loop
from array import array

class Sink:
    prefix = ""
    def write(self, data):
        print(self.prefix + data.decode().rstrip("\\r\\n"))
        self.prefix = ""

def trace_classify(x, classify=model.classify):
    words = array("I" if model.TYPECODE == "f" else "H", bytes(x))
    sink.prefix = "<%s>" % " ".join("%x" % word for word in words)
    return classify(x)

def trace_predict_scores(x, predict_scores=model.predict_scores):
    sink.prefix += "[scores]"
    return predict_scores(x)

sink, model.classify, model.predict_scores = Sink(), trace_classify, trace_predict_scores
handler = loop.ProtocolHandler(model, kilofit_main.LABELS)
try:
    loop.serve_lines(handler, open("input.bin", "rb"), sink)
except KeyboardInterrupt:
    print("interrupted")
"""


def build_micropython_loop(directory, interpreter=run_unix_port, input="float"):
    """Write the loop's files. Returns a function from the input bytes to the reply lines."""
    options, board = EmitOptions("micropython", input=input), require_board("micropython")
    sources = emit_micropython_program(make_stump_model(SCHEMA), options, board)
    # A subdirectory holds the sources of the native module.
    write_sources({name: text for name, text in sources.items() if "/" not in name}, directory)

    def send_lines(data):
        (directory / "input.bin").write_bytes(data.encode() if isinstance(data, str) else data)
        return interpreter(DRIVER, directory).splitlines()

    return send_lines


@pytest.fixture(scope="module")
def get_c_loop(tmp_path_factory):
    """Return a function from the input type to the C loop, which it compiles once."""
    return cache(lambda input: build_c_loop(tmp_path_factory.mktemp(input), input=input))


def strip_timing(line):
    """Return the reply without its duration or timer frequency, which differ between loops."""
    if reply := parse_reply(line.encode()):
        timing_index = {"H": 3, "A": 4, "S": 4}.get(reply.kind)
        fields = [field for index, field in enumerate(reply.fields) if index != timing_index]
        return line.partition("@")[0], reply.kind, reply.sequence, fields
    return re.sub(r"\d+ us\)$", "", line)


@pytest.mark.parametrize(("interpreter", "count"), [(run_unix_port, 10_000), (run_wasm_port, 1000)])
def test_typed_numbers_parse_to_host_float_bits(interpreter, count, tmp_path):
    texts = [
        *BOUNDARY_NUMBERS,
        *generate_number_strings(np.random.default_rng(0), count * FUZZ_SCALE),
    ]
    lines = build_micropython_loop(tmp_path, interpreter)(
        "".join(f"{text},int\n" for text in texts)
    )
    pairs = zip(texts, lines, strict=True)
    assert [
        text for text, line in pairs if parse_model_inputs(line)[0] != to_float_bits(text)
    ] == []


@pytest.mark.parametrize("input", ["float", "int16"])
def test_replies_to_fuzzed_lines_match_c_loop(input, get_c_loop, tmp_path):
    send_to_c, send_to_micropython = (
        get_c_loop(input),
        build_micropython_loop(tmp_path, input=input),
    )
    rng = random.Random(1)
    names = ['"' + name.replace('"', '""').replace("\n", " ") + '"' for name in CATEGORIES]
    for _ in range(FUZZ_SCALE):
        # Byte 0 is SERIAL_LOST in the C loop, and byte 3 is Ctrl-C in MicroPython.
        lines = [line.translate(None, b"\0\3") for line in generate_fuzzed_lines(rng, 8000)]
        lines += [line[:12] + b"," + rng.choice(names).encode() for line in lines[:4000]]
        lines += [
            f"{number}\t{name} ,".encode() for number in BOUNDARY_NUMBERS for name in names[:3]
        ]
        lines += [b"1" * 70_000 + b",int", b"1," * 30_000, b"@" * 70_000]
        # A corrupted frame can leave the loops in different states, so a hello precedes each line.
        lines = [line for line in lines if line.strip(b" ")]
        input_bytes = b"".join(
            encode_frame("h 0") + line + rng.choice([b"\r", b"\n", b"\r\n"]) for line in lines
        )
        for line, micropython_reply, c_reply in zip(
            lines, send_to_micropython(input_bytes)[1::2], send_to_c(input_bytes)[1::2], strict=True
        ):
            assert strip_timing(micropython_reply) == strip_timing(c_reply), line


def test_each_fuzzed_line_gets_one_reply_and_loop_recovers(tmp_path):
    send_lines, rng = build_micropython_loop(tmp_path), random.Random(2)
    for _ in range(FUZZ_SCALE):
        lines = [line.replace(b"\3", b"\4") for line in generate_fuzzed_lines(rng, 10_000)]
        replies = send_lines(b"\n".join([*lines, b"2,int\n"]))
        assert len(replies) == len(lines) + 1
        assert replies[-1].startswith("<40000000 0>yes (confidence 0.50, ")


@pytest.mark.parametrize("kind", ["x", "s"])
def test_resent_frame_runs_model_once(kind, get_c_loop, tmp_path):
    bodies = ["x 1 0 4 0", "h 2", "x 3 1 0", "x 4 0 4", "x 4 0 4", "x 5 1 3f8", "x 5 1 3f8"]
    input_bytes = b"".join(encode_frame(body.replace("x", kind)) for body in bodies)
    lines = build_micropython_loop(tmp_path)(input_bytes)
    assert list(map(strip_timing, lines)) == list(
        map(strip_timing, get_c_loop("float")(input_bytes))
    )
    assert [parse_model_inputs(line) for line in lines if line[0] == "<"] == [
        [to_float_bits(2), to_float_bits(1)]
    ]


def test_ctrl_c_interrupts_except_once_within_frame(tmp_path):
    send_lines = build_micropython_loop(tmp_path)
    assert send_lines(b"@h\x031*0\n") == ["error: damaged frame"]
    for input_bytes in (b"\x03\n", b"1,\x03\n", b"@h\x03\x03\n"):
        assert send_lines(input_bytes) == ["interrupted"]


def test_fallback_crc32_matches_zlib(tmp_path):
    build_micropython_loop(tmp_path)
    data = bytes(range(256))
    script = f"import kilofit_serial; print(kilofit_serial.compute_crc32({data}))"
    assert int(run_wasm_port(script, tmp_path)) == zlib.crc32(data)


def test_serve_restores_keyboard_interrupt(tmp_path):
    build_micropython_loop(tmp_path)
    script = """
import io, kilofit_main, kilofit_serial as loop
class Board:
    platform, stdin, stdout = "rp2", io.BytesIO(b"\\x03"), None
    kbd_intr = staticmethod(print)
loop.sys = loop.micropython = Board
try:
    kilofit_main.serve()
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_unix_port(script, tmp_path).split() == ["-1", "3", "interrupted"]


def test_typed_reply_escapes_label():
    name = "温度 🙂 \"'\\%s{0} two\nlines\x1b[31m\u202e\0"
    schema = Schema([Feature(name), Feature(name + "2", [name])], [name + "1", name])
    firmware = build_firmware(make_stump_model(schema), require_board("pico"))
    with unix_port.emulate_image(firmware.image) as port:
        port.timeout = 20
        port.write(b"2,?\n")
        assert port.readline().decode().startswith(f"{escape_unprintable(name)} (confidence 0.50")


def test_10000_rows_verify_with_1_percent_of_lines_corrupted():
    model, rng = train_penguin_model()[0], random.Random(0)
    with unix_port.emulate_image(build_firmware(model, require_board("pico")).image) as port:
        write = port.write

        def write_corrupted(line):
            if len(line) > 1 and rng.random() < 0.01:
                index = rng.randrange(1, len(line) - 1)
                line = (
                    line[:index] + rng.choice([b"", b"\3", b"\4", b"\n", b"00"]) + line[index + 1 :]
                )
            return write(line)

        port.write = write_corrupted
        link = Link(port)
        result = verify_model(
            link, model, rows=generate_random_rows(model, 0, 10_000), boundary_timeout=0
        )
    assert result.data.sent_count == 10_000 and result.mismatches == [] and link.resend_count > 50
