"""Joins the recorder to the outputs: what is written and said when a trace ends."""

from __future__ import annotations

import os
import sys

from memtrace._errors import MemtraceError, tell
from memtrace._format.names import ENDINGS, EVENTS_SUFFIX, TRACE_SUFFIX
from memtrace._record import identity, session
from memtrace._record.imports import importing_may_hang
from memtrace._record.settings import Settings, is_switched_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class trace:
    """Traces a `with` block, and writes its files when the block ends.

    Each keyword overrides the MEMTRACE_ variable of the same name. `path` is the trace file, or
    None as long as nothing has been allocated.
    """

    __module__ = "memtrace"

    def __init__(
        self,
        *,
        dir: str | os.PathLike[str] | None = None,
        spaces: str | Iterable[str] | None = None,
        depth: int | None = None,
        quiet: bool | None = None,
        max_size: int | str | None = None,
        events: bool | None = None,
        copies: bool | None = None,
        explain: bool | None = None,
        ranks: str | int | Iterable[int] | None = None,
    ) -> None:
        self._settings = Settings(**{name: v for name, v in locals().items() if name != "self"})
        self._sessions: list[session.Session | None] = []
        self._latest: session.Session | None = None

    @property
    def path(self) -> str | None:
        return self._latest.recorder.path() if self._latest else None

    def __enter__(self) -> trace:
        self._latest = session.start(self._settings, identity.of_scope(), write_outputs)
        self._sessions.append(self._latest)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if ending := self._sessions.pop():
            ending.end(error)


def trace_process() -> None:
    """Traces this process until it ends, as the variables ask, and likewise those it starts."""
    if not is_switched_on():
        return
    path_at_start = sys.path.copy()

    def at_exit(ended: session.Session) -> None:
        # A file beside the script, named like a module that we import now, must not be run.
        sys.path[:0] = path_at_start
        write_outputs(ended)

    try:
        settings = Settings()
        session.start(settings, identity.of_process(), at_exit)
    except MemtraceError:
        os.environ["MEMTRACE"] = "0"  # one warning is enough: children would only repeat it
        raise
    os.environ["MEMTRACE_DIR"] = settings.dir  # children may start in another directory


def write_outputs(ended: session.Session) -> None:
    path, settings = ended.recorder.path(), ended.settings
    speaks = ended.identity.speaks(settings.ranks)
    if importing_may_hang():  # the reader cannot be loaded, so this is left to the run's leader
        if path and speaks:
            tell(f"for the timelines: memtrace export {path} --to memspace_usage")
        return
    try:
        if path:
            finish_trace(path, settings.events, settings.quiet, speaks)
        if speaks:
            _finish_other_processes(ended, path)
    except Exception as error:  # nothing of ours may reach the program
        tell(f"could not write the timelines ({type(error).__name__}: {error}).")
        tell(f"To try again: memtrace export {path} --to memspace_usage")


def _finish_other_processes(ended: session.Session, own_trace: str | None) -> None:
    from memtrace._jobs import runs

    settings, own = ended.settings, ended.identity
    if own.rank is None:
        if own.is_scope and not ended.has_forked:
            return  # only forked children join a block's run, so the folder need not be searched
        others = [p for p in runs.traces_of_run(settings.dir, own.run) if p != own_trace]
        for path in others:  # `with multiprocessing.Pool()`, for one, ends by killing its workers
            finish_if_left(path, settings, quiet=True)
        if others and not settings.quiet:
            runs.mention_other_processes(settings.dir, len(others))
    elif not own_trace and (own.size or 0) > 1 and not settings.quiet:
        runs.mention_other_ranks(settings.dir)


def finish_trace(path: str, events: bool, quiet: bool, speaks: bool = False) -> None:
    """Only the process that speaks its job speaks, and any that died of a lack of memory."""
    from memtrace._analysis.analysis import Analysis
    from memtrace._export import memspace_usage
    from memtrace._read.trace_file import TraceFile
    from memtrace._report.ending import say_peaks

    analysis = Analysis(TraceFile(path)).read()
    recording = analysis.recording
    if recording.running:
        return
    try:
        memspace_usage.write(analysis, recording.paths[0].parent)
        if events:
            from memtrace._export import mem_events

            mem_events.write(analysis, recording.paths[0].with_suffix(EVENTS_SUFFIX))
    except MemtraceError as error:
        if recording.complete:  # otherwise the recorder has warned of the same full disk
            tell(f"{error}. The trace is intact; `memtrace export` makes the text files from it.")
    if not quiet and (speaks or recording.process.died_of_memory):
        say_peaks(analysis.result(rereads=False))


def finish_if_left(path: str, settings: Settings, quiet: bool) -> None:
    """Finishes another process's trace, if that process died before it could."""
    from memtrace._read.trace_file import peek_closed, peek_process

    try:
        timelines = (path.removesuffix(TRACE_SUFFIX) + ending for ending in ENDINGS[1:])
        was_closed = peek_closed(path)
        if was_closed and any(map(os.path.exists, timelines)):
            return
        process = peek_process(path)
        speaks = not process.is_child and identity.speaks_for_job(process.rank, settings.ranks)
        finish_trace(path, settings.events, quiet=quiet or was_closed, speaks=speaks)
    except (MemtraceError, OSError) as error:
        tell(str(error))
