"""Makes a run that can be compared, of traces, Kokkos files or a saved summary."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from memtrace._analysis.comparison import Peak, Run
from memtrace._analysis.lines import NO_STACK, Blame
from memtrace._errors import MemtraceError
from memtrace._format.layout import GPU
from memtrace._jobs.jobs import survey
from memtrace._read.frames import Frame
from memtrace._read.warnings import TraceWarning, from_released_sentence

_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # byte order marks and blanks


def open_run(path: str, blame: Blame) -> Run:
    if not _is_saved_summary(Path(path)):
        return _of_traces(path, blame)
    try:
        summary = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise MemtraceError(f"{path}: not valid JSON: {error}") from None
    if blame.own or blame.skip:
        raise MemtraceError(
            f"{path}: a saved summary has its lines already, so --own and --skip cannot apply to"
            " it. Save both summaries with those flags, and compare the two"
        )
    try:
        return _of_summary(path, summary)
    except (KeyError, TypeError, AttributeError) as error:
        lack = (
            f"it lacks the key {error}" if isinstance(error, KeyError) else "a value is malformed"
        )
        raise MemtraceError(
            f"{path}: not the output of `memtrace summary --json`: {lack}"
        ) from None


def _is_saved_summary(path: Path) -> bool:
    if path.is_fifo() or path.suffix.lower() == ".json":
        return not path.is_dir()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(256).lstrip(_BEFORE_JSON).startswith(b"{")


def _several_runs(path: str) -> MemtraceError:
    return MemtraceError(f"{path} holds several runs; name one trace, or give each run a folder")


def _of_traces(path: str, blame: Blame) -> Run:
    found = survey([path], blame=blame)
    if len(found.jobs) > 1:
        raise _several_runs(path)
    (job,) = found.jobs
    run = Run(path, doubts=[f"Not read: {message}." for message in found.unreadable])
    for member in job.members:
        recording, process = member.recording, member.process
        who = process.name if len(job.members) > 1 else ""
        _add_process(run, who, process.rank, recording.warnings)
        run.add_ending(process.died_of_memory, process.raised)
        run.add_peak(GPU, Peak(member.gpu_peak, {}, who))
    for name in (name for name in job.spaces if name != GPU):
        member = job.spreads[name].highest
        space = member.result().spaces[name]
        held = {(holder.line.file, holder.line.line): holder.bytes for holder in space.at_peak}
        known = member.analysis().lines.frames[1:] if space.names_lines else []
        lines = {line: held.get((line.file, line.line), 0) for line in known}
        run.add_peak(name, Peak(space.peak, lines, member.process.name * (len(job.members) > 1)))
    return run


def _of_summary(path: str, summary: Any) -> Run:
    processes, jobs = summary["processes"], summary.get("jobs", [])
    if not processes:
        raise MemtraceError(f"{path}: the summary has no process")
    if len(processes) > 1 and [len(job["processes"]) for job in jobs] != [len(processes)]:
        raise _several_runs(path)
    run = Run(path, doubts=[f"Not read: {message}." for message in summary.get("unreadable", [])])
    for process in processes:
        rank, spaces = process["rank"], process["spaces"]
        who = f"{process['host']}-{process['pid']}" if rank is None else f"rank {_number(rank)}"
        who *= len(processes) > 1
        _add_process(run, who, rank, _warnings(process))
        run.add_ending(process.get("died_of_memory") is True, process.get("raised"))
        for name, space in spaces.items():
            lines = {_line(holder): 0 for holder in space["at_exit"]}
            lines |= {_line(holder): _number(holder["bytes"]) for holder in space["at_peak"]}
            lines.pop(NO_STACK, None)
            run.add_peak(name, Peak(_number(space["peak_bytes"]), lines, who))
        on_card = process.get("gpu_peak_bytes", spaces.get("Cuda", {}).get("peak_bytes", 0))
        run.add_peak(GPU, Peak(_number(on_card), {}, who))
    return run


def _add_process(run: Run, who: str, rank: int | None, warnings: list[TraceWarning]) -> None:
    doubts = [warning.text for warning in warnings if warning.spaces]
    run.doubts += [f"{who}: {doubt}" if who else doubt for doubt in dict.fromkeys(doubts)]
    if rank is not None:
        run.ranks.add(rank)


def _warnings(process: Any) -> list[TraceWarning]:
    if "warning_codes" not in process:
        return [from_released_sentence(text) for text in process["warnings"]]
    spaces = map(tuple, process["warning_spaces"])
    return list(map(TraceWarning, process["warning_codes"], spaces, process["warnings"]))


def _line(holder: Any) -> Frame:
    return Frame(str(holder["file"]), _number(holder["line"]), source=str(holder["source"]))


def _number(value: object) -> int:
    if type(value) is not int or value < 0:
        raise TypeError(value)
    return value
