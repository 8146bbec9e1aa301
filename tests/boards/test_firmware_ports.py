"""Hardware requirements on the firmware's ports that the emulators do not enforce.

The addresses and values come from the vendor files that docs/boards.md lists.
"""

import struct

import numpy as np
import pytest
import unicorn
from msgspec.structs import replace

from kilofit.boards.analysis.profile import profile_program
from kilofit.boards.board import load_board
from kilofit.boards.emulators import cortex_m_rv32
from kilofit.boards.ports import open_port
from kilofit.boards.registry import load_toolchain
from kilofit.boards.toolchains.compiler import read_serial_firmware
from kilofit.codegen.options import EmitOptions
from kilofit.harness import protocol
from kilofit.harness.firmware import emit_c_program
from support.devices import build_penguin_firmware, require_board, run_qemu, train_penguin_model

NRF5_WRITES = {
    0x4000_0000: 1,  # CLOCK.TASKS_HFCLKSTART
    0x4000_2524: 0x01D7_E000,  # UART0.BAUDRATE: Baud115200
    0x4000_2500: 4,  # UART0.ENABLE
    0x4000_2000: 1,  # UART0.TASKS_STARTRX
    0x4000_2008: 1,  # UART0.TASKS_STARTTX
    0x4000_8508: 3,  # TIMER0.BITMODE: 32Bit
    0x4000_8510: 0,  # TIMER0.PRESCALER
    0x4000_8000: 1,  # TIMER0.TASKS_START
}
# Each board's writes, in the order that the hardware requires: clocks first, and the pins of an
# nRF's UART before it is enabled.
EXPECTED_WRITES = {
    "microbit": {
        0x4000_0000: 1,
        0x5000_0508: 1 << 24,  # GPIO.OUTSET: TX idles high
        0x5000_0760: 3,  # GPIO.PIN_CNF[24]: output
        0x5000_0764: 0xC,  # GPIO.PIN_CNF[25]: input, pulled up
        0x4000_250C: 24,  # UART0.PSELTXD
        0x4000_2514: 25,  # UART0.PSELRXD
    }
    | NRF5_WRITES,
    "microbit-v2": {
        0x4000_0000: 1,
        0x5000_0508: 1 << 6,  # P0.OUTSET
        0x5000_0718: 3,  # P0.PIN_CNF[6]
        0x5000_0A20: 0xC,  # P1.PIN_CNF[8]
        0x4000_250C: 6,
        0x4000_2514: 0x28,
    }
    | NRF5_WRITES,
    "nucleo-f401re": {
        0x4002_3830: 0x0010_0001,  # RCC.AHB1ENR: GPIOAEN
        0x4002_3840: 0x0002_0001,  # RCC.APB1ENR: USART2EN, TIM2EN
        0x4002_0020: 0x0000_7700,  # GPIOA.AFRL
        0x4002_000C: 0x6400_0050,  # GPIOA.PUPDR
        0x4002_0000: 0xA800_00A0,  # GPIOA.MODER
        0x4000_4408: 0x8B,  # USART2.BRR: 8 and 11/16
        0x4000_440C: 0x200C,  # USART2.CR1: UE, TE, RE
        0x4000_002C: 0xFFFF_FFFF,  # TIM2.ARR
        0x4000_0000: 1,  # TIM2.CR1: CEN
    },
}
# The reset values of those registers, and an nRF's EVENTS_HFCLKSTARTED.
RESET_VALUES = {
    0x4002_3830: 1 << 20,
    0x4002_0000: 0xA8 << 24,
    0x4002_000C: 0x64 << 24,
    0x4000_0100: 1,
}


@pytest.mark.parametrize("name", EXPECTED_WRITES)
def test_port_init_writes_vendor_register_values_in_order(name):
    engine, writes = cortex_m_rv32.boot_engine(build_penguin_firmware(name).image), []
    engine.mem_map(0x4000_0000, 0x24000)
    engine.mem_map(0x5000_0000, 0x1000)
    for address, value in RESET_VALUES.items():
        engine.mem_write(address, struct.pack("<I", value))

    def record_write(engine, access, address, size, value, _):
        writes.append((address, value % 2**32))

    engine.hook_add(unicorn.UC_HOOK_MEM_WRITE, record_write, None, 0x4000_0000, 0x6000_0000)
    engine.emu_start(
        engine.reg_read(unicorn.arm_const.UC_ARM_REG_PC) | 1,
        cortex_m_rv32.UNMAPPED_ADDRESS,
        count=5000,
    )
    assert writes == list(EXPECTED_WRITES[name].items())


@pytest.mark.parametrize("name", EXPECTED_WRITES)
def test_vector_table_passes_drive_validation(name):
    image = build_penguin_firmware(name).image
    board = image.board
    stack, *handlers = struct.unpack_from("<7I", image.files["firmware.bin"])
    assert stack == board.ram_start + board.ram
    if name == "microbit":
        # These zeros make a v2 reject the image, which would otherwise drive the wrong pins.
        assert handlers[3:] == [0, 0, 0]
        del handlers[3:]
    assert all(
        address & 1 and 0 < address - board.flash_start < image.flash for address in handlers
    )


def test_startup_enables_fpu(tmp_path):
    board = replace(
        load_board("nucleo-f401re"),
        target="thumb-freestanding-eabihf",
        cpu="cortex_m4+vfp4d16sp",
    )
    main = """
        #include "port.h"
        int main(void) {
            port_init();
            for (;;) port_write((uint8_t)(port_read() * 1.5f));
        }"""
    sources = read_serial_firmware(board) | {"main.c": main}
    del sources["serial_loop.c"]
    image = load_toolchain(board).build_image(board, sources)
    with (
        run_qemu("qemu-system-arm", "netduinoplus2 -serial null", image, tmp_path) as url,
        open_port(url, board.baud) as port,
    ):
        port.timeout = 0.1
        # Bytes sent before the UART is enabled are lost.
        replies = (port.write(b"\x20") and port.read() for _ in range(100))
        assert next(filter(None, replies), None) == b"\x30"


RECEIVE_BYTE_SOURCE = """
#include "serial_loop.h"
void port_write(uint8_t byte) { (void)byte; }
void port_start_timer(void) {}
uint32_t port_stop_timer(void) { return 0; }
uint8_t port_ticks_per_microsecond(void) { return 1; }
int model_predict(const uint8_t *byte) { serial_receive(*byte); return 0; }
"""


@pytest.mark.parametrize("name", ["uno", "microbit", "nucleo-f401re"])
def test_serial_loop_processes_byte_within_one_byte_period(name):
    board = require_board(name)
    sources = emit_c_program(train_penguin_model()[0], EmitOptions(name="bird"), board) | {
        "main.c": RECEIVE_BYTE_SOURCE
    }
    del sources["port.c"]
    text = protocol.encode_values(255, 0, ["4", "ffffffff", *"00000"], protocol.LONG_FRAME_LENGTH)
    text += b'"Bis coe", -1234567890123.5e-38,0.000000001,1 1,nan,female,2007\n'
    data = np.frombuffer(text, np.uint8)
    cycles = profile_program(board, sources, data[:, None]).cycles[data != ord("\n")]
    # Ten bits per byte, with a 25% margin for the port's loop and a fast sender.
    assert 100 < cycles.max() < 0.75 * board.clock * 10 / board.baud
