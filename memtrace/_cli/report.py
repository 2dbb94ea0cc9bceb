"""Write one HTML page that works offline."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from memtrace._cli.shared import add_blame, add_paths, latest_runs
from memtrace._errors import tell
from memtrace._progress import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    add_paths(parser)
    add_blame(parser)
    parser.add_argument("-o", "--output", default="report.html", help="default: report.html")


def main(options: Namespace) -> None:
    """Writes the page of the latest runs."""
    from memtrace._report import page

    with progress_bar():
        page.write(latest_runs(options, page.MAX_RUNS), Path(options.output))
    tell(f"wrote {options.output}")
