"""Draw the timelines."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from memtrace._cli.shared import add_paths, latest_runs
from memtrace._errors import tell
from memtrace._progress import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    add_paths(parser)
    parser.add_argument("-o", "--output", default="usage.png", help="a .png, .svg or .pdf file")


def main(options: Namespace) -> None:
    """Writes the plot of the latest runs."""
    from memtrace._report import plot

    with progress_bar():
        plot.write(latest_runs(options, plot.MAX_RUNS).jobs, Path(options.output))
    tell(f"wrote {options.output}")
