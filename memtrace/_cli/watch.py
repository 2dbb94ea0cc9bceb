"""Follow a running process or job, until it ends."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from memtrace._cli.shared import add_blame, blame_of
from memtrace._errors import tell
from memtrace._writing import printable

if TYPE_CHECKING:
    from memtrace._jobs.following import Follower, Status

_REFRESH_SECONDS = 1


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("path", metavar="PATH", help="a trace or a folder; it need not exist yet")
    add_blame(parser)


def main(options: Namespace) -> None:
    """Shows a live view on a terminal, or a line for each change in a pipe."""
    from memtrace._jobs.following import Follower
    from memtrace._report.live import ending

    with blame_of(options) as blame:
        follower = Follower(options.path, blame)
        show = _on_screen if sys.stdout and sys.stdout.isatty() else _as_lines
        statuses = show(_refreshes(follower, options.path))
        for message in follower.unreadable():
            tell(message)
        print(printable(ending(statuses)))


def _refreshes(follower: Follower, path: str) -> Iterator[list[Status]]:
    if not (statuses := follower.refresh()):
        tell(f"waiting for a trace in {printable(path)}")
    while True:
        if statuses:
            yield statuses
        if follower.has_ended():
            return
        time.sleep(_REFRESH_SECONDS)
        statuses = follower.refresh()


def _on_screen(refreshes: Iterator[list[Status]]) -> list[Status]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from memtrace._report.layout import as_text
    from memtrace._report.live import screen

    console = Console()
    with Live(console=console, auto_refresh=False) as live:
        for statuses in refreshes:
            sections = screen(statuses, unicode=not console.options.ascii_only)
            live.update(Text(as_text(sections, console.width), no_wrap=True), refresh=True)
    return statuses


def _as_lines(refreshes: Iterator[list[Status]]) -> list[Status]:
    from memtrace._report.live import lines

    printed: dict[str, list[str]] = {}
    for statuses in refreshes:
        for status in statuses:
            recording, now = status.model.recording, list(lines(status))
            for line in now:
                if line not in printed.get(recording.stem, []):
                    text = f"{status.age / 1e9:.1f} s {recording.process.name}: {line}"
                    print(printable(text), flush=True)
            printed[recording.stem] = now
    return statuses
