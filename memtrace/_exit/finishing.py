"""Hands ended traces to the C that writes their timelines, and to the reporter.

The process may be dying, short of memory, or hold another thread's import lock. So all that this
module needs is loaded when tracing starts, and the analysis runs in a fresh interpreter.
"""

from __future__ import annotations

import os
import sys

from memtrace import _native
from memtrace._errors import as_message, how_to_export, quoted, tell, write_message
from memtrace._format.names import TRACE_SUFFIX, timeline_ending
from memtrace._format.spaces import SPACES

# When the slow part is done: at once, while the program goes on; at once, in a worker that is about
# to call os._exit; as soon as the interpreter is finalised; or as the last step of exit().
NOW, BEFORE_OS_EXIT, AFTER_PYTHON, AT_EXIT = range(4)

_LONG_BYTES = 4 << 20  # the timelines of less take a few milliseconds

# The seconds after which a wait is announced. With short traces it is only for Python to start,
# which is no news on a busy machine.
_PATIENCE_IF_LONG, _PATIENCE_IF_SHORT = 0.5, 3.0

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PYTHON = os.path.join(  # sys.executable may be a program that embeds Python
    sys.base_exec_prefix, "bin", "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
)
_REPORTER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "reporter.py")


def finish(
    traces: list[str],
    *,
    events: bool,
    quiet: bool,
    spoken: list[str] | None = None,
    last_line: str = "",
    when: int = NOW,
    is_looked_after: bool = False,
) -> None:
    """Writes the traces' text files, tells the peaks of those `spoken`, and then the last line.

    `is_looked_after` says that another process will make up for an interruption.
    """
    tasks = [f"peaks={trace}" for trace in spoken or [] if not quiet]
    if last_line and not quiet:
        if tasks:
            tasks.append(f"line={last_line}")
        else:
            tell(last_line)
    if not traces:
        return
    tasks += [f"events={trace}" for trace in traces if events]

    paths = []
    for trace in traces:
        stem = trace.removesuffix(TRACE_SUFFIX)
        paths += [trace, *(stem + timeline_ending(space) for space in SPACES)]
    size = sum(os.path.getsize(trace) for trace in traces if os.path.exists(trace))
    is_long = size >= _LONG_BYTES
    environment = {**os.environ, **_ONE_THREAD} if tasks else {}
    _native.finish(
        _encoded(list(SPACES)),
        _encoded(paths),
        _encoded([as_message(text) for text in _messages(traces, events, quiet)]),
        _encoded(_reporter_command(tasks) if tasks else []),
        _encoded([f"{name}={value}" for name, value in environment.items()]),
        when,
        is_long,
        _PATIENCE_IF_LONG if is_long else _PATIENCE_IF_SHORT,
        is_looked_after,
        write_message,
    )


def _messages(traces: list[str], events: bool, quiet: bool) -> list[str]:
    """For a long wait, for missing timelines, and for a reporter that did not finish."""
    source = traces[0] if len(traces) == 1 else os.path.dirname(traces[0])
    return [
        "" if quiet else "finishing its files. Ctrl-C skips that, and keeps the trace.",
        f"interrupted before the timelines were written. {how_to_export(source)}",
        f"the events were not written. {how_to_export(source, 'mem_events')}"
        if events
        else f"stopped before it had the peaks. For them: memtrace summary {quoted(source)}",
    ]


def _reporter_command(tasks: list[str]) -> list[str]:
    # Without the site module it is untraced, and runs none of the user's start-up code.
    flags = ["-ISB" if sys.dont_write_bytecode else "-IS", "-Wignore"]
    if sys.pycache_prefix:
        flags.append(f"-Xpycache_prefix={sys.pycache_prefix}")
    folders = [f"folder={folder}" for folder in sys.path if isinstance(folder, str)]
    return [_PYTHON, *flags, _REPORTER, str(os.getpid()), *folders, *tasks]


def _encoded(texts: list[str]) -> list[bytes]:
    return [os.fsencode(text) for text in texts]
