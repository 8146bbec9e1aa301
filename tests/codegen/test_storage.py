"""Saving and loading a learning state in C and MicroPython, compared with the host's reader."""

import random

import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.codegen.storage import compute_storage_size, encode_storage_tag, find_newest_slot
from kilofit.harness.device_state import read_stored_state
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.learning.state import LearningState
from kilofit.trainer.model.model import Model
from support.interpreters import run_unix_port, run_wasm_port
from support.native import SANITIZE, STRICT_FLAGS, run_command
from support.teaching import train_learnable_model
from support.tools import ROOT, require_program

FIXTURE_DIRECTORY = ROOT / "tests" / "stored" / "storage"
# Both drivers read lines of a command and hexadecimal data, and print a line for each:
#     i IMAGE    replaces the storage's contents
#     l 00       loads, and prints the result and the state
#     s STATE    saves, and prints each write as ADDRESS:VALUE, and then the result
#     w 00       makes every later write fail, like a worn EEPROM
C_DRIVER = r"""
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "model.h"
#define START 7u
static uint8_t memory[MODEL_STORAGE_SIZE], data[MODEL_STORAGE_SIZE];
static int is_worn;
static uint8_t read_byte(void *context, size_t address)
{
    return ((uint8_t *)context)[address - START];
}
static void write_byte(void *context, size_t address, uint8_t value)
{
    printf("%zu:%u ", address - START, value);
    if (!is_worn) ((uint8_t *)context)[address - START] = value;
}
int main(void)
{
    model_storage storage = {read_byte, write_byte, NULL, memory, START, START + sizeof memory};
    model_storage too_small = {NULL, NULL, NULL, NULL, START, START + sizeof memory - 1};
    model_learning_state learned;
    char command, text[4096];
    assert(!model_load_learned(&learned, &too_small) && !model_save_learned(&learned, &too_small));
    while (scanf(" %c %4095s", &command, text) == 2) {
        for (size_t i = 0; text[2 * i]; i++) sscanf(text + 2 * i, "%2hhx", data + i);
        memcpy(&learned, data, sizeof learned);
        if (command == 'i') memcpy(memory, data, sizeof memory);
        if (command == 'w') is_worn = 1;
        if (command == 's') printf("%d", model_save_learned(&learned, &storage));
        if (command == 'l') {
            memset(&learned, 0xA5, sizeof learned);
            printf("%d ", model_load_learned(&learned, &storage));
            for (size_t i = 0; i < sizeof learned; i++) printf("%02x", learned.bytes[i]);
        }
        puts(".");
    }
    return 0;
}
"""
MICROPYTHON_DRIVER = """
import model

def read(address, size):
    return memory[address : address + size]

def write(address, data):
    output.extend("%d:%d " % (address + i, value) for i, value in enumerate(data))
    if not is_worn:
        memory[address : address + len(data)] = data

is_worn = False
for line in open("commands.txt"):
    command, data, output = line[0], bytearray(bytes.fromhex(line[2:].strip())), []
    is_worn = is_worn or command == "w"
    if command == "i":
        memory = data
    if command == "s":
        output.append("%d" % model.save_learned(data, read, write))
    if command == "l":
        learned = bytearray(b"\\xa5" * model.LEARNING_STATE_SIZE)
        output.append("%d " % model.load_learned(learned, read) + learned.hex())
    print("".join(output) + ".")
"""


class Device:
    """Runs a driver on the stored model."""

    def __init__(self, language, directory):
        self.model, self.directory = Model.load(FIXTURE_DIRECTORY / "model.json"), directory
        self.state_size = LearningState(self.model).store.state_size
        self.erased_image = b"\xff" * compute_storage_size(self.state_size)
        self.interpreter = {"viper": run_unix_port, "portable": run_wasm_port}.get(language)
        optimize = "speed" if language == "viper" else "size"
        options = EmitOptions("micropython" if self.interpreter else "c", optimize=optimize)
        write_sources(emit_sources(self.model, options), directory)
        if not self.interpreter:
            (directory / "driver.c").write_text(C_DRIVER)
            command = require_program("gcc"), "-std=c99", *STRICT_FLAGS, *SANITIZE
            run_command(*command, "driver.c", "model.c", "-o", "driver", cwd=directory)

    def run_commands(self, commands):
        text = "".join(f"{command} {data.hex()}\n" for command, data in commands)
        if self.interpreter:
            (self.directory / "commands.txt").write_text(text)
            output = self.interpreter(MICROPYTHON_DRIVER, self.directory)
        else:
            environment = {"ASAN_OPTIONS": "detect_leaks=0"}
            output = run_command(self.directory / "driver", input=text.encode(), env=environment)
            output = output.decode()
        return [line.removesuffix(".").split() for line in output.splitlines()]

    def save_states(self, image, states):
        """Return the (address, value) writes of each save, all of which must succeed."""
        lines = self.run_commands([("i", image), *(("s", state) for state in states)])[1:]
        assert [line[-1] for line in lines] == ["1"] * len(states)
        return [[tuple(map(int, word.split(":"))) for word in line[:-1]] for line in lines]

    def load_states(self, images):
        """Return each image's state, or None, after checking that the host reads the same."""
        commands = [command for image in images for command in (("i", image), ("l", b"\0"))]
        states = []
        for image, (is_loaded, text) in zip(images, self.run_commands(commands)[1::2], strict=True):
            slot = find_newest_slot(image, encode_storage_tag(self.model), self.state_size)
            assert (is_loaded == "1") == (slot is not None)
            assert bytes.fromhex(text) == (slot.state if slot else bytes(self.state_size))
            states.append(slot and slot.state)
        return states

    def generate_states(self, count):
        """Return distinct states, each of which differs from the last in a few bytes."""
        rng, state, states = random.Random(0), bytearray(self.state_size), []
        for index in range(count):
            state[:4] = (index + 1).to_bytes(4, "little")
            state[rng.randrange(4, self.state_size)] = rng.randrange(256)
            states.append(bytes(state))
        return states


def apply_writes(image, writes):
    image = bytearray(image)
    for address, value in writes:
        image[address] = value
    return bytes(image)


def read_fixture():
    return bytes.fromhex((FIXTURE_DIRECTORY / "eeprom.txt").read_text("ascii"))


@pytest.fixture(scope="module", params=["c", "viper"])
def device(request, tmp_path_factory):
    return Device(request.param, tmp_path_factory.mktemp(request.param))


def test_power_cut_at_any_byte_leaves_old_or_new_state(device):
    states, image = device.generate_states(260), device.erased_image
    images, allowed_states = [], []
    for index, writes in enumerate(device.save_states(image, states)):
        old_state = states[index - 1] if index else None
        # The first saves, and those around the sequence number's sign change and wrap-around.
        for count in range(len(writes)) if index % 128 in (127, 0, 1, 2) else ():
            address, value = writes[count]
            is_last = count == len(writes) - 1
            torn_values = range(256) if is_last and index in (2, 256) else (0, 255, value ^ 0x10)
            for torn_value in (image[address], value, *torn_values):
                images.append(apply_writes(image, [*writes[:count], (address, torn_value)]))
                is_complete = is_last and torn_value == value
                allowed_states.append(states[index] if is_complete else old_state)
        assert all(image[address] != value for address, value in writes)
        image = apply_writes(image, writes)
        images.append(image)
        allowed_states.append(states[index])
    assert device.load_states(images) == allowed_states


def test_save_after_power_cut_preserves_the_valid_slot(device):
    first, second, third, fourth = device.generate_states(4)
    *earlier, writes = device.save_states(device.erased_image, [first, second, third])
    image = apply_writes(device.erased_image, [*earlier[0], *earlier[1]])
    # The torn sequence number is later than the valid slot's.
    image = apply_writes(image, [*writes[:-1], (writes[-1][0], 100)])
    (writes,) = device.save_states(image, [fourth])
    images = [apply_writes(image, writes[:count]) for count in range(len(writes) + 1)]
    assert device.load_states(images) == [second] * len(writes) + [fourth]


def test_unchanged_state_writes_nothing(device):
    (state,) = device.generate_states(1)
    assert device.save_states(device.erased_image, [state, state])[1] == []


def test_failed_write_is_reported(device):
    commands = [("i", device.erased_image), ("w", b"\0"), ("s", device.generate_states(1)[0])]
    assert device.run_commands(commands)[-1][-1] == "0"


def test_any_corrupted_byte_invalidates_only_its_slot(device):
    image = read_fixture()
    images = [apply_writes(image, [(address, value ^ 1)]) for address, value in enumerate(image)]
    slot_size, states = len(image) // 2, device.load_states(images)
    assert states[:slot_size] == [image[slot_size:][: device.state_size]] * slot_size
    assert states[slot_size:] == [image[: device.state_size]] * slot_size


def test_other_models_state_is_not_loaded(device, tmp_path):
    other_model = Model.load(FIXTURE_DIRECTORY / "model.json")
    other_model.schema.classes[0] += "er"
    write_sources(emit_sources(other_model, EmitOptions("micropython")), tmp_path)
    script = """
import model
learned = bytearray(b"a" * model.LEARNING_STATE_SIZE)
assert model.save_learned(learned, *model.open_file_storage("f"))
"""
    run_unix_port(script, tmp_path)
    image = (tmp_path / "f").read_bytes()
    assert find_newest_slot(image, encode_storage_tag(other_model), device.state_size)
    assert device.load_states([image, device.erased_image, bytes(len(image))]) == [None] * 3
    with pytest.raises(KilofitError, match="no learning state of this model"):
        read_stored_state(device.model, image)


def test_stored_image_keeps_its_meaning(device):
    state = read_stored_state(device.model, read_fixture())
    assert (state.example_count, state.labels) == (6, ["High", "low", "héavy load"])
    assert list(state.to_model().predict([[0, 0], [100, 150]])) == ["low", "héavy load"]
    assert device.load_states([read_fixture()]) == [state.to_bytes()]


def test_small_integer_port_writes_the_same_bytes(tmp_path):
    device, image = Device("portable", tmp_path), read_fixture()
    states = device.generate_states(3)
    for writes in device.save_states(image, states):
        image = apply_writes(image, writes)
    assert device.load_states([image]) == states[-1:]


def test_file_storage_completes_a_truncated_file(tmp_path):
    model = train_learnable_model()
    write_sources(emit_sources(model, EmitOptions("micropython")), tmp_path)
    # Without binascii, as on a small port.
    script = """
import sys
sys.modules["binascii"] = sys
import model
assert model._compute_crc32.__name__ == "_compute_crc32"
learned, (read, write) = model.reset_learned(), model.open_file_storage("state.bin")
print(model.load_learned(learned, read), model.get_example_count(learned))
model.learn(learned, [1, 2], 0)
assert model.save_learned(learned, read, write)
"""
    path = tmp_path / "state.bin"
    assert run_unix_port(script, tmp_path).split() == ["False", "0"]
    path.write_bytes(path.read_bytes()[:-20])
    assert run_unix_port(script, tmp_path).split() == ["True", "1"]
    assert read_stored_state(model, path.read_bytes()).example_count == 2


# The EEPROM objects of the AVR core, of the ESP32's, and of a library without begin(size).
EEPROM_PROGRAM = """
#include <assert.h>
#include <string.h>
#include "model.h"
struct Direct {
    uint8_t bytes[1024];
    uint16_t size = sizeof bytes;
    int begin() { return 0; }
    uint16_t length() { return size; }
    uint8_t read(int address) { assert(address < size); return bytes[address]; }
    void write(int address, uint8_t value) { assert(address < size); bytes[address] = value; }
};
struct Buffered : Direct {
    uint8_t flash[1024];
    bool is_failing = false;
    Buffered() { size = 0; memset(flash, 255, sizeof flash); }
    bool begin(size_t new_size) { size = (uint16_t)new_size; return memcpy(bytes, flash, size); }
    bool commit() { return !is_failing && memcpy(flash, bytes, size); }
};
struct VoidCommit : Direct {
    int commit_count = 0;
    void commit() { commit_count++; }
};
int main()
{
    static Direct direct;
    static Buffered buffered;
    static VoidCommit void_commit;
    model_learning_state learned, loaded;
    memset(&learned, 7, sizeof learned);
    model_storage storages[] = {
        model_open_eeprom(direct, 100), model_open_eeprom(buffered, 100),
        model_open_eeprom(void_commit)};
    for (model_storage &storage : storages) assert(model_save_learned(&learned, &storage));
    assert(direct.bytes[99] == 0 && direct.bytes[100] == 7 && void_commit.commit_count == 1);

    memset(buffered.bytes, 0, sizeof buffered.bytes);
    buffered.size = 0;
    model_storage reopened = model_open_eeprom(buffered, 100);
    assert(model_load_learned(&loaded, &reopened) && !memcmp(&loaded, &learned, sizeof loaded));
    buffered.is_failing = true;
    learned.bytes[0]++;
    assert(!model_save_learned(&learned, &reopened) && !model_save_learned(&learned, &reopened));

    buffered.begin(1000);
    model_open_eeprom(buffered);
    assert(buffered.size == 1000);
    model_storage too_small = model_open_eeprom(direct, 1024 - MODEL_STORAGE_SIZE + 1);
    assert(!model_save_learned(&learned, &too_small));
}
"""


def test_arduino_adapter_calls_begin_and_commit_where_they_exist(tmp_path):
    write_sources(emit_sources(train_learnable_model(), EmitOptions()), tmp_path)
    (tmp_path / "main.cpp").write_text(EEPROM_PROGRAM)
    command = require_program("g++"), "-std=c++11", *STRICT_FLAGS
    run_command(*command, "main.cpp", "model.c", "-o", "main", cwd=tmp_path)
    run_command(tmp_path / "main")
