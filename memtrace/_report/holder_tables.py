"""Tables of the lines that hold memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.holders import Holder, stack_of
from memtrace._format.layout import LIVE
from memtrace._read.stacks import Frame
from memtrace._report.layout import Table
from memtrace._units import MIB, counted, format_size

_LONGEST_SOURCE = 56


@dataclass(frozen=True)
class Detail:
    top: int = 5  # rows in a table
    stacks: bool = False

    def hides(self, size: int, beside: int) -> bool:
        """Whether this is too small to be worth a part of the screen, unless more was asked for."""
        return self == Detail() and size < min(MIB, beside // 1000)


def source_of(line: Frame) -> str:
    return line.source if len(line.source) <= _LONGEST_SOURCE else line.source[:53] + "..."


def end_of(analysis: Analysis) -> str:
    return "now" if analysis.recording.running else "at exit"


def peak_and_exit_table(
    analysis: Analysis, space: int, device: int | None, detail: Detail
) -> Table:
    account, lines = analysis.account(LIVE, space, device), analysis.recording.stacks.lines
    at_peak = analysis.holders(account.at_peak)
    temporaries = analysis.live(space).temporaries() if device is None else {}
    temporary = {(lines[line].file, lines[line].line): size for line, size in temporaries.items()}
    return holder_table(
        {"At peak": at_peak, f"Live {end_of(analysis)}": analysis.holders(account.now)},
        detail,
        temporary,
    )


def holder_table(
    moments: dict[str, list[Holder]],
    detail: Detail,
    temporary: dict[tuple[str, int], int] | None = None,
) -> Table:
    """A column for each moment, and a row for each line that is among the largest at any."""
    sizes = [{(h.file, h.line): h.bytes for h in holders} for holders in moments.values()]
    shown: dict[tuple[str, int], Holder] = {}
    total = max(sum(by_line.values()) for by_line in sizes)
    for holders in moments.values():
        for holder in holders[: detail.top]:
            if not detail.hides(holder.bytes, total):
                shown.setdefault((holder.file, holder.line), holder)
    names = Counter(map(str, shown.values()))

    titles = [f">{title}" for title in moments]
    table = Table([titles[0], ">Temporary", *titles[1:], "Line", "Source", "Calls"], [])
    for key, holder in shown.items():
        stack = stack_of(holder)
        first, *others = (_size(by_line.pop(key, 0)) for by_line in sizes)
        gone = (temporary or {}).get(key, 0)
        passing = format_size(gone) if gone and not detail.hides(gone, total) else ""
        place = str(holder) if names[str(holder)] == 1 else f"{holder.file}:{holder.line}"
        if detail.stacks:
            table.below[len(table.rows)] = list(map(_frame_text, reversed(stack.frames)))
        table.rows.append([first, passing, *others, place, source_of(stack.line), stack.call])
    if rest := set().union(*sizes):
        first, *others = (_size(sum(by_line.values())) for by_line in sizes)
        table.rows.append([first, "", *others, counted(len(rest), "other line"), "", ""])
    return table


def _size(size: int) -> str:
    return format_size(size) if size else "-"


def _frame_text(frame: Frame) -> str:
    if not frame.line:
        return frame.file
    return f"{frame.file}:{frame.line} in {frame.function}  {frame.source}".rstrip()
