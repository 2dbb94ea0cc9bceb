"""Tables of the lines that hold memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from memtrace._model.holders import Holder
from memtrace._model.keepers import Kept
from memtrace._model.model import Model
from memtrace._read.frames import Frame
from memtrace._report.layout import Section, Table
from memtrace._report.sections.keepers import arrays_of, keeper_of
from memtrace._units import MIB, counted, format_size

_LONGEST_SOURCE = 56
_LEAST_SHARE = 50  # a fiftieth of the table is worth a note
_MOST_KEEPERS = 3


@dataclass(frozen=True)
class Detail:
    """How much of a result to show."""

    top: int = 5  # rows in a table
    stacks: bool = False

    def hides(self, size: int, beside: int) -> bool:
        """Whether this is too small to be worth a part of the screen, unless more was asked for."""
        return self.top <= Detail.top and not self.stacks and size < min(MIB, beside // 1000)


def shortened(code: str) -> str:
    return code if len(code) <= _LONGEST_SOURCE else code[: _LONGEST_SOURCE - 3] + "..."


def source_of(line: Frame) -> str:
    return shortened(line.source)


def end_of(result: Model) -> str:
    if result.recording.may_be_running:
        return "at last event"
    return "now" if result.recording.running else "at exit"


def largest_rows(title: str, table: Table, most: int) -> list[Section]:
    """A section with the first rows of the table, or none if it has none."""
    if len(table.rows) > most:
        title += f" (the largest {most} of {len(table.rows):,})"
        del table.rows[most:]
    return [Section(title, [table])] if table.rows else []


def holder_table(
    moments: dict[str, list[Holder]],
    detail: Detail,
    temporary: dict[Frame, int] | None = None,
    kept: Sequence[Kept] = (),
) -> Table:
    """A column for each moment, and a row for each line that is among the largest at any."""
    sizes = [{_key(h.line): h.bytes for h in holders} for holders in moments.values()]
    passing = {_key(line): size for line, size in (temporary or {}).items()}
    shown: dict[tuple[str, int], Holder] = {}
    total = max(sum(by_line.values()) for by_line in sizes)
    for holders in moments.values():
        for holder in holders[: detail.top]:
            if not detail.hides(holder.bytes, total):
                shown.setdefault(_key(holder.line), holder)
    names = Counter(holder.line.place for holder in shown.values())

    titles = [f">{title}" for title in moments]
    table = Table([titles[0], ">Temporary", *titles[1:], "Line", "Source", "Calls"], [])
    for key, holder in shown.items():
        line, gone = holder.line, passing.get(key, 0)
        first, *others = (_size(by_line.pop(key, 0)) for by_line in sizes)
        note = format_size(gone) if gone and not detail.hides(gone, total) else ""
        place = line.place if names[line.place] == 1 else f"{line.file}:{line.line}"
        notes = _stacks(holder, detail) if detail.stacks else _callers(holder, total, detail)
        notes = _keepers([group for group in kept if _key(group.line) == key], total) + notes
        if notes:
            table.below[len(table.rows)] = notes
        table.rows.append([first, note, *others, place, source_of(line), holder.call])
    if rest := set().union(*sizes):
        first, *others = (_size(sum(by_line.values())) for by_line in sizes)
        table.rows.append([first, "", *others, counted(len(rest), "other line"), "", ""])
    return table


def _keepers(groups: list[Kept], total: int) -> list[str]:
    notable = [kept for kept in groups if kept.bytes * _LEAST_SHARE >= total][:_MOST_KEEPERS]
    return [f"{format_size(k.bytes)} as {arrays_of(k)}, kept by {keeper_of(k)}" for k in notable]


def _callers(holder: Holder, total: int, detail: Detail) -> list[str]:
    callers = holder.callers if holder.bytes * _LEAST_SHARE >= total else []
    notes = [
        f"{format_size(size)} for {line.place}  {source_of(line)}".rstrip()
        for line, size in callers[: detail.top]
    ]
    if rest := callers[detail.top :]:
        size = format_size(sum(size for _, size in rest))
        notes.append(f"{size} for {counted(len(rest), 'other caller')}")
    return notes


def _stacks(holder: Holder, detail: Detail) -> list[str]:
    notes = []
    for stack, size, _ in holder.stacks[: detail.top]:
        notes += [
            f"{format_size(size)} through",
            *(f"  {_frame_text(f)}" for f in stack.frames[::-1]),
        ]
    if rest := holder.stacks[detail.top :]:
        size = sum(share.bytes for share in rest)
        notes.append(f"{format_size(size)} through {counted(len(rest), 'other stack')}")
    return notes


def _key(line: Frame) -> tuple[str, int]:
    return line.file, line.line


def _size(size: int) -> str:
    return format_size(size) if size else "-"


def _frame_text(frame: Frame) -> str:
    if not frame.line:
        return frame.file
    return f"{frame.file}:{frame.line} in {frame.function}  {frame.source}".rstrip()
