"""Turns on the tracking of each device block's uses, and adds the notes that advice needs."""

from __future__ import annotations

import gc
import sys
import time

from memtrace._format.layout import encode_notes
from memtrace._record import _core
from memtrace._record.adapters import cupti
from memtrace._record.warnings import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from memtrace._record.settings import Settings

MODULES = (*cupti.MODULES, "numpy")  # whose arrays are judged by the source alone

_STARTED = time.time()


def is_wanted(settings: Settings) -> bool:
    """Whether the trace is an explain trace."""
    return settings.explain


def attach() -> None:
    """Starts tracking uses, or warns that the driver is too old."""
    if not _core.uses_attach(_closing_notes):
        _warn("that needs the driver of CUDA 12.4 or later")


def finish() -> None:
    """Warns if CUPTI stopped reporting during the trace."""
    if _core.uses_were_lost():
        _warn("CUPTI stopped reporting, as it does once another profiler has used it")


def _warn(reason: str) -> None:
    warn(
        "uses_unavailable",
        [],
        f"Arrays that are dead, unused or made early are not looked for: {reason}.",
    )


def _closing_notes(names: bytes, since: int, is_whole_process: bool) -> list[bytes]:
    """The notes that end an explain trace. `names` are source files, each ended by a NUL.

    `since` is the time from which all uses were seen, or -1.
    """
    has_failed = sys.exception() is not None or (is_whole_process and hasattr(sys, "last_value"))
    end = "failure" if has_failed else "exit" if is_whole_process else "scope"
    was_collecting = gc.isenabled()
    gc.disable()  # parsing would trigger the collector, which would free the program's garbage
    try:
        from memtrace._record.outlines import outline_notes

        files = names.decode(errors="surrogateescape").split("\0")[:-1]
        notes = [("uses", f"{since} {end}")] if since >= 0 else []
        notes += outline_notes(files, _STARTED)
        return [encode_notes([note]) for note in notes]
    finally:
        if was_collecting:
            gc.enable()
