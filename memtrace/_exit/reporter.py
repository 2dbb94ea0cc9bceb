"""The script that a fresh interpreter runs for an ended trace, for all that needs its analysis.

Its arguments are its parent's pid, `folder=` for each entry of the program's sys.path, and then its
tasks in order: `peaks=TRACE`, `line=TEXT` and `events=TRACE`. Its parent passes on what it writes
to standard error, and says how to recover where it fails.
"""

import gc
import os
import sys

_DEPENDENCIES = ("numpy", "psutil", "rich")


def _find_packages(folders: list[str]) -> None:
    """The standard library stays first, and folders of the user's own modules stay out."""
    sys.path += [
        folder
        for folder in folders
        if any(os.path.isfile(os.path.join(folder, name, "__init__.py")) for name in _DEPENDENCIES)
    ]
    # memtrace's own folder may be a checkout, with anything else in it.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    __import__("memtrace")
    del sys.path[0]


def _say_peaks(trace: str) -> None:
    from memtrace._model.analysis import Analysis
    from memtrace._read.trace_file import TraceFile
    from memtrace._report.ending import say_peaks

    say_peaks(Analysis(TraceFile(trace)).read().result(is_brief=True))


def _write_events(trace: str) -> None:
    from pathlib import Path

    from memtrace._errors import MemtraceError, tell
    from memtrace._export.text_files import write_events
    from memtrace._format.names import EVENTS_SUFFIX, TRACE_SUFFIX
    from memtrace._read.peek import Peek
    from memtrace._read.trace_file import TraceFile
    from memtrace._writing import atomic_file

    try:
        with atomic_file(Path(trace.removesuffix(TRACE_SUFFIX) + EVENTS_SUFFIX)) as file:
            write_events(TraceFile(trace), file)
    except MemtraceError as error:
        if not Peek(trace).stop_errno:  # otherwise the recorder has told of the same full disk
            tell(f"{error}. `memtrace export` makes the text files from the trace.")


def main() -> None:
    gc.disable()  # the program's exit waits for this process
    arguments = [argument.partition("=")[::2] for argument in sys.argv[2:]]
    status = 1
    try:
        _find_packages([value for key, value in arguments if key == "folder"])
        from memtrace import _native
        from memtrace._errors import tell

        _native.die_with_parent(int(sys.argv[1]))
        tasks = {"peaks": _say_peaks, "line": tell, "events": _write_events}
        for key, value in arguments:
            if key in tasks:
                tasks[key](value)
        status = 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    main()
