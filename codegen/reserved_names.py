"""Model names that would collide with a file or a build target of the target platform."""

from collections.abc import Iterable

from ..trainer.common.errors import require

# With the model's directory on the include path, its header would shadow these.
C_HEADERS = """
    alloca assert complex ctype endian errno fcntl features fenv float inttypes iso646 limits locale
    malloc math memory newlib search setjmp signal stdalign stdarg stdatomic stdbool stddef stdint
    stdio stdlib stdnoreturn string strings tgmath threads time uchar unistd wchar wctype
"""
ARDUINO_HEADERS = """
    adafruit_tinyusb arduino binary client eeprom hardwareserial hardwareserial_private hid
    ipaddress mbed new pgmspace pins_arduino pluggableusb print printable serial serial_glue server
    softwareserial spi stream udp usbapi usbcore usbdesc variant wcharacter wire wiring_private
    wstring
"""
# The targets that CMake, Zephyr and ESP-IDF define, and the keywords of CMake's target commands.
CMAKE_TARGETS = """
    all all_build clean edit_cache help install package package_source preinstall rebuild_cache
    depend run_tests test zero_check
    debug general interface link_private link_public optimized private properties public
    app attach boards bootloader dfu erase_flash flash footprint guiconfig isr_tables kernel linker
    mbedtls menuconfig monitor offsets partition_table pristine ram_report rom_report run shields
    size uf2 usage zephyr zephyr_interface
"""
# A library target would be linked instead of the system library of the same name.
SYSTEM_LIBRARIES = "atomic c dl gcc m nosys pthread rt"
# Startup scripts, the modules that `kilofit flash` installs, and built-in modules. Each would
# either shadow the model or be shadowed by it.
MICROPYTHON_MODULES = """
    boot main kilofit_main kilofit_serial kilofit_typed
    array asyncio binascii bluetooth btree builtins cmath collections cryptolib deflate errno esp
    esp32 ffi framebuf gc hashlib heapq io json machine math micropython mip neopixel network os
    platform pyb random re rp2 select socket ssl stm struct sys termios time tls uctypes vfs
    uarray uasyncio ubinascii ucollections uerrno uhashlib uheapq uio ujson umachine uos urandom ure
    uselect usocket ustruct usys utime websocket
"""


def check_name_available(name: str, reserved: Iterable[str], platform: str) -> None:
    # File names are case-insensitive on Windows, macOS and a board's FAT file system.
    require(
        name.lower() not in reserved,
        f"--name {name!r} is taken in {platform}. Choose another --name.",
    )
