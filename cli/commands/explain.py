"""kilofit explain"""

from pathlib import Path
from typing import Annotated

from typer import Option
lazy import numpy as np

from ...trainer.common.errors import require
from ...trainer.common.files import check_output_is_not_input, check_overwrite, write_files
from ..console import print_json, print_status
from ..options.common import Json, ModelFile
lazy from ...codegen.emit import count_table_bytes
lazy from ...codegen.options import EmitOptions
lazy from ...trainer.explain import explainer, tree_explainer
lazy from ...trainer.explain.report import render_explanation
lazy from ...trainer.explain.stages import describe_stages
lazy from ...trainer.metrics import get_row_noun
lazy from ...trainer.model.model import Model
lazy from ...trainer.model.validation import ScoreTrace
lazy from ...trainer.reading import parse_row, read_inputs


def explain(
    model_file: ModelFile,
    rules: Annotated[bool, Option("--rules", help="Print a tree as IF/THEN rules.")] = False,
    gains: Annotated[
        bool, Option("--gains", help="Print each node's entropy and every feature's gain.")
    ] = False,
    sample: Annotated[
        str | None, Option(metavar="ROW", help="Explain a row's prediction: 5.1,3.5,1.4,0.2")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Draw a .svg or .png, or an .html report."),
    ] = None,
    tree: Annotated[
        int | None, Option(metavar="N", min=1, help="Which tree of a forest to show. Default: 1.")
    ] = None,
    depth: Annotated[
        int | None, Option(metavar="N", min=1, help="Show only a tree's top N levels.")
    ] = None,
    json: Json = False,
) -> None:
    """Show what a model has learned, or explain its prediction for one row."""

    model = Model.load(model_file)
    model_explainer = explainer(model)
    sections: dict[str, list[str]] = {}
    if rules or gains or tree or depth:
        model_explainer = tree_explainer(model, (tree or 1) - 1, depth)
        if rules:
            sections["rules"] = model_explainer.rules()
        if gains:
            sections["gains"] = model_explainer.format_gains()
    trace = None
    if sample is not None:
        rows, index, caption = _read_sample(model, sample), 0, []
        if model.task == "anomaly" and len(rows) > 1:
            scores = model.classify(rows).scores
            trace, index = ScoreTrace.from_scores(scores), int(scores.argmax())
            caption = [
                f"The highest score is at {get_row_noun(model)} {index + 1:,} of {len(rows):,}."
            ]
        sections["sample"] = [*caption, *model_explainer.explain_sample(rows[index])]
    if output:
        check_output_is_not_input(output, [model_file])
        check_overwrite(output)
        content, caption = render_explanation(
            model_explainer, output.suffix, lambda: _count_bytes_by_input_type(model), trace
        )
        write_files({output: content})
        print_status(f"Wrote {output}. {caption}".strip())
    elif not sections:
        sections["description"] = model_explainer.describe()
        if lines := describe_stages(model):
            sections["stages"] = lines
    if json:
        print_json(
            {
                "summary": model_explainer.format_summary(),
                "importance": model_explainer.compute_importance(),
                **sections,
            }
        )
    elif sections:
        heading = [model_explainer.format_summary()] if "description" in sections else []
        print(*heading, *("\n".join(lines) for lines in sections.values()), sep="\n\n")


def _read_sample(model: Model, sample: str) -> np.ndarray:
    """Return the features of --sample: one row or, given a file, each of its rows or windows."""
    if not model.window and not (model.task == "anomaly" and Path(sample).is_file()):
        return parse_row(model.schema, sample, model.layout)[None]
    expected = "a file of one row or more"
    if window := model.window:
        expected = "a recording" if window.whole else f"{window.size} samples or more"
        expected = f"a file of {expected}, since this model is windowed"
    message = f"--sample is {sample!r}; expected {expected}."
    require(Path(sample).is_file(), message)
    inputs = read_inputs([Path(sample)], model.io_schema, layout=model.layout)
    rows = model.extract_features(inputs.x, inputs.segment_ids)
    require(len(rows), message)
    return rows


def _count_bytes_by_input_type(model: Model) -> dict[str, int]:
    """Return the size of the model's tables for each input type that it supports."""

    supports_int16 = all(
        feature.int16 or feature.categories for feature in model.io_schema.features
    )
    input_types = ["float", "int16"] if supports_int16 else ["float"]
    return {name: count_table_bytes(model, EmitOptions(input=name)) for name in input_types}
