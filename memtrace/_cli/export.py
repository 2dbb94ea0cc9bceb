"""Write another format."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from memtrace._cli.shared import add_paths
from memtrace._errors import tell
from memtrace._export import FORMATS
from memtrace._progress import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    add_paths(parser)
    parser.add_argument("--to", required=True, choices=FORMATS)
    parser.add_argument("-o", "--output", help="a file or a folder (default: beside the input)")


def main(options: Namespace) -> None:
    """Writes the files and names each."""
    from memtrace._export.export import export

    with progress_bar():
        written = list(export(options.paths, options.to, options.output))
    for path in written:
        tell(f"wrote {path}")
