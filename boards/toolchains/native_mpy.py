"""C code as the machine code of an .mpy file, with zig instead of MicroPython's build system."""

import struct

from ...trainer.common.errors import KilofitError, require
from ..image import Image
from ..schema import Board
from . import zig

# MicroPython does not check the C stack in native code. A Pico has 8 KB, and 4 KB for a thread.
MAX_STACK_BYTES = 2560
# The code, its variables and the interpreter's function table are linked this far apart, so that
# an address identifies its region. The loader adds the region's real address to the rest.
REGION_SIZE = 0x10000000
# By region, its number in an .mpy file's relocations.
RELOCATION_TARGETS = 0, 4, 8
# zig does not keep a linked file's relocations, so the addresses are found as the words that
# change when every region moves by this much.
DISPLACEMENT = 0x1000
LINKER_SCRIPT = f"""
INCLUDE memory.ld
SECTIONS {{
    .text FLASH_START : {{ KEEP(*(.entry)) KEEP(*(.root)) *(.text* .rodata*) . = ALIGN(4); }}
    .bss FLASH_START + {REGION_SIZE} (NOLOAD) : {{ *(.bss* COMMON) }}
    /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab*) }}
}}
mp_fun_table = FLASH_START + {2 * REGION_SIZE};
"""
VIPER_KIND, HAS_RELOCATIONS, HAS_BSS, END_OF_RELOCATIONS = 2, 0x10, 0x40, 0xFF


def replace_last_function(module: bytes, c_sources: dict[str, str]) -> bytes:
    """Return the .mpy `module` with its last function, an empty viper one, replaced by C code.

    That starts at bind_functions. Raises KilofitError if it needs too much stack.
    """
    image = _link_code(c_sources, 0)
    require(
        image.stack <= MAX_STACK_BYTES,
        f"The model's C code needs {image.stack:,} bytes of stack; a native module may use "
        f"{MAX_STACK_BYTES:,}.",
    )
    code, relocations = bytearray(), bytearray()
    words = zip(_read_words(image), _read_words(_link_code(c_sources, DISPLACEMENT)), strict=True)
    for index, (word, displaced_word) in enumerate(words):
        if word != displaced_word:
            require(
                displaced_word - word == DISPLACEMENT,
                f"The native module has an address at offset {4 * index} that is not a word.",
            )
            region, word = divmod(word, REGION_SIZE)
            relocations += bytes([RELOCATION_TARGETS[region] << 1 | 1]) + _encode_uint(index << 1)
        code += struct.pack("<I", word)
    return b"".join(
        [
            module[: _find_last_function(module)],
            _encode_function_header(len(code)),
            code,
            _encode_uint(HAS_RELOCATIONS | HAS_BSS),
            _encode_uint(image.static_ram),
            relocations,
            bytes([END_OF_RELOCATIONS]),
        ]
    )


def _link_code(c_sources: dict[str, str], address: int) -> Image:
    # Every ARM board that loads machine code has the Cortex-M0+'s instructions.
    target = Board(
        title="MicroPython on ARM",
        toolchain="zig",
        target="thumb-freestanding-eabi",
        cpu="cortex_m0plus",
        flags=["-Wl,-e,bind_functions"],
        flash_start=address,
    )
    return zig.build_image(target, c_sources | {"link.ld": LINKER_SCRIPT, "startup.c": ""})


def _read_words(image: Image) -> list[int]:
    return [word for (word,) in struct.iter_unpack("<I", image.files["firmware.bin"])]


def _find_last_function(module: bytes) -> int:
    """Return the offset of a short viper function's header. Its code and one byte end the file."""
    for code_size in range(16, 256, 2):
        header = _encode_function_header(code_size)
        if module[: -code_size - 1].endswith(header):
            return len(module) - 1 - code_size - len(header)
    raise KilofitError("The module that mpy-cross wrote does not end with a viper function.")


def _encode_function_header(code_size: int) -> bytes:
    return _encode_uint(code_size << 3 | VIPER_KIND)


def _encode_uint(value: int, continuation_bit: int = 0) -> bytes:
    """Return 7 bits per byte, most significant first. Bit 7 is set in all bytes but the last."""
    prefix = _encode_uint(value >> 7, 0x80) if value >> 7 else b""
    return prefix + bytes([value & 0x7F | continuation_bit])
