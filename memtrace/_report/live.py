"""What `memtrace watch` shows: a screen for terminals, and lines for pipes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from memtrace._jobs.following import Status
from memtrace._model.growth import by_line
from memtrace._report.layout import Section, Table
from memtrace._report.sections import findings
from memtrace._report.sections.holders import Detail, largest_rows, source_of
from memtrace._report.summary import command_of
from memtrace._rules import findings_of
from memtrace._units import counted, format_seconds, format_size

_BARS = "_\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_MAX_ROWS = 8
_MAX_HOLDERS = 6


def screen(statuses: list[Status], unicode: bool) -> list[Section]:
    """Of a job: its processes, and then the one that has failed or holds the most."""
    sections = _processes(statuses) if len(statuses) > 1 else []
    status = max(statuses, key=_weight)
    model, recording = status.model, status.model.recording
    table = Table(["Space", ">Now", ">Peak", ">Reserved", "History"], [])
    if gpu := model.gpu:
        table.rows.append(
            ["Gpu", *map(format_size, (gpu.live, gpu.peak, gpu.reserved_at_exit)), ""]
        )
    for name, space in model.spaces.items():
        bars = _BARS if unicode else "_.:-=+*#@"
        history = "".join(
            bars[-(-8 * min(level, space.peak) // max(space.peak, 1))]
            for level in status.histories[name]
        )
        reserved = format_size(space.pool.at_exit) if space.pool else ""
        table.rows.append(
            [name, format_size(space.live), format_size(space.peak), reserved, history]
        )
    facts = [
        command_of(recording.process.command),
        format_seconds(status.age / 1e9),
        state_of(status),
    ]
    title = f"{recording.process.name}: {', '.join(filter(None, facts))}"
    parts: list[str | Table] = [table] if table.rows else []
    sections.append(Section(title, [*parts, *_driver(status), *_warnings(status)]))
    # The table of holders shows growth, and other findings can wait for the end of the run.
    answer = [finding for finding in findings_of(model) if finding.answers_failure]
    return [*sections, *findings.sections(model, answer, Detail(top=2), 0), *_holders(status)]


def state_of(status: Status) -> str:
    """Whether the process runs, or how it ended."""
    recording = status.model.recording
    if recording.running:
        return "running"
    if recording.may_be_running:
        return f"no end seen yet on {recording.process.host}"
    if recording.terminated:
        return "terminated by its parent"
    if recording.process.died_of_memory:
        return "died of a lack of memory"
    if recording.process.raised:
        return f"raised {recording.process.raised}"
    if recording.complete:
        return "exited"
    return recording.why_incomplete


def lines(status: Status) -> Iterator[str]:
    """Each stays the same as long as its facts do, so that a log need not repeat it."""
    model = status.model
    for name, space in model.spaces.items():
        line = f"{name} {format_size(space.live)}, peak {format_size(space.peak)}"
        if space.names_lines and space.at_exit:
            top = space.at_exit[0]
            line += f", top holder {top.line.place} with {format_size(top.bytes)}"
        if not space.is_negligible:
            yield line
        for frame, size in list(by_line(space.growing).items())[:3]:
            if rate := status.rates[name].get(frame):
                yield f"{frame.place} grows in {name} by {format_size(round(rate))}/s"
            else:
                yield f"{frame.place} grew in {name} to {format_size(size)}, and was freed"
        for frame in status.levelled_off[name]:
            yield f"{frame.place} has stopped growing in {name}"
    yield from _driver(status)
    yield from _warnings(status)
    if model.failures.count:
        last, count = model.failures.latest[-1], counted(model.failures.count, "allocation")
        yield f"{count} failed, last {format_size(last.bytes)} of {last.space} at {last.line.place}"
    if not model.recording.may_go_on:
        yield state_of(status)


def ending(statuses: list[Status]) -> str:
    """The last line of a watch."""
    states = Counter(map(state_of, statuses))
    if len(statuses) == 1:
        return f"The job has ended: {min(states)}."
    counts = (f"{count} of {len(statuses)}: {state}" for state, count in states.most_common())
    return f"The job has ended. {'; '.join(counts)}."


def _weight(status: Status) -> tuple[bool, bool, int, int]:
    model = status.model
    live = sum(space.live for space in model.spaces.values())
    return model.failures.count > 0, model.recording.may_go_on, model.gpu_peak, live


def _processes(statuses: list[Status]) -> list[Section]:
    spaces = {
        n: None for s in statuses for n, space in s.model.spaces.items() if not space.is_negligible
    }
    table = Table(
        ["Process", *(f">{name}{of}" for name in spaces for of in ("", " peak")), "State"], []
    )
    shown = statuses if len(statuses) <= _MAX_ROWS else sorted(statuses, key=_weight)[::-1]
    for status in shown:
        held = map(status.model.spaces.get, spaces)
        sizes = [format_size(size) for h in held for size in ((h.live, h.peak) if h else (0, 0))]
        state = "did not finish" if status.model.recording.was_cut_short else state_of(status)
        table.rows.append([status.model.recording.process.name, *sizes, state])
    return largest_rows(counted(len(statuses), "process"), table, _MAX_ROWS)


def _driver(status: Status) -> Iterator[str]:
    for card in status.model.cards:
        size, whose = format_size(card.last.bytes), " for all processes" * card.last.whole_device
        yield f"nvidia-smi: {size} on GPU {card.device}{whose}, at the latest sample"


def _warnings(status: Status) -> list[str]:
    """All but those that the process's state tells of."""
    states = ("running", "killed", "terminated", "recording_stopped", "truncated", "damaged")
    return [w.text for w in status.model.recording.warnings if w.code not in states]


def _holders(status: Status) -> list[Section]:
    """The largest holders now, and any other line that grows."""
    spaces = [s for s in status.model.spaces.values() if s.names_lines and not s.is_negligible]
    holders = sorted(((h, s.name) for s in spaces for h in s.at_exit), key=lambda p: -p[0].bytes)
    table = Table([">Now", ">Grows by", "Space", "Line", "Source"], [])
    for number, (holder, space) in enumerate(holders):
        rate = status.rates[space].get(holder.line)
        if number < _MAX_HOLDERS or (rate and len(table.rows) < 2 * _MAX_HOLDERS):
            grows = f"{format_size(round(rate))}/s" if rate else ""
            line = holder.line
            table.rows.append(
                [format_size(holder.bytes), grows, space, line.place, source_of(line)]
            )
    return [Section("Top holders", [table])] if table.rows else []
