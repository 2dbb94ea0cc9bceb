"""What is written and said when a trace has ended, by its process or by `memtrace run`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from memtrace._analysis.analysis import Analysis
from memtrace._errors import MemtraceError, tell
from memtrace._export import memspace_usage
from memtrace._format.names import EVENTS_SUFFIX
from memtrace._read.recording import Recording
from memtrace._units import counted, format_size
from memtrace._writing import printable


def write_text_files(recording: Recording, events: bool) -> None:
    path = recording.paths[0]
    try:
        memspace_usage.write(recording, path.parent)
        if events:
            from memtrace._export import mem_events

            mem_events.write(recording, path.with_suffix(EVENTS_SUFFIX))
    except MemtraceError as error:
        if recording.complete:  # otherwise the recorder has warned of the same full disk
            tell(f"{error}. The trace is intact; `memtrace export` makes the text files from it.")


def say_peaks(recording: Recording) -> None:
    analysis = Analysis(recording)
    prefix = "" if recording.process.rank is None else f"{recording.process.name}: "
    tell("\n".join(prefix + printable(line) for line in _lines(analysis)))


def _lines(analysis: Analysis) -> Iterator[str]:
    recording = analysis.recording
    for space in recording.spaces:
        line = f"{recording.space_names[space]} peak {format_size(analysis.live(space).peak)}"
        holders = analysis.holders_at_peak(space)
        if holders and holders[0].line:
            line += f", top holder {holders[0]} with {format_size(holders[0].bytes)}"
        yield line
    yield from recording.caveats

    if recording.process.died_of_memory and analysis.failures:
        from memtrace._report.holder_tables import Detail
        from memtrace._report.layout import as_text
        from memtrace._report.summary import failure_sections

        yield from as_text(list(failure_sections(analysis, Detail()))).splitlines()
    elif analysis.failures:
        yield f"{counted(analysis.failure_count, 'allocation')} failed"

    path = recording.paths[0]
    yield f"files: {path.with_suffix('')}*"
    whole = path if recording.process.rank is None else path.parent
    yield f"more: memtrace summary {shlex.quote(str(whole))}"
