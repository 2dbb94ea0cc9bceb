"""What there is to say of one process."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from memtrace._analysis.advice.rules import advice_for
from memtrace._analysis.analysis import Analysis, Failure
from memtrace._analysis.copies import Copies
from memtrace._format.layout import CUDA, CUDA_UVM, FOREIGN, LIVE
from memtrace._report.holder_tables import (
    Detail,
    end_of,
    holder_table,
    peak_and_exit_table,
    source_of,
)
from memtrace._report.layout import Section, Table
from memtrace._units import MIB, counted, format_rate, format_seconds, format_size


def summary_of(analysis: Analysis, detail: Detail) -> list[Section]:
    sections = [
        _overview(analysis),
        *failure_sections(analysis, detail),
        *_findings(analysis, detail),
        *holder_sections(analysis, detail),
        *_driver(analysis, detail),
        _tasks(analysis, detail),
        _regions(analysis, detail),
        _copies(analysis, detail),
    ]
    return [section for section in sections if section.parts]


def command_of(command: list[str]) -> str:
    text = shlex.join([command[0].rpartition("/")[2], *command[1:]]) if command else ""
    return text if len(text) <= 60 else text[:57] + "..."


def _overview(analysis: Analysis) -> Section:
    recording, process, end = analysis.recording, analysis.recording.process, end_of(analysis)
    facts = [
        process.name if process.name != recording.stem else "",
        command_of(process.command),
        format_seconds(recording.duration / 1e9),
        f"max RSS {format_size(analysis.max_rss)}" if analysis.max_rss else "",
    ]
    table = Table(["Space", ">Peak", f">Live {end}", ">Reserved peak", f">Reserved {end}"], [])
    for space in recording.spaces:
        live = analysis.live(space)
        reserves = (analysis.reserved_peak(space), analysis.reserved_at_exit(space))
        table.rows.append(
            [
                recording.space_names[space],
                *map(format_size, (live.peak, live.level)),
                *(format_size(size) if recording.has_reserves(space) else "" for size in reserves),
            ]
        )
    title = f"{recording.stem}: {', '.join(filter(None, facts))}"
    return Section(title, [*recording.caveats, table if table.rows else "Nothing was allocated."])


def cause_of(failure: Failure) -> str:
    if failure.pool_limit:
        return "pool_limit"
    return "device" if failure.space in (CUDA, CUDA_UVM) else "host"


def _failure_sentence(analysis: Analysis, failure: Failure, count: int) -> str:
    cause = {
        "pool_limit": f"The pool's limit of {format_size(failure.pool_limit)} was hit, not the"
        " card's; pool.set_limit() or CUPY_GPU_MEMORY_LIMIT raises it.",
        "device": f"The card (GPU {failure.device}) ran out, not a pool limit.",
        "host": "The host ran out.",
    }[cause_of(failure)]
    levels = f"{format_size(failure.live)} live"
    if analysis.recording.has_reserves(failure.space):
        levels += f" and {format_size(failure.reserved)} reserved"
    times = f", {count:,} times, last" if count > 1 else ""
    name = analysis.recording.space_names[failure.space]
    return (
        f"{failure.line.place} failed to get {format_size(failure.bytes)} of {name}{times} with"
        f" {levels}. {cause}"
    )


def failure_sections(analysis: Analysis, detail: Detail) -> Iterator[Section]:
    if not analysis.failures:
        return
    counts = Counter((failure.line, failure.space) for failure in analysis.failures)
    latest = {(failure.line, failure.space): failure for failure in analysis.failures}
    shown = sorted(latest.items(), key=lambda item: item[1].time)[-detail.top :]
    parts: list[str | Table] = [_failure_sentence(analysis, f, counts[key]) for key, f in shown]
    if holders := analysis.holders_at_last_failure():
        parts.append(holder_table({"Held then": holders}, detail))
    title = f"Out of memory: {counted(analysis.failure_count, 'failed allocation')}"
    if analysis.died_of_last_failure():
        title += "; the last ended the program"
    yield Section(title, parts, is_finding=True)


def _findings(analysis: Analysis, detail: Detail) -> Iterator[Section]:
    recording = analysis.recording
    growing: list[str | Table] = []
    for space in recording.spaces:
        growth = sorted(analysis.live(space).growth().items(), key=lambda item: -item[1])
        for number, size in growth[: detail.top] if len(recording.stacks) > 1 else ():
            line = recording.stacks.lines[number]
            growing.append(
                f"{line.place} keeps growing in {recording.space_names[space]}, to"
                f" {format_size(size)}" + (f": {source_of(line)}" if line.source else ".")
            )
    yield Section("Growing", growing, is_finding=True)
    yield Section("Advice", [advice.text for advice in advice_for(analysis)], is_finding=True)


def holder_sections(analysis: Analysis, detail: Detail) -> Iterator[Section]:
    recording = analysis.recording
    largest = max((analysis.live(space).peak for space in recording.spaces), default=0)
    for space in recording.spaces if len(recording.stacks) > 1 else ():
        if detail.hides(analysis.live(space).peak, largest):
            continue
        for device in (None, *analysis.devices_of(space)):
            account = analysis.account(LIVE, space, device)
            name = recording.space_names[space] + ("" if device is None else f" on GPU {device}")
            if account.peak:
                time = format_seconds(account.peak_time / 1e9)
                if recording.coarse_from is not None and account.peak_time >= recording.coarse_from:
                    time += " or in the interval after"
                title = f"{name}: who holds the peak of {format_size(account.peak)}, at {time}"
                yield Section(title, [peak_and_exit_table(analysis, space, device, detail)])


def _driver(analysis: Analysis, detail: Detail) -> Iterator[Section]:
    for device, highest in sorted(analysis.highest_driver.items()):
        last = analysis.last_driver[device]
        ending = "At exit" if analysis.recording.complete else "Last sample"
        splits = analysis.account(FOREIGN, CUDA, device).peak > 0
        whole = highest.whole_device or last.whole_device
        rest = "context and the rest" if splits else "context and other libraries"
        columns = ["", ">live", ">+ rounding and cache", ">+ other libraries", f">+ {rest}"]
        table = Table([*columns, ">= nvidia-smi"], [])
        for moment, sample in (("Highest", highest), (ending, last)):
            remainder = sample.bytes - sample.reserved - sample.libraries
            terms = [sample.live, sample.reserved - sample.live, sample.libraries, remainder]
            cells = [format_size(term) for term in (*terms, sample.bytes)]
            table.rows.append([moment, *cells[:2], cells[2] if splits else "", *cells[3:]])
        parts: list[str | Table] = [table]
        if whole:
            parts.append(
                "The figure is the whole device's, other processes included: the driver gives none"
                " for this process."
            )
        if (older := analysis.older_reserves(CUDA)) >= MIB:
            parts.append(
                f"Up to {format_size(older)} of the cache may be blocks older than the trace."
            )
        yield Section(f"Why nvidia-smi shows more (GPU {device})", parts)

    for space, name in enumerate(analysis.recording.space_names):
        if (account := analysis.account(FOREIGN, space)).peak:
            moments = {"At peak": account.at_peak, f"Live {end_of(analysis)}": account.now}
            table = holder_table({m: analysis.holders(s) for m, s in moments.items()}, detail)
            yield Section(f"{name}: what other libraries took from the driver", [table])


def _cut(title: str, table: Table, most: int) -> Section:
    if len(table.rows) > most:
        title += f" (the largest {most} of {len(table.rows):,})"
        del table.rows[most:]
    return Section(title, [table] if table.rows else [])


def _tasks(analysis: Analysis, detail: Detail) -> Section:
    table = Table(["Task", "Space", ">Own peak", f">Live {end_of(analysis)}"], [])
    for (task, space), account in sorted(analysis.tasks.items(), key=lambda item: -item[1].peak):
        sizes = map(format_size, (account.peak, account.level))
        table.rows.append([task, analysis.recording.space_names[space], *sizes])
    return _cut("Tasks", table, 2 * detail.top)


def _regions(analysis: Analysis, detail: Detail) -> Section:
    table = Table(["Region", ">Visits", "Space", ">Highest peak", ">Retained in all", ""], [])
    for region in analysis.regions.regions():
        cells = [
            [analysis.recording.space_names[s], *map(format_size, (peak, region.retained[s]))]
            for s, peak in region.peak.items()
        ] or [["-", "-", "-"]]
        remark = "the trace ends within it" if region.unfinished else ""
        table.rows.append([region.name[:60], f"{region.visits:,}", *cells[0], remark])
        table.rows += [["", "", *more, ""] for more in cells[1:]]
    return _cut("Regions, in bytes above the level at entry", table, 3 * detail.top)


def _route(copies: Copies, several_devices: bool) -> str:
    if copies.direction == "PtoP":
        return f"PtoP GPU {copies.device} to {copies.target_device}"
    return copies.direction + (f" GPU {copies.device}" if several_devices else "")


def _copies(analysis: Analysis, detail: Detail) -> Section:
    table = Table(
        ["Line", "Direction", "Memory", ">Count", ">Bytes", ">Time", ">Rate", "Source"], []
    )
    for copies in analysis.copies.copies():
        table.rows.append(
            [
                copies.line.place,
                _route(copies, len(analysis.recording.devices) > 1),
                copies.memory,
                f"{copies.count:,}",
                format_size(copies.bytes),
                format_seconds(copies.nanoseconds / 1e9) if copies.rate else "-",
                format_rate(copies.rate) if copies.rate else "-",
                source_of(copies.line),
            ]
        )
    return _cut("Copies", table, 2 * detail.top)
