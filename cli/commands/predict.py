"""kilofit predict"""

import sys
from typing import Annotated

from typer import Option

from ..console import print_status
from ..options.common import ModelFile
from ..options.groups import expand_option_groups
from ..options.reading import DataFiles, FormatOptions
lazy from ...trainer.data.recordings import describe_windows
lazy from ...trainer.model.model import Model
lazy from ...trainer.reading import read_inputs
lazy from ..predictions import format_predictions


@expand_option_groups
def predict(
    model_file: ModelFile,
    data: DataFiles,
    *,
    scores: Annotated[
        bool, Option("--scores", help="Add a column with each class's score, from 0 to 1.")
    ] = False,
    reading: FormatOptions,
) -> None:
    """Print each row's label and confidence as CSV, exactly as the device computes them.

    A regression model prints a value, and an anomaly detector a label and a score.
    A windowed model prints one line per window or, with --window whole, per recording.
    """
    model = Model.load(model_file)
    inputs = read_inputs(data, model.io_schema, reading.to_read_options(), model.layout)
    print_status("\n".join(inputs.notes))
    if model.window:
        print_status(describe_windows(model.window, inputs.segment_ids))
    sys.stdout.write(format_predictions(model, inputs.x, inputs.segment_ids, include_scores=scores))
