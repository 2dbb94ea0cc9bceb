"""What several verbs have in common."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from memtrace._errors import tell

if TYPE_CHECKING:
    from memtrace._jobs.jobs import Survey
    from memtrace._report.layout import Section


def add_paths(parser: ArgumentParser) -> None:
    text = "a trace, a Kokkos text file, or a folder of them"
    parser.add_argument("paths", nargs="+", metavar="PATH", help=text)


def print_sections(sections: list[Section]) -> None:
    from memtrace._report.layout import as_text

    has_width = "COLUMNS" in os.environ or (sys.stdout and sys.stdout.isatty())
    print(as_text(sections, shutil.get_terminal_size().columns if has_width else None))


def latest_runs(options: Namespace, most: int) -> Survey:
    """For a picture of them, which goes to `options.output`."""
    from memtrace._export.export import refuse_to_replace
    from memtrace._jobs.jobs import survey

    found = survey(options.paths)
    inputs = [path for job in found.jobs for m in job.members for path in m.recording.paths]
    refuse_to_replace(Path(options.output), inputs)
    for message in found.unreadable:
        tell(message)
    if len(found.jobs) > most:
        tell(f"showing the latest {most} of {len(found.jobs)} runs; name files to see others.")
        del found.jobs[:-most]
    return found
