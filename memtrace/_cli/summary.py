"""Say who holds the memory, and why."""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from memtrace._cli.shared import add_blame, add_paths, blame_of, print_sections
from memtrace._errors import tell
from memtrace._progress import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    add_paths(parser)
    add_blame(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--stacks", action="store_true", help="show each holder's full stacks")
    parser.add_argument("--top", type=_positive, default=5, metavar="N", help="holders to show")


def main(options: Namespace) -> None:
    """Prints the summary as text or as JSON."""
    from memtrace._jobs.jobs import survey
    from memtrace._report.job_summary import summary_of_all
    from memtrace._report.sections.holders import Detail
    from memtrace._report.summary_json import summary_json

    if options.json:
        with blame_of(options) as blame, progress_bar():
            summary = summary_json(options.paths, options.stacks, blame)
        for message in summary["unreadable"]:
            tell(message)
        print(json.dumps(summary, indent=1))
    else:
        with blame_of(options) as blame, progress_bar():
            sections = summary_of_all(
                survey(options.paths, blame=blame), Detail(options.top, options.stacks)
            )
        print_sections(sections)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError("expected a number above zero")
    return int(text)
