/* memory.ld, generated from the board file, defines FLASH_START, RAM_START and RAM_BYTES.
 * The regions are larger than any device's, so that an oversized model links and can be measured.
 */
INCLUDE memory.ld

MEMORY {
    FLASH (rx) : ORIGIN = FLASH_START, LENGTH = 256M
    RAM (rw) : ORIGIN = RAM_START, LENGTH = 256M
}

ENTRY(reset)
stack_top = RAM_START + RAM_BYTES;

SECTIONS {
    .text : {
        KEEP(*(.vectors))
        KEEP(*(.entry))
        *main.o(.text*) *port.o(.text*) *serial_loop.o(.text*) *startup.o(.text*)
        /* The emulator counts cycles only at and above this address. */
        model_code_start = .;
        *(.text*)
        *(.rodata* .srodata*)
        . = ALIGN(4);
    } > FLASH
    .data : ALIGN(4) {
        data_start = .;
        *(.data* .sdata*)
        . = ALIGN(4);
        data_end = .;
    } > RAM AT > FLASH
    data_load_start = LOADADDR(.data);
    .bss (NOLOAD) : {
        *(.bss* .sbss* COMMON)
        . = ALIGN(4);
        bss_end = .;
    } > RAM
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
