"""kilofit tune"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...trainer.common.errors import require
from ...trainer.common.files import check_model_output, write_files
from ..console import print_status
from ..options.board import DEFAULT_BOARD, BoardName, choose_board, open_progress_display
from ..options.common import Json
from ..options.emit import Input, Optimize
from ..options.groups import expand_option_groups
from ..options.reading import DataFiles, DataOptions
from ..options.training import CommonHyperparameters, StageOptions, ValidationOptions
from ..reports import (
    MAX_SHOWN_MISMATCHES,
    build_sample_rate_report,
    format_duration,
    format_mismatch,
    print_reports,
)
from ..training import build_training_report, read_datasets
lazy from ...boards.emulators.description import describe_device, describe_timing
lazy from ...tuner import tuning
lazy from ...tuner.budget import Budget
lazy from ...tuner.plot import render_plot, validate_plot_path
lazy from ...tuner.report import build_json_fields, format_pareto_table, format_resources

_DEFAULT_LIMIT_HELP = "Default: all that the serial firmware leaves free."


@expand_option_groups
def tune(
    data: DataFiles,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    *,
    board: BoardName = DEFAULT_BOARD,
    max_flash: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help=f"Flash limit for code and tables, such as 2KB. {_DEFAULT_LIMIT_HELP}",
        ),
    ] = None,
    max_ram: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help=f"RAM limit, including the stack, such as 256. {_DEFAULT_LIMIT_HELP}",
        ),
    ] = None,
    max_time: Annotated[
        str | None,
        Option(metavar="TIME", help="Limit on a prediction or push of any input, such as 1ms."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Try only this learner. May be repeated. Default: all."),
    ] = None,
    optimize: Optimize = None,
    input: Input = None,
    effort: Annotated[
        int, Option(metavar="N", help="Keep N times the candidates, and test on N times the rows.")
    ] = 1,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Worker processes. Default: one per core.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the Pareto front as .png or .svg.")
    ] = None,
    common: CommonHyperparameters,
    stages: StageOptions,
    validation: ValidationOptions,
    reading: DataOptions,
    json: Json = False,
) -> None:
    """Find the most accurate model that fits a board's flash, RAM and time.

    The selected model is built, measured and verified on the board's emulator.
    """

    target, budget = choose_board(board), Budget.parse_limits(max_flash, max_ram, max_time)
    image_format = validate_plot_path(plot) if plot else ""
    require(
        not plot or plot.resolve() != output.resolve(),
        f"--plot and --output are both {output}; expected different files.",
    )
    check_model_output(output, [*data, *(validation.test or [])])
    dataset, test = read_datasets(data, reading, validation, stages)
    with open_progress_display() as progress:
        result = tuning.tune(
            dataset,
            target,
            budget,
            learners=model or (),
            settings=common.get_hyperparameters(),
            optimize=optimize,
            input=input,
            folds=validation.folds,
            test=test,
            reject=stages.reject,
            false_positive_rate=stages.false_positive_rate,
            effort=effort,
            jobs=jobs or -1,
            progress=progress,
            report=print_status,
        )
    written_paths = []
    if not result.mismatches:
        result.model.save(output)
        written_paths.append(output)
    if plot:
        write_files({plot: render_plot(result, image_format)})
        written_paths.append(plot)

    cost, row_count = result.winner.cost, result.verified_row_count
    lines = [f"With --optimize {cost.optimize}: {format_resources(*cost.usage)}"]
    if cost.seconds is None:
        lines.append("Both are the compiled module's size. This emulator cannot measure time.")
    else:
        bound = cost.bound_seconds and f"at most {format_duration(cost.bound_seconds)} on any input"
        lines.append(
            f"Time per call: {format_duration(cost.mean_seconds or 0)} on average, "
            f"{format_duration(cost.seconds)} on the slowest row, {bound or 'no bound derived'}"
        )
        lines.append(describe_timing(target))
    rate_lines, rate_fields = build_sample_rate_report(result.model, cost.push_seconds)
    lines += rate_lines
    for mismatch in result.mismatches[:MAX_SHOWN_MISMATCHES]:
        lines += format_mismatch(result.model, mismatch)
    match_count = row_count - len(result.mismatches)
    lines.append(f"{match_count} of {row_count} match on {describe_device(target)}")
    lines += [f"Wrote {path}" for path in written_paths]
    fields = {"board": target.name, "output": None if result.mismatches else str(output)}
    limits = format_resources(*result.budget.limits)
    heading = f"The best of {result.trial_count} models for {limits}:"
    search_report = [heading, *format_pareto_table(result), ""], build_json_fields(result)
    print_reports(
        [search_report, build_training_report(result.model), (lines, fields | rate_fields)], json
    )
