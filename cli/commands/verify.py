"""kilofit verify"""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument

from ..console import print_status
from ..learning_reports import build_state_report
from ..options.board import (
    DEFAULT_BOARD,
    VERIFICATION_TIMEOUT,
    AllRows,
    Baud,
    BoardName,
    Port,
    choose_board,
    open_progress_display,
    print_emulator_notice,
)
from ..options.common import Json, ModelFile
from ..options.emit import Input, Optimize
from ..options.groups import expand_option_groups
from ..options.reading import FormatOptions
from ..reports import build_firmware_report, build_verification_report, print_reports
lazy from ...harness.devices import detect_emit_options, open_device
lazy from ...harness.verify import verify_model
lazy from ...trainer.model.model import Model
lazy from ...trainer.reading import read_inputs


@expand_option_groups
def verify(
    model_file: ModelFile,
    data: Annotated[
        list[Path] | None, Argument(metavar="DATA", help="Data files. Every row is sent.")
    ] = None,
    *,
    board: BoardName = DEFAULT_BOARD,
    port: Port = None,
    baud: Baud = None,
    optimize: Optimize = None,
    input: Input = None,
    all_rows: AllRows = False,
    reading: FormatOptions,
    json: Json = False,
) -> None:
    """Check that a device gives the host's results, on your rows and on boundary test vectors.

    Without --port, this builds the firmware and runs it in the board's emulator.
    """
    model, target = Model.load(model_file), choose_board(board, baud)
    rows = recording_ids = None
    if data:
        inputs = read_inputs(data, model.io_schema, reading.to_read_options(), model.layout)
        print_status("\n".join(inputs.notes))
        rows, recording_ids = inputs.x, inputs.segment_ids
    print_emulator_notice(target, port)
    with (
        open_device(model, target, port, optimize, input) as (link, firmware),
        open_progress_display() as progress,
    ):
        result = verify_model(
            link,
            model,
            detect_emit_options(link, model, optimize, input).input,
            rows,
            recording_ids,
            boundary_timeout=math.inf if all_rows else VERIFICATION_TIMEOUT,
            progress=progress,
        )
    reports = [build_firmware_report(firmware)] if firmware else []
    reports.append(build_state_report(result.device_state))
    reports.append(
        build_verification_report(result.model, result, link, None if port else target, firmware)
    )
    print_reports(reports, json)
