"""Traces the whole process. memtrace.pth imports this at start-up when MEMTRACE is set."""

from memtrace._errors import MemtraceError, tell


def _start() -> None:
    try:
        from memtrace._api import trace_process

        trace_process()
    except (MemtraceError, ImportError, OSError) as error:
        tell(f"{error}. The program runs untraced.")


_start()
