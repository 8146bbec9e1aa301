"""Measure kilofit and its peers, and write the results into the pages under docs/."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from . import (
    accuracy,
    datasets,
    devices,
    fft,
    gestures,
    host,
    matrix,
    reading,
)
from .datasets import Split

Options = argparse.Namespace


def _select_splits(
    options: Options, load: Callable[[Path | None], Iterable[Split]] = datasets.load_splits
) -> list[Split]:
    """Return the splits that --table names, or all of them."""
    return [s for s in load(options.data) if not options.table or s.name in options.table]


# Each function runs one benchmark and returns its Markdown section.
PARTS: dict[str, Callable[[Options], str]] = {
    "devices": lambda o: devices.run_benchmark(_select_splits(o), o.docs / "benchmarks.svg"),
    "accuracy": lambda o: accuracy.run_benchmark(_select_splits(o, datasets.load_repeated_splits)),
    "gestures": lambda o: gestures.run_benchmark(datasets.load_windows(o.data)),
    "fft": lambda _: fft.run_benchmark(),
    "matrix": lambda _: matrix.run_benchmark(),
    "host": lambda _: host.run_benchmark(),
    "reading": lambda _: reading.run_benchmark(),
}
# The page of each part that is not in benchmarks.md.
PAGES = dict.fromkeys(("matrix", "host", "reading"), "host-speed.md")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument(
        "--data", type=Path, help="the directory of data sets that docs/benchmarks.md describes"
    )
    parser.add_argument(
        "--table",
        action="append",
        choices=[*datasets.BUNDLED, *datasets.DOWNLOADED],
        help="use this data set only; may be repeated",
    )
    parser.add_argument(
        "--docs",
        type=Path,
        default=Path(__file__).parents[1] / "docs",
        help="the directory of the pages to update",
    )
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown_parts)!r}; expected one of {', '.join(PARTS)}")
    requiring_data = {*options.parts, *(options.table or [])} & {"gestures", *datasets.DOWNLOADED}
    if requiring_data and not options.data:
        parser.error(f"{min(requiring_data)} requires --data")
    for part in options.parts or [part for part in PARTS if options.data or part != "gestures"]:
        print(f"Measuring: {part}", file=sys.stderr)
        section = PARTS[part](options)
        print(section)
        replace_section(options.docs / PAGES.get(part, "benchmarks.md"), part, section)


def replace_section(page: Path, part: str, section: str) -> None:
    """Replace the text between the `<!-- part -->` and `<!-- end part -->` markers of `page`."""
    pattern = rf"(?s)(?<=<!-- {part} -->\n).*(?=<!-- end {part} -->)"
    page.write_text(re.sub(pattern, lambda _: f"\n{section}\n", page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
