"""Finds the other traces of a run."""

from __future__ import annotations

import os
import shlex

from memtrace._errors import tell
from memtrace._format.names import TRACE_SUFFIX
from memtrace._read.trace_file import peek_process
from memtrace._units import counted


def traces_of_run(folder: str, run: str, prefix: str = "", scopes: bool = False) -> list[str]:
    """`prefix` is how their names begin. `scopes` adds the traced scopes within the run."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    paths = (
        os.path.join(folder, n) for n in names if n.startswith(prefix) and n.endswith(TRACE_SUFFIX)
    )
    runs = {path: peek_process(path).run or "" for path in paths}
    return [path for path, of in runs.items() if (of.split("/")[0] if scopes else of) == run]


def mention_other_processes(folder: str, count: int) -> None:
    others = counted(count, "other process")
    tell(f"{others} of this run left traces: memtrace summary {shlex.quote(folder)}")


def mention_other_ranks(folder: str) -> None:
    tell(f"this rank allocated nothing. For the others: memtrace summary {shlex.quote(folder)}")
