"""Fault injection for emulated devices: on the serial port, and in the firmware."""

import itertools
from dataclasses import replace

import numpy as np

from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from kilofit.boards.registry import load_toolchain
from kilofit.harness.firmware import build_firmware, emit_c_program, emit_micropython_program
from support.devices import build_penguin_firmware, exchange_bytes


class FaultyPort:
    """Passes writes through `request_filter`, and the device's output through `reply_filter`."""

    name, baudrate, timeout = "the test port", 115200, None

    def __init__(self, firmware=None, request_filter=bytes, reply_filter=bytes):
        self.device = EmulatedPort((firmware or build_penguin_firmware()).image)
        self.request_filter, self.reply_filter = request_filter, reply_filter
        self.receive_buffer = b""

    def write(self, data):
        reply = exchange_bytes(self.device, self.request_filter(data))
        self.receive_buffer += self.reply_filter(reply)

    @property
    def in_waiting(self):
        return len(self.receive_buffer)

    def read(self, size):
        if not self.receive_buffer:
            FakeClock.now += self.timeout
        data, self.receive_buffer = self.receive_buffer[:size], self.receive_buffer[size:]
        return data

    def reset_device(self):
        self.device.reset_device()


class FakeClock:
    """Replaces the time module. It advances when a read times out, and by 0.1 ms per call."""

    now = 0.0

    @classmethod
    def monotonic(cls):
        cls.now += 1e-4
        return cls.now


def make_corruption_filter(probability, seed, kinds=("drop", "duplicate", "replace")):
    """Return a filter that corrupts one byte of a line with the given probability."""
    rng = np.random.default_rng(seed)

    def corrupt_line(line):
        if not line or rng.random() >= probability:
            return line
        index = rng.integers(len(line))
        byte = line[index : index + 1]
        other_byte = bytes([rng.choice([*b"\n@* 0123abc,\0", rng.integers(256)])])
        replacement = {"drop": b"", "duplicate": byte * 2, "replace": other_byte}[rng.choice(kinds)]
        return line[:index] + replacement + line[index + 1 :]

    return corrupt_line


def make_periodic_filter(period, action):
    """Return a filter that leaves the data unchanged, and calls `action` every `period` calls."""
    call_numbers = itertools.count(1)

    def forward_data(data):
        if next(call_numbers) % period == 0:
            action()
        return data

    return forward_data


def build_firmware_with_macro(model, board, macro):
    """Return C firmware in which `macro` replaces the definition in serial_glue.h."""
    firmware = build_firmware(model, board)
    sources = emit_c_program(model, firmware.options, board)
    sources["serial_glue.h"] += f"#undef {macro.partition('(')[0]}\n#define {macro}\n"
    return replace(firmware, image=load_toolchain(board).build_image(board, sources))


def build_firmware_with_corrupted_scores(model, board):
    """Return firmware whose `predict_scores` alone is wrong, in one bit of the last class."""
    firmware = build_firmware(model, board)
    if firmware.options.lang == "c":
        sources = emit_c_program(model, firmware.options, board)
        sources["serial_glue.h"] += """
#undef SERIAL_PREDICT_SCORES
#define SERIAL_PREDICT_SCORES(x, scores) \\
    (model_predict_scores(x, scores), scores[MODEL_N_CLASSES - 1] ^= 1)
"""
    else:
        sources = emit_micropython_program(model, firmware.options, board)
        sources["kilofit_model.py"] += """
def predict_scores(x, predict_correct_scores=predict_scores):
    scores = bytearray(predict_correct_scores(x))
    scores[-1] ^= 1
    return scores
"""
    return replace(firmware, image=load_toolchain(board).build_image(board, sources))
