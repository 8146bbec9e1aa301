"""kilofit run"""

import math

from ..learning_reports import build_state_report
from ..options.board import (
    DEFAULT_BOARD,
    VERIFICATION_TIMEOUT,
    AllRows,
    BoardName,
    Drive,
    Port,
    choose_board,
    open_progress_display,
    print_emulator_notice,
    print_flash_notice,
)
from ..options.common import Json
from ..options.emit import Input, Optimize
from ..options.groups import expand_option_groups
from ..options.reading import DataFiles, DataOptions
from ..options.training import LearnerOptions, StageOptions, ValidationOptions
from ..reports import build_firmware_report, build_verification_report, print_reports
from ..training import build_training_report, train_model
lazy from ...boards.board import resolve_board
lazy from ...harness.devices import check_tools, detect_emit_options, emulated, flash_device
lazy from ...harness.firmware import build_firmware
lazy from ...harness.verify import verify_model


@expand_option_groups
def run(
    data: DataFiles,
    *,
    board: BoardName = DEFAULT_BOARD,
    port: Port = None,
    drive: Drive = None,
    optimize: Optimize = None,
    input: Input = None,
    all_rows: AllRows = False,
    learner_options: LearnerOptions,
    stages: StageOptions,
    validation: ValidationOptions,
    reading: DataOptions,
    json: Json = False,
) -> None:
    """Train a model, build its firmware, load it, and verify the device's results.

    Without --port, the device is the board's emulator.
    """

    target = choose_board(board)
    check_tools(target, port)
    model, dataset = train_model(data, reading, learner_options, validation, stages)
    inputs = dataset.samples or dataset
    firmware = build_firmware(model, resolve_board(target, port), optimize, input)
    print_emulator_notice(target, port)
    if port is not None:
        print_flash_notice(firmware.image.board, port)
    timeout = math.inf if all_rows else VERIFICATION_TIMEOUT
    with (
        emulated(firmware) if port is None else flash_device(firmware, port, drive) as link,
        open_progress_display() as progress,
    ):
        input_type = detect_emit_options(link, model, optimize, input).input
        result = verify_model(
            link,
            model,
            input_type,
            inputs.x,
            inputs.recording_ids,
            data_timeout=timeout,
            boundary_timeout=timeout,
            progress=progress,
        )
    reports = [
        build_training_report(model),
        build_firmware_report(firmware),
        build_state_report(result.device_state),
        build_verification_report(result.model, result, link, None if port else target, firmware),
    ]
    print_reports(reports, json)
