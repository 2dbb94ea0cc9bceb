"""Traces a scope into a temporary folder, for callers that want the answer and not the files."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from memtrace._format.spaces import SPACES
from memtrace._record import identity, session
from memtrace._record.settings import DEFAULT_DEPTH, Settings


@contextmanager
def scratch_trace(at_end: Callable[[str | None], None]) -> Iterator[session.Session]:
    """`at_end` gets the trace's path, or None if nothing was allocated; then the file goes."""
    with tempfile.TemporaryDirectory(prefix="memtrace-") as folder:
        settings = Settings(dir=folder, spaces=SPACES, depth=DEFAULT_DEPTH)
        own = identity.of_scope()
        own.rank = None  # whichever ranks MEMTRACE_RANKS picks, this scope was asked for

        def finish(ended: session.Session) -> None:
            if ended.identity.prints_summary(settings.ranks):  # not in a forked child
                at_end(ended.recorder.path())

        started = session.start(settings, own, finish)
        assert started
        try:
            yield started
        finally:
            started.end()
