"""kilofit train"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...trainer.common.files import check_model_output
from ..console import print_json
from ..options.common import Json
from ..options.groups import expand_option_groups
from ..options.reading import DataFiles, DataOptions
from ..options.training import LearnerOptions, StageOptions, ValidationOptions
from ..training import build_training_report, train_model


@expand_option_groups
def train(
    data: DataFiles,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    *,
    learner_options: LearnerOptions,
    stages: StageOptions,
    validation: ValidationOptions,
    reading: DataOptions,
    json: Json = False,
) -> None:
    """Fit a model to labelled or normal rows, and measure its accuracy on held-out rows."""
    check_model_output(output, [*data, *(validation.test or [])])
    model, _ = train_model(data, reading, learner_options, validation, stages)
    model.save(output)
    lines, fields = build_training_report(model)
    if json:
        print_json(fields | {"output": str(output)})
    else:
        print(*lines, f"Wrote {output}", sep="\n")
