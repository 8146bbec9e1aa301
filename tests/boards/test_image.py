"""Memory limits of an image, and saving it."""

from functools import partial

import pytest
from msgspec.structs import replace

from kilofit.boards.emulators.cortex_m_rv32 import RAM_FILL_BYTE, EmulatedPort
from kilofit.boards.image import MemoryLimitError
from kilofit.harness.devices import connect_device
from kilofit.harness.firmware import build_firmware, save_image
from kilofit.harness.verify import compare_row
from kilofit.trainer.common.errors import KilofitError
from support.devices import (
    LEARNERS,
    build_penguin_firmware,
    exchange_bytes,
    serve_on_socket,
    train_penguin_model,
)


@pytest.mark.parametrize("name", ["microbit", "uno"])
def test_build_reports_excess_flash_and_ram(name):
    model, image = train_penguin_model()[0], build_penguin_firmware(name).image
    with pytest.raises(MemoryLimitError, match=r"of flash, 7 more than .* --max-depth"):
        build_firmware(model, replace(image.board, flash=image.flash - 7))
    with pytest.raises(MemoryLimitError, match="of RAM including the stack, 4 more than"):
        build_firmware(model, replace(image.board, ram=image.ram - 4))


@pytest.mark.parametrize("learner", LEARNERS)
def test_firmware_runs_within_reported_ram(learner):
    model, rows = train_penguin_model(learner)
    image = build_penguin_firmware("microbit", learner).image
    # The stack starts at the end of RAM, so any additional usage would overwrite static data.
    port = EmulatedPort(build_firmware(model, replace(image.board, ram=image.ram)).image)
    with (
        port,
        serve_on_socket(partial(exchange_bytes, port)) as url,
        connect_device(url, image.board.baud) as link,
    ):
        assert "confidence" in link.send_typed_row("Dream, 39.1, 18.7, 181, 3750, male, 2007")
        assert all(compare_row(link, model, row).matches for row in rows[::10])
    stack_memory = port.engine.mem_read(image.symbols["bss_end"], image.stack)
    assert len(stack_memory.lstrip(RAM_FILL_BYTE)) > image.stack // 2


def test_save_image_overwrites_only_generated_files(tmp_path):
    first, second = (
        build_penguin_firmware().image,
        build_penguin_firmware("microbit", "bayes").image,
    )
    save_image(first, tmp_path)
    save_image(second, tmp_path)
    assert (tmp_path / "firmware.bin").read_bytes() == second.files["firmware.bin"]
    (tmp_path / "firmware.hex").write_text("mine")
    with pytest.raises(KilofitError, match=r"firmware\.hex"):
        save_image(first, tmp_path)
    assert (tmp_path / "firmware.hex").read_text() == "mine"
