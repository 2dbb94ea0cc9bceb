"""Shows on a terminal how far the reading has come, once it has taken a noticeable time."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from memtrace._read import progress
from memtrace._writing import printable

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, show_at = bar.add_task(""), time.monotonic() + _PATIENCE_SECONDS

    def watch(work: str, done: int, total: int) -> None:
        if total > 1 and time.monotonic() > show_at:
            bar.update(task, description=printable(work), completed=done, total=total)
            bar.start()

    progress.watchers.append(watch)
    try:
        yield
    finally:
        progress.watchers.remove(watch)
        if bar.live.is_started:
            bar.stop()
