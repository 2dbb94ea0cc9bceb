"""Who holds the peak of each space, and what is left at exit."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._format.spaces import GPU_NAMES
from memtrace._model.holders import Holdings
from memtrace._model.model import Model
from memtrace._model.usage import SpaceUsage
from memtrace._report.layout import Section
from memtrace._report.sections.holder_table import Detail, end_of, holder_table
from memtrace._report.sections.keepers import not_looked_at
from memtrace._units import format_seconds, format_size


def sections(result: Model, detail: Detail) -> Iterator[Section]:
    spaces = [s for s in result.spaces.values() if s.names_lines and not s.is_negligible]
    largest = max((s.peak for s in spaces if s.name in GPU_NAMES), default=0)
    if result.gpu and result.gpu.names_lines and 10 * largest < 9 * result.gpu.peak:
        table = holder_table({"At peak": result.gpu.at_peak}, detail)
        yield Section(_title(result, "Gpu", result.gpu), [table])
    for space in spaces:
        if not _is_as_at_failure(result, space):
            yield _section(result, space.name, space, detail, space)
        yield from _within_package(space, detail)
        for device, part in space.devices.items() if len(result.devices) > 1 else ():
            yield _section(result, f"{space.name} on GPU {device}", part, detail)


def _is_as_at_failure(result: Model, space: SpaceUsage) -> bool:
    """Whether the table under the failure that ended the program says it all."""
    failures = result.failures
    if not failures.last_was_fatal or failures.latest[-1].space != space.name:
        return False
    at_failure, at_peak, at_exit = (
        {holder.line: holder.bytes for holder in holders}
        for holders in (failures.holders, space.at_peak, space.at_exit)
    )
    return at_failure == at_peak == at_exit


def _title(result: Model, name: str, holdings: Holdings) -> str:
    time, coarse_from = format_seconds(holdings.peak_time / 1e9), result.recording.coarse_from
    if coarse_from is not None and holdings.peak_time >= coarse_from:
        time += " or in the interval after"
    if not holdings.is_exact:
        return (
            f"{name}: who holds {format_size(holdings.peak)}, at {time}."
            " This coarse trace lacks the device's peak, which may be higher"
        )
    return f"{name}: who holds the peak of {format_size(holdings.peak)}, at {time}"


def _section(
    result: Model, name: str, holdings: Holdings, detail: Detail, space: SpaceUsage | None = None
) -> Section:
    moments = {"At peak": holdings.at_peak, f"Live {end_of(result)}": holdings.at_exit}
    if not space:
        return Section(_title(result, name, holdings), [holder_table(moments, detail)])
    # Each line shows its keepers at the peak where they are known, and else those at exit.
    at_peak = {kept.line for kept in space.kept_at_peak}
    named = [leak.kept for leak in result.leaks if leak.kept.space == name]
    kept = [*space.kept_at_peak, *(k for k in space.kept_at_exit if k.line not in at_peak)]
    kept = [k for k in kept if all((k.line, k.cause) != (n.line, n.cause) for n in named)]
    if result.failures.last_was_fatal:  # its own section has them
        kept = []
    section = Section(
        _title(result, name, space), [holder_table(moments, detail, space.temporary, kept)]
    )
    section.parts += not_looked_at(space.kept_at_peak, space.peak, "of the peak")
    section.parts += not_looked_at(space.kept_at_exit, space.live, "of what is live at exit")
    return section


def _within_package(space: SpaceUsage, detail: Detail) -> Iterator[Section]:
    top = space.at_peak[0]
    if 2 * sum(holder.bytes for holder in top.inside) > space.peak:
        title = f"{space.name}: the {format_size(top.bytes)} of {top.line.place}, within"
        table = holder_table({"At peak": top.inside}, detail)
        yield Section(f"{title} {top.inside[0].line.package}", [table])
