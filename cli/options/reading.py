"""The options for reading data files. Commands take them through `expand_option_groups`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

lazy from ...trainer.reading import ReadOptions

DataFiles = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="Data files, or directories of them."),
]


@dataclass(frozen=True)
class FormatOptions:
    """The file format, for every command that reads a table."""

    separator: Annotated[
        str | None,
        Option(metavar="CHAR", help="The delimiter: a character, tab or space. Default: detected."),
    ] = None
    decimal: Annotated[
        str | None, Option(metavar="point|comma", help="The decimal separator. Default: detected.")
    ] = None
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header",
            help="Whether the table starts with a header row. Default: detected.",
            show_default=False,
        ),
    ] = None
    sheet: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The sheet of a workbook, or the sensors of a phyphox or Sensor Logger export, "
            "separated by commas.",
        ),
    ] = None
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The text encoding, such as cp1252. Default: detected."),
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(
            metavar="VALUE",
            help="A code for a missing value, such as -200. May be repeated. "
            "The model stores the codes given in training.",
        ),
    ] = None

    def to_read_options(self, task: str = "classification") -> ReadOptions:
        """Return the reader's options. A field that is None keeps the reader's default."""
        return ReadOptions(
            task=task, **{name: value for name, value in asdict(self).items() if value is not None}
        )


@dataclass(frozen=True)
class LabelOptions(FormatOptions):
    """Adds the source of labels, for commands that read labelled rows for an existing model."""

    label: Annotated[
        str | None,
        Option(metavar="COL", help="The label column, by name or number. Default: the last."),
    ] = None
    label_from_name: Annotated[
        bool, Option("--label-from-name", help="Use each file's name as its rows' label.")
    ] = False
    label_from: Annotated[
        str | None,
        Option(
            metavar="PART",
            help="The part of each file's path that is its label: prefix, numbered, filename or "
            "directory. Default: detected.",
        ),
    ] = None
    normal: Annotated[
        list[str] | None,
        Option(
            metavar="VALUE",
            help="For anomaly detection: a label of the test data that means normal. May be "
            "repeated. Default: 0, false, no, or a word such as normal or ok.",
        ),
    ] = None


@dataclass(frozen=True)
class DataOptions(LabelOptions):
    """Adds column selection, for commands that train."""

    ignore: Annotated[
        list[str] | None, Option(metavar="COL", help="Exclude a column. May be repeated.")
    ] = None
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Keep a column that looks like a row id or a timestamp."),
    ] = None
    text: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Read a column as categorical, even if it is numeric."),
    ] = None
    group: Annotated[
        str | None,
        Option(
            metavar="COL|file|directory|none",
            help="The rows that validation holds out together. A group column is not a feature. "
            "Default: detected.",
        ),
    ] = None
