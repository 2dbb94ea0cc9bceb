"""Measure this machine's links."""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from memtrace._cli.shared import print_sections
from memtrace._units import parse_size


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--max-size", type=_size, default="256MiB", metavar="SIZE", help="default: 256MiB"
    )


def main(options: Namespace) -> None:
    """Measures the links and prints the rates."""
    from memtrace._bandwidth import measure, sections_of

    measurements = measure(options.max_size)
    if options.json:
        print(json.dumps({"measurements": [m._asdict() for m in measurements]}, indent=1))
    else:
        print_sections(sections_of(measurements))


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
