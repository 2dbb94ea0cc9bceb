"""A comparison as text and as JSON. The JSON's keys are public: docs/formats.md lists them."""

from __future__ import annotations

from memtrace._analysis.comparison import Comparison, SpaceChange
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import source_of
from memtrace._report.summary_json import Json
from memtrace._units import counted, format_size

_MOST_LINES = 10


def comparison_json(comparison: Comparison) -> Json:
    spaces = {
        name: {
            "before_bytes": space.before.bytes,
            "after_bytes": space.after.bytes,
            "holders": [
                {
                    "file": line.file,
                    "line": line.line,
                    "source": line.source,
                    "before_bytes": before,
                    "after_bytes": after,
                }
                for line, before, after in space.lines
            ],
        }
        for name, space in comparison.spaces.items()
    }
    return {"spaces": spaces}


def comparison_sections(comparison: Comparison) -> list[Section]:
    """The spaces that grew too much come first, and then those that changed most."""
    shown = [(n, s) for n, s in comparison.spaces.items() if s.exceeds or not s.is_negligible]
    shown.sort(
        key=lambda pair: (not pair[1].exceeds, -abs(pair[1].after.bytes - pair[1].before.bytes))
    )
    sections = [Section(headline(name, space), _lines(space)) for name, space in shown]
    return sections or [Section("Neither run allocated anything.", [])]


def headline(name: str, space: SpaceChange) -> str:
    before, after = space.before, space.after
    if before.bytes == after.bytes:
        return f"{name}: the peak stays at {format_size(after.bytes)}"
    change = after.bytes - before.bytes
    share = f", {change / before.bytes:+.1%}" if before.bytes else ""
    old, new = (
        format_size(p.bytes) + f" on {p.process}" * bool(p.process) for p in (before, after)
    )
    verb = "rose" if change > 0 else "fell"
    return f"{name}: the peak {verb} from {old} to {new} ({_signed(change)}{share})"


def _lines(space: SpaceChange) -> list[str | Table]:
    table = Table([">Change", ">Before", ">After", "Line", "Source"], [])
    for line, before, after in space.lines[:_MOST_LINES]:
        table.rows.append([*_sizes(before, after), line.place, source_of(line)])
    if rest := space.lines[_MOST_LINES:]:
        sums = sum(change.before for change in rest), sum(change.after for change in rest)
        table.rows.append([*_sizes(*sums), counted(len(rest), "other line"), ""])
    return [table] if table.rows else []


def _sizes(before: int, after: int) -> list[str]:
    return [
        _signed(after - before),
        *(format_size(size) if size else "-" for size in (before, after)),
    ]


def _signed(size: int) -> str:
    return "+" * (size > 0) + format_size(size)
