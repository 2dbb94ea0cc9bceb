"""Show how the peaks and their lines differ between two runs."""

from __future__ import annotations

import json
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from memtrace._cli.shared import add_blame, blame_of, print_sections
from memtrace._errors import MemtraceError, tell
from memtrace._progress import progress_bar
from memtrace._units import format_size, parse_size
from memtrace._writing import printable

if TYPE_CHECKING:
    from memtrace._jobs.comparison import Allowance


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    text = "a trace, a Kokkos text file, a folder with one run, or a saved `summary --json`"
    parser.add_argument("before", metavar="BEFORE", help=text)
    parser.add_argument("after", metavar="AFTER", help="likewise")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--max-growth",
        type=_allowance,
        metavar="5%|100MiB",
        help="exit with status 1 if a peak, or a sum on a host or GPU, grew by more",
    )
    add_blame(parser)


def main(options: Namespace) -> int:
    """Prints the comparison. Returns 1 if a peak grew by more than --max-growth allows."""
    from memtrace._jobs.comparable import open_run
    from memtrace._jobs.comparison import compare
    from memtrace._report.comparison import comparison_json, comparison_sections, name_of_sum

    allowance = options.max_growth
    with blame_of(options) as blame, progress_bar():
        before, after = open_run(options.before, blame), open_run(options.after, blame)
        comparison = compare(before, after, allowance)
    if options.json:
        print(json.dumps(comparison_json(comparison), indent=1), flush=True)
    else:
        print_sections(comparison_sections(comparison))
    for sentence in (*comparison.warnings, *comparison.remarks):
        tell(printable(sentence))
    grown = [name for name, space in comparison.spaces.items() if space.exceeds]
    grown += [name_of_sum(change) for change in comparison.sums if change.exceeds]
    if grown:
        most = format_size(allowance.bytes) if allowance.share is None else f"{allowance.share:g}%"
        tell(f"{', '.join(grown)} grew by more than {most}.")
        return 1
    if allowance and comparison.warnings:
        raise MemtraceError("--max-growth cannot be checked, for the reasons above.")
    return 0


def _allowance(text: str) -> Allowance:
    from memtrace._jobs.comparison import Allowance

    try:
        if not text.strip().endswith("%"):
            if text.strip().replace(".", "").isdecimal() and float(text):
                raise ValueError("it could be bytes or per cent")
            return Allowance(bytes=parse_size(text))
        share = float(text.strip().removesuffix("%"))
        if share >= 0 and math.isfinite(share):
            return Allowance(share=share)
    except ValueError:
        pass
    raise ArgumentTypeError("expected a share such as 5%, or a size with its unit, such as 100MiB")
