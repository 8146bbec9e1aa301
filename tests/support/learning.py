"""Random learnable models, and random sequences of calls to run on each target."""

import struct
from contextlib import suppress

import numpy as np
import serial
from msgspec.structs import replace

from kilofit.boards.emulators import simavr
from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.common.limits import ACCUMULATOR_LIMIT
from kilofit.trainer.model.kernels.naive_bayes import NaiveBayes
from kilofit.trainer.model.learning.rows import RowStore, find_row_shift
from kilofit.trainer.model.learning.settings import Learning
from kilofit.trainer.model.learning.state import LearningState
from support.devices import require_board
from support.native import SANITIZE, STRICT_FLAGS, run_command
from support.random_distances import DistanceCase
from support.random_models import RandomSource, generate_random_stream, make_random_model
from support.random_windows import make_random_windowed_model
from support.tools import require_program

# A call is its code and a signed argument. SET_INPUT's input follows, or ADD_CLASS's name.
SET_INPUT, FINISH, LEARN, ADD_CLASS, FORGET_CLASS, RESET, REPORT, STOP = range(8)
NEW_NAMES = ["new", "new 2", "ne", "温度", "x" * 31, "x" * 32, "x" * 40, ""]
# Both drivers write each result as an int32, and the state's bytes as they are.
C_DRIVER = """
#include "model.h"
#ifdef __AVR__
#include <avr/pgmspace.h>
static const uint8_t calls[] PROGMEM = {CALLS};
#define READ_CALL(index) pgm_read_byte(calls + (index))
static void write_byte(uint8_t byte) { while (!(UCSR0A & 1 << UDRE0)) {} UDR0 = byte; }
#else
#include <stdio.h>
static const uint8_t calls[] = {CALLS};
#define READ_CALL(index) calls[index]
static void write_byte(uint8_t byte) { putchar(byte); }
#endif
static void write_integer(int32_t value)
{
    for (int shift = 0; shift < 32; shift += 8) write_byte((uint8_t)((uint32_t)value >> shift));
}
static void read_bytes(void *destination, unsigned count)
{
    static unsigned index;
    for (unsigned i = 0; i < count; i++, index++) ((uint8_t *)destination)[i] = READ_CALL(index);
}
static model_learning_state learned;
static model_input x[MODEL_N_FEATURES];
#ifdef MODEL_PENDING
static model_state input[1];
#else
#define input x
#endif
static void report(void)
{
    uint8_t scores[MODEL_MAX_CLASSES];
    const model_result result = model_classify_learned(&learned, input);
    for (int i = 0; i < MODEL_MAX_CLASSES; i++) scores[i] = 0xA5;
    model_predict_scores_learned(&learned, input, scores);
    write_integer(model_predict_learned(&learned, input));
    write_integer(result.label == MODEL_MAX_CLASSES ? -1 : (int32_t)result.label);
    write_integer(result.confidence);
    write_integer(result.score);
    write_integer(model_classify(input).score);
    write_integer(model_classify(input).confidence);
    write_integer((int32_t)model_get_example_count(&learned));
    write_integer(model_get_class_count(&learned));
    for (int i = 0; i < MODEL_MAX_CLASSES; i++) write_byte(scores[i]);
    for (int i = MODEL_N_CLASSES; i <= MODEL_MAX_CLASSES; i++) {
        for (const char *c = model_get_learned_label(&learned, i); *c; c++) write_byte((uint8_t)*c);
    }
    for (int i = 0; i < MODEL_LEARNING_STATE_SIZE; i++) write_byte(learned.bytes[i]);
}
int main(void)
{
#ifdef __AVR__
    UCSR0B = 1 << RXEN0 | 1 << TXEN0;
    while (!(UCSR0A & 1 << RXC0)) {}
#endif
#ifdef MODEL_PENDING
    model_init(input);
#endif
    read_bytes(learned.bytes, 4);
    for (;;) {
        int16_t call[2];
        char name[64];
        read_bytes(call, sizeof call);
        if (call[0] == 0) read_bytes(x, sizeof x);
#ifdef MODEL_PENDING
        if (call[0] == 0) model_push(input, x);
#endif
#ifdef MODEL_WHOLE_RECORDINGS
        if (call[0] == 1) model_finish(input);
#endif
        if (call[0] == 2) write_integer(model_learn(&learned, input, call[1]));
        if (call[0] == 3) {
            read_bytes(name, (unsigned)call[1]);
            name[call[1]] = 0;
            write_integer(model_add_class(&learned, name));
        }
        if (call[0] == 4) write_integer(model_forget_class(&learned, call[1]));
        if (call[0] == 5) model_reset_learned(&learned);
        if (call[0] == 6) report();
        if (call[0] == 7) return 0;
    }
}
"""
MICROPYTHON_DRIVER = """
import model, struct
from array import array

def write_integers(*values):
    print(struct.pack("<%di" % len(values), *[-1 if v is None else v for v in values]).hex())

def call_function(function, *arguments):
    try:
        write_integers(function(learned, *arguments) or 0)
    except ValueError:
        write_integers(-1)

learned, calls = model.reset_learned(), open("calls.bin", "rb")
learned[:4] = calls.read(4)
is_windowed = hasattr(model, "PENDING")
x = model.init() if is_windowed else None
while True:
    code, argument = struct.unpack("<hh", calls.read(4))
    if code == 0:
        row = array(model.TYPECODE, calls.read(argument))
        if is_windowed:
            model.push(x, row)
        else:
            x = row
    elif code == 1:
        model.finish(x)
    elif code == 2:
        call_function(model.learn, x, argument)
    elif code == 3:
        call_function(model.add_class, calls.read(argument).decode())
    elif code == 4:
        call_function(model.forget_class, argument)
    elif code == 5:
        model.reset_learned(learned)
    elif code == 6:
        write_integers(model.predict_learned(learned, x), *model.classify_learned(learned, x))
        write_integers(model.classify(x)[2], model.classify(x)[1])
        print(model.get_example_count(learned).to_bytes(4, "little").hex())
        write_integers(model.get_class_count(learned))
        print(model.predict_scores_learned(learned, x).hex())
        for label in range(len(model.LABELS), model.MAX_CLASSES + 1):
            print(model.get_learned_label(learned, label).encode().hex() or "")
        print(learned.hex())
    else:
        break
"""


def make_random_learnable_model(seed, kind, stage, is_saved):
    """Return a learnable model. `stage` is "table", "window" or "whole".

    If `is_saved`, the model is the result of `to_model`, and so has learned before.
    """
    random = RandomSource(seed)
    if kind == "anomaly":
        stages = "plain" if stage == "table" else "window"
        case = DistanceCase(str(seed), kind, stages, "float", "size", 0)
        model = case.make_model()
        for center in model.kernel.distance.centers:
            center.weights = []
    elif stage == "table":
        model = make_random_model(seed, kind, small=True)
    else:
        families = ["statistics"]
        model = make_random_windowed_model(seed, families, stage == "whole", small=True, kind=kind)
    spare_count = random.choose_from(0, 1, 3, 3)
    learning = Learning(max(random.choose_from(1, 3, 7, 20), spare_count), spare_count)
    if isinstance(model.kernel, NaiveBayes):
        model.kernel.shift, learning.new_class_prior = 0, random.draw_below(100)
        counts = (random.choose_from(0, 1, 9, 255) for _ in model.labels[1:])
        learning.trained_counts = [random.choose_from(1, 255), *counts]
    elif kind == "anomaly":
        learning.spare_classes = 0
    else:
        model.kernel.learned_discount = random.choose_from(0, 3, 8, -3, -8)
        max_value = int(model.kernel.compute_max_values(model.schema).max())
        coarse_shift = min(max(max_value.bit_length() - 3, 0), 7)
        exact_shift = find_row_shift(model.kernel, model.schema)
        learning.row_shift = coarse_shift if seed % 2 else exact_shift
        if RowStore(learning, model.schema, model.kernel).max_distance >= ACCUMULATOR_LIMIT - 1:
            model.kernel.learned_discount = 0
    model = replace(model, learning=learning)
    if is_saved:
        model = CallSequence(model, seed + 1, "float", 15, resets=False).state.to_model()
    model.validate()
    return model


class CallSequence:
    """Random calls on a state: the drivers' input in `calls`, and their output in `expected`."""

    def __init__(self, model, seed, input, step_count, resets=True):
        random, self.model, self.row = RandomSource(seed), model, None
        # The example count carries through its bytes, and wraps around.
        start = random.choose_from(0, 2**16 - 3, 2**32 - 3).to_bytes(4, "little")
        self.state = LearningState(model, start + LearningState(model).to_bytes()[4:])
        self.calls, self.expected = bytearray(start), bytearray()
        window = model.window
        samples_per_step = window.size if window and window.whole else window.hop if window else 1
        first_count = window.size if window and not window.whole else samples_per_step
        count = first_count + samples_per_step * step_count
        samples = generate_random_stream(model, seed, count, input)
        groups = np.split(samples, range(first_count, count, samples_per_step))
        rows = model.extract_features(
            samples, np.arange(count) // first_count * bool(window and window.whole)
        )
        if window:
            self._learn(0)
            self._report()
        max_count = self.state.store.max_class_count
        for group, row in zip(groups, rows, strict=True):
            for sample in group:
                data = (sample.astype(np.int16) if input == "int16" else sample).tobytes()
                self._append_call(SET_INPUT, len(data), data)
            if window and window.whole:
                self._append_call(FINISH)
            self.row = row
            if random.draw_below(4) == 0:
                self._add_class(random.choose_from(*NEW_NAMES, *model.labels[-2:]))
            if random.draw_below(20) == 0:
                label = random.draw_between(-1, max_count)
                self._append_result(FORGET_CLASS, label, self.state.forget_class, label)
            if random.draw_below(100) == 0 and resets:
                self._append_call(RESET)
                self.state.reset()
            self._report()
            last = len(self.state.labels) - 1
            self._learn(random.choose_from(0, last, last, random.draw_between(-1, max_count)))
            if random.draw_below(4) == 0:
                self._report()
        self._append_call(STOP)

    def _append_call(self, code, argument=0, data=b""):
        self.calls += struct.pack("<hh", code, argument) + data

    def _append_result(self, code, argument, function, *arguments, data=b""):
        self._append_call(code, argument, data)
        result = -1
        with suppress(KilofitError):
            result = function(*arguments) or 0
        self.expected += struct.pack("<i", result)

    def _add_class(self, name):
        data = name.encode()
        self._append_result(ADD_CLASS, len(data), self.state.add_class, name, data=data)

    def _learn(self, label):
        self._append_result(LEARN, label, self.state.learn_example, self.row, label)

    def _report(self):
        self._append_call(REPORT)
        state, data = self.state, self.state.to_bytes()
        results, scores = [-1, -1, 0, 0, 0, 0], b""
        if self.row is not None:
            x, merged = self.row[None], LearningState(self.model, data).to_model()
            predictions, plain = merged.classify(x), self.model.classify(x)
            results = np.concatenate([predictions.classes, *predictions, *plain[:0:-1]]).tolist()
            scores = merged.predict_scores(x).tobytes()
        self.expected += struct.pack("<6iIi", *results, state.example_count, len(state.labels))
        self.expected += scores.ljust(state.store.max_class_count, b"\0")
        self.expected += data[4 : state.store.records_offset].replace(b"\0", b"") + data


def _compile_driver(program, flags, sequence, options, directory):
    write_sources(emit_sources(sequence.model, options), directory)
    calls = ",".join(map(str, sequence.calls))
    (directory / "driver.c").write_text(C_DRIVER.replace("CALLS}", calls + "}"))
    command = require_program(program), "-std=c99", *flags, *STRICT_FLAGS
    run_command(*command, "driver.c", "model.c", "-o", "driver", cwd=directory)


def run_native_calls(sequence, options, directory):
    _compile_driver("gcc", SANITIZE, sequence, options, directory)
    return run_command(directory / "driver", env={"ASAN_OPTIONS": "detect_leaks=0"})


def run_avr_calls(sequence, options, directory):
    """Return the output of an emulated ATmega2560, where `int` has 16 bits."""
    board = require_board("mega")
    _compile_driver("avr-gcc", ["-Os", "-mmcu=atmega2560"], sequence, options, directory)
    run_command(require_program("avr-objcopy"), "-Obinary", "driver", "flash.bin", cwd=directory)
    flash = (directory / "flash.bin").read_bytes()
    with (
        simavr.start_device(board, flash, ignore_baud_rate=True) as device,
        serial.Serial(device, timeout=120) as port,
    ):
        port.write(b"\n")
        return port.read(len(sequence.expected))


def run_micropython_calls(run_port, sequence, options, directory):
    write_sources(emit_sources(sequence.model, options), directory)
    (directory / "calls.bin").write_bytes(sequence.calls)
    return bytes.fromhex(run_port(MICROPYTHON_DRIVER, directory))
