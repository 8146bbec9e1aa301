"""kilofit teach"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import numpy as np

from ...trainer.common.errors import require
from ...trainer.common.files import check_model_output
from ..console import print_status
from ..learning_reports import build_state_report, build_teaching_report, describe_persistence
from ..options.board import (
    DEFAULT_BOARD,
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
from ..options.reading import LabelOptions
from ..reports import print_reports
lazy from ...boards.registry import get_time_source
lazy from ...harness.device_state import Persistence
lazy from ...harness.devices import detect_emit_options, open_device
lazy from ...harness.teach import require_learnable, teach_model
lazy from ...trainer.data.recordings import describe_windows, split_recordings
lazy from ...trainer.model.model import Model
lazy from ...trainer.reading import read_labelled


@expand_option_groups
def teach(
    model_file: ModelFile,
    data: Annotated[
        list[Path] | None,
        Argument(metavar="DATA", help="Labelled data files, or directories of them."),
    ] = None,
    *,
    board: BoardName = DEFAULT_BOARD,
    port: Port = None,
    baud: Baud = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="MODEL", help="Save all that the device knows as a model."
        ),
    ] = None,
    forget: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="First discard a class's learned examples. May be repeated."),
    ] = None,
    reset: Annotated[
        bool, Option("--reset", help="First discard all that the device has learned.")
    ] = False,
    optimize: Optimize = None,
    input: Input = None,
    reading: LabelOptions,
    json: Json = False,
) -> None:
    """Teach a device labelled rows, and check its learning state against the host's.

    MODEL is the model that the device runs, trained with --learn. This never flashes a board.
    Without DATA, it only fetches the state. Without --port, the device is the board's emulator.
    """
    model, target = Model.load(model_file), choose_board(board, baud)
    require_learnable(model)
    if output:
        check_model_output(output, data or [])
        require(
            not (port and output.exists() and output.samefile(model_file)),
            f"{output} is the model that the board runs, which every later command needs in order "
            "to read the board's state. Choose another output.",
        )
    examples = _read_examples(model, data, reading) if data else ()
    print_emulator_notice(target, port)
    with (
        open_device(model, target, port, optimize, input) as (link, _),
        open_progress_display() as progress,
    ):
        detect_emit_options(link, model, optimize, input)
        result = teach_model(
            link, model, *examples, forget=forget or (), reset=reset, progress=progress
        )
    device = result.device_state
    time_source = "measured by the device's timer" if port else get_time_source(target)
    reports = [build_teaching_report(result, link, time_source)]
    if not result.state_mismatch:
        reports.append(build_state_report(device))
    lines, is_written = [], output is not None and not result.mismatch_count
    if output and is_written:
        result.model.save(output)
        lines.append(f"Wrote {output}")
    elif output:
        print_status(f"{output} was not written, because the device and the host differ.")
    elif not port and result.example_count:
        print_status("The emulator's state ends with this command. To keep it, pass -o MODEL.")
    reports.append((lines, {"emulated": not port, "output": str(output) if is_written else None}))
    if json and device.status.persistence == Persistence.RAM_ONLY:
        print_status(describe_persistence(device))
    print_reports(reports, json)
    require(device.status.persistence != Persistence.WRITE_FAILED, describe_persistence(device))


def _read_examples(
    model: Model, paths: list[Path], reading: LabelOptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, their labels and their recording ids."""
    options = reading.to_read_options(model.task)
    labelled = read_labelled(paths, model.io_schema, options, model.layout, adds_classes=True)
    dataset, notes = labelled.data, labelled.notes
    # Recordings are usually named after their class. A table's name may mean anything.
    require(
        model.window
        or dataset.recording_ids is None
        or options.labels_from_paths
        or dataset.y.max() < len(model.labels),
        f"The data has no column {model.schema.label!r}, and the file name "
        f"{dataset.schema.classes[-1]!r} is no class of the model. Name the column of classes with "
        "--label, or give --label-from-name.",
    )
    recording_ids = split_recordings(dataset, labelled.segment_ids)
    if model.window:
        notes.append(describe_windows(model.window, recording_ids))
    print_status("\n".join(notes))
    return dataset.x, np.array(dataset.schema.classes, object)[dataset.y], recording_ids
