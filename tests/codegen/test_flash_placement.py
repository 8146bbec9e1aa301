"""Tables stay in flash on ESP8266 and Teensy 4, whose constants otherwise go to RAM."""

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from kilofit.codegen.emit import emit_sources, write_sources
from support.combined_models import (
    emit_combined_sources,
    encode_calls,
    find_mismatched_models,
    load_stored_programs,
    make_kernel_programs,
    write_text_files,
)
from support.native import run_command
from support.tools import require_program

# A mock of the ESP8266 core's header. The driver moves the section to another address, so that any
# read of it that does not use these macros crashes.
PGMSPACE_HEADER = """
#include <stdint.h>
#define FLASH_START 0x20000000u
#define FLASH_SIZE 0x1000000u
#define PROGMEM __attribute__((section(".irom")))
#define MOVED(address) ((uintptr_t)(address) + ((uintptr_t)(address) - FLASH_START < FLASH_SIZE ? FLASH_SIZE : 0))
#define pgm_read_byte(address) ((uint8_t)(*(const uint32_t *)(MOVED(address) & ~3ul) >> 8 * (MOVED(address) & 3)))
#define pgm_read_ptr(address) (*(const void *const *)MOVED(address))
"""  # noqa: E501
ESP8266_DRIVER = """
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include "model.c"
int main(void)
{
    static uint32_t call[CALL_SIZE / 4];
    char *const flash = (char *)FLASH_START;
    for (char *page = flash; ; page += 4096) {
        if (mremap(page, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page + FLASH_SIZE) == MAP_FAILED) break;
    }
    if (stored_tree_label(0)[0] != 'A') return 1;
    while (fread(call, sizeof call, 1, stdin) == 1) printf("%d ", model_predict((model_call *)call));
    return 0;
}
"""  # noqa: E501


def list_tables_by_section(path):
    """Return the names of the models' data objects in an ELF file, by section name."""
    tables = {}
    with path.open("rb") as file:
        elf = ELFFile(file)
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            if symbol["st_info"].type == "STT_OBJECT" and "__" in symbol.name.strip("_"):
                section = elf.get_section(symbol["st_shndx"]).name
                tables.setdefault(section, []).append(symbol.name.partition("__")[2])
    return tables


def test_esp8266_reads_tables_only_through_pgmspace(tmp_path):
    programs = [*load_stored_programs(), *make_kernel_programs(0)]
    calls = encode_calls(programs)
    sources = {"pgmspace.h": PGMSPACE_HEADER, "driver.c": ESP8266_DRIVER}
    write_text_files(sources | emit_combined_sources(programs), tmp_path)
    flags = ["-DARDUINO_ARCH_ESP8266", f"-DCALL_SIZE={calls.shape[1]}", "-I.", "-fno-pic"]
    run_command(require_program("gcc"), *flags, "-c", "driver.c", cwd=tmp_path)
    tables = list_tables_by_section(tmp_path / "driver.o")
    assert len(tables.pop(".irom")) > len(programs)
    in_ram = {name.rstrip("0123456789") for names in tables.values() for name in names}
    assert in_ram == {"label", "empty_string"}

    link_flags = "-no-pie", "-Wl,--section-start=.irom=0x20000000"
    run_command("gcc", *link_flags, "driver.o", "-o", "driver", cwd=tmp_path)
    output = run_command(tmp_path / "driver", input=calls.tobytes())
    assert find_mismatched_models(programs, np.array(output.split(), int)) == []


@pytest.mark.parametrize("flags", [[], ["-DKILOFIT_TABLES_IN_RAM"]])
def test_teensy_4_tables_each_have_a_progmem_section(flags, tmp_path):
    (program,) = (p for p in load_stored_programs() if p.options.name == "stored_forest")
    write_sources(emit_sources(program.model, program.options), tmp_path)
    command = [require_program("arm-none-eabi-gcc"), "-mcpu=cortex-m7", "-D__IMXRT1062__", *flags]
    run_command(*command, "-c", "stored_forest.c", "-o", "model.o", cwd=tmp_path)
    tables = list_tables_by_section(tmp_path / "model.o")
    if flags:
        assert list(tables) == [".rodata"]
    else:
        assert len(tables) > 3
        assert all(name.startswith(".progmem") and len(tables[name]) == 1 for name in tables)
