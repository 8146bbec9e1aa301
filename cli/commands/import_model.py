"""kilofit import"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...trainer.common.files import check_model_output
from ..console import print_json, print_status
from ..options.common import Json
from ..options.groups import expand_option_groups
from ..options.reading import FormatOptions
lazy from ...trainer.explain import explainer
lazy from ...trainer.importers.files import import_model_file


@expand_option_groups
def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="The other library's model file.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    data: Annotated[
        list[Path] | None,
        Option(
            "--data",
            metavar="DATA",
            help="Compare both models' predictions on these rows. May be repeated.",
        ),
    ] = None,
    *,
    reading: FormatOptions,
    json: Json = False,
) -> None:
    """Convert an XGBoost, LightGBM or ONNX model file."""
    check_model_output(output, [file, *(data or [])])
    model, inputs = import_model_file(file, data or [], reading.to_read_options())
    model.save(output)
    summary, agreement = explainer(model).format_summary(), model.settings.get("agreement")
    row_count = len(inputs.x) if inputs else 0
    if inputs:
        print_status("\n".join(inputs.notes))
    if json:
        fields = {"summary": summary, "agreement": agreement, "rows": row_count}
        print_json(fields | {"output": str(output)})
        return
    comparison = "Pass --data to compare its predictions with the original's."
    if isinstance(agreement, float) and inputs:
        comparison = (
            f"Agrees with the original on {round(agreement * row_count):,} of {row_count:,} rows "
            f"({agreement:.2%})."
        )
    print(summary, comparison, f"Wrote {output}", sep="\n")
