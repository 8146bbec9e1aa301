"""The CMake library, built by cmake. Zephyr's and ESP-IDF's commands are mocks."""

import re
from importlib.metadata import version

import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.model import Model
from support.combined_models import write_text_files
from support.native import run_command
from support.stored_models import STORED_MODELS
from support.tools import require_program

MAIN = """
#include <stdio.h>
#include "birds.h"
int main(void) { printf("%s %s", birds_label(BIRDS_CLASS_GENTOO), BIRDS_KILOFIT_VERSION); }
"""
# The body of each project's CMakeLists.txt. It has the model in the directory "the model".
PROJECTS = {
    "add_subdirectory": """
        project(firmware LANGUAGES CXX)
        add_subdirectory("the model")
        add_executable(firmware main.cpp)
        target_link_libraries(firmware PRIVATE birds)""",
    "esp-idf": """
        project(firmware LANGUAGES C)
        function(idf_component_register)
          cmake_parse_arguments(ARG "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
          add_library(__idf_model STATIC ${ARG_SRCS})
          target_include_directories(__idf_model PUBLIC ${ARG_INCLUDE_DIRS})
          set(COMPONENT_LIB __idf_model PARENT_SCOPE)
        endfunction()
        set(ESP_PLATFORM 1)
        set(COMPONENT_DIR "${CMAKE_CURRENT_LIST_DIR}/the model")
        add_subdirectory("${COMPONENT_DIR}")
        get_target_property(type __idf_model TYPE)
        add_executable(firmware main.c)
        target_link_libraries(firmware PRIVATE birds)""",
    "zephyr": """
        project(firmware LANGUAGES C)
        add_executable(firmware main.c)
        macro(zephyr_library_named name)
          set(ZEPHYR_CURRENT_LIBRARY ${name})
          add_library(${name} STATIC)
        endmacro()
        function(zephyr_library_sources)
          target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
        endfunction()
        function(zephyr_include_directories)
          target_include_directories(firmware PRIVATE ${ARGN})
        endfunction()
        file(READ "the model/zephyr/module.yml" manifest)
        string(REGEX MATCH "\\nbuild:\\n  cmake: ([a-z.]+)" _ "${manifest}")
        add_subdirectory("the model/${CMAKE_MATCH_1}")
        target_link_libraries(firmware PRIVATE birds)""",
}


def emit_library(directory, name="birds"):
    model = Model.load(STORED_MODELS["tree"])
    write_sources(emit_sources(model, EmitOptions("cmake", name)), directory)


@pytest.mark.parametrize("project", PROJECTS)
def test_library_builds_and_links(project, tmp_path):
    emit_library(tmp_path / "the model")
    lists = "cmake_minimum_required(VERSION 3.20)" + PROJECTS[project]
    write_text_files({"CMakeLists.txt": lists, "main.c": MAIN, "main.cpp": MAIN}, tmp_path)
    run_command(require_program("cmake"), "-Werror=dev", "-S", ".", "-B", "build", cwd=tmp_path)
    run_command("cmake", "--build", "build", cwd=tmp_path)
    assert run_command(tmp_path / "build/firmware").decode() == f"Gentoo {version('kilofit')}"


def test_component_registers_in_script_mode(tmp_path):
    """ESP-IDF first reads a component as a script, in which targets cannot be defined."""
    emit_library(tmp_path)
    script = """
        macro(idf_component_register)
          message(STATUS "${ARGV}")
          return()
        endmacro()
        set(ESP_PLATFORM 1)
        include(CMakeLists.txt)"""
    write_text_files({"script.cmake": script}, tmp_path)
    output = run_command(require_program("cmake"), "-P", "script.cmake", cwd=tmp_path)
    assert b"SRCS;birds.c;INCLUDE_DIRS;." in output


def test_emit_replaces_only_its_own_build_files(tmp_path):
    emit_library(tmp_path)
    emit_library(tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    with pytest.raises(KilofitError, match="did not generate"):
        emit_library(tmp_path)


@pytest.mark.parametrize("name", ["all", "app", "debug", "PROPERTIES", "m"])
def test_emit_rejects_reserved_target_name(name, tmp_path):
    with pytest.raises(KilofitError, match="is taken in CMake"):
        emit_library(tmp_path, name)


@pytest.mark.parametrize(
    ("sample_rate", "expected"), [(None, []), (62.5, ["62.5f"]), (16000, ["16000.0f"])]
)
def test_header_states_known_sample_rate(sample_rate, expected):
    model = Model.load(STORED_MODELS["spectrum"])
    model.window.sample_rate = sample_rate
    header = emit_sources(model, EmitOptions())["model.h"]
    assert re.findall(r"#define MODEL_SAMPLE_RATE_HZ (\S+)", header) == expected
