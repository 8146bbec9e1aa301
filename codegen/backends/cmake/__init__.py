"""Generate a CMake library that is also a Zephyr module and an ESP-IDF component."""

from ....trainer.model.model import Model
from ...options import EmitOptions
from ...render import render
from ...reserved_names import CMAKE_TARGETS, SYSTEM_LIBRARIES, check_name_available
from ..c import emit_c

_BUILD_FILES = "CMakeLists.txt", "zephyr/CMakeLists.txt", "zephyr/module.yml"


def emit_cmake_library(model: Model, options: EmitOptions, fingerprint: int) -> dict[str, str]:
    check_name_available(options.name, CMAKE_TARGETS.split(), "CMake, Zephyr or ESP-IDF")
    check_name_available(options.name, SYSTEM_LIBRARIES.split(), "CMake, by a system library")
    build_files = {path: render(f"cmake/{path}.j2", name=options.name) for path in _BUILD_FILES}
    return emit_c(model, options, fingerprint) | build_files
