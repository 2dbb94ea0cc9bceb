"""Shows on a terminal how far the reading has come, once it has taken a noticeable time."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from memtrace._writing import printable

T = TypeVar("T")

_DELAY_SECONDS = 0.5

_watchers: list[Callable[[str, int, int], None]] = []


def watched(items: Sequence[T], work: str) -> Iterator[T]:
    """Yields the items, and moves the progress bar, if there is one. `work` is its caption."""
    for done, item in enumerate(items):
        for watcher in _watchers:
            watcher(work, done, len(items))
        yield item


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows the progress of each `watched` loop within the block."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, show_at = bar.add_task(""), time.monotonic() + _DELAY_SECONDS

    def watch(work: str, done: int, total: int) -> None:
        if total > 1 and time.monotonic() > show_at:
            bar.update(task, description=printable(work), completed=done, total=total)
            bar.start()

    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.remove(watch)
        if bar.live.is_started:
            bar.stop()
