"""Print the safe edits as a diff for `patch -p1`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from memtrace._cli.shared import add_blame, add_paths, blame_of
from memtrace._errors import tell


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    add_paths(parser)
    add_blame(parser)


def main(options: Namespace) -> None:
    """Takes the largest process of the latest run, since two plans may not go together."""
    from memtrace._jobs.jobs import survey
    from memtrace._report.patch import patch_of
    from memtrace._rules import findings_of

    with blame_of(options) as blame:
        found = survey(options.paths, blame=blame)
        member = found.jobs[-1].outlier
        model = member.model()
        patch = patch_of(model, findings_of(model))
    for message in found.unreadable:
        tell(message)
    if len(found.jobs) > 1 or len(found.jobs[-1].members) > 1:
        tell(f"this is for {member.process.name}, the largest process of the latest run.")
    sys.stdout.buffer.write(patch.diff)
    sys.stdout.flush()
    for remark in patch.remarks:
        tell(remark)
