"""What is said when a trace has ended, by its process or by `memtrace run`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from memtrace._errors import tell
from memtrace._model.model import Model
from memtrace._report.layout import as_text
from memtrace._report.sections import failures, savings
from memtrace._report.sections.holder_table import Detail
from memtrace._report.sections.keepers import arrays_of, keeper_of
from memtrace._units import counted, format_size
from memtrace._writing import printable

_MOST_LEAKS = 4


def say_peaks(result: Model) -> None:
    process = result.recording.process
    prefix = "" if process.rank is None else f"{process.name}: "
    tell("\n".join(prefix + printable(line) for line in _lines(result)))


def _lines(result: Model) -> Iterator[str]:
    recording = result.recording
    if result.gpu:
        yield f"Gpu peak {format_size(result.gpu.peak)}"
    for name, space in result.spaces.items():
        line = f"{name} peak {format_size(space.peak)}"
        if space.at_peak and not space.is_negligible and (top := space.at_peak[0]).line.line:
            line += f", top holder {top.line.place} with {format_size(top.bytes)}"
        yield line
    yield from (warning.text for warning in recording.warnings)

    yield from savings.lines(result)
    for kept in (leak.kept for leak in result.leaks[:_MOST_LEAKS]):
        yield f"{format_size(kept.bytes)}  {arrays_of(kept)}  {kept.line.place}  {keeper_of(kept)}"
    if recording.process.died_of_memory:
        yield from as_text(list(failures.sections(result, Detail()))).splitlines()
    elif result.failures.count:
        yield f"{counted(result.failures.count, 'allocation')} failed"

    path = recording.paths[0]
    yield f"files: {path.with_suffix('')}*"
    whole = path if recording.process.rank is None else path.parent
    yield f"more: memtrace summary {shlex.quote(str(whole))}"
