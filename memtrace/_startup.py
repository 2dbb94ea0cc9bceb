"""Traces the whole process. memtrace.pth imports this at start-up when MEMTRACE is set."""

import os
import sys

from memtrace._errors import MemtraceError, tell


def _is_the_memtrace_command() -> bool:
    program = sys.argv[0]
    if program == "-m":  # the module's name is not in sys.argv yet
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.basename(program) == "memtrace"


def _start() -> None:
    try:
        from memtrace._api import trace_process

        trace_process()
    except (MemtraceError, ImportError, OSError) as error:
        if "subinterpreters" not in str(error):  # the main interpreter is traced all the same
            tell(f"{error}. The program runs untraced.")


if not _is_the_memtrace_command():
    _start()
