"""Traces the whole process. memtrace.pth imports this at start-up when MEMTRACE is set."""

import os
import sys


def _is_the_memtrace_command() -> bool:
    program = sys.argv[0]
    if program == "-m":  # the module's name is not in sys.argv yet
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.basename(program) == "memtrace"


def _start() -> None:
    from memtrace._api import trace_process
    from memtrace._errors import MemtraceError, tell

    try:
        trace_process()
    except (MemtraceError, OSError) as error:
        tell(f"{error}. The program runs untraced.")


if not _is_the_memtrace_command():
    try:
        _start()
    except ImportError as error:  # of the extensions, which `tell` needs too
        if sys.stderr and "subinterpreters" not in str(error):  # the main one is traced anyway
            print(f"memtrace: {error}. The program runs untraced.", file=sys.stderr)
