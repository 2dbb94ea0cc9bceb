"""A comparison as text and as JSON, whose keys are public: docs/reference/json.md lists them."""

from __future__ import annotations

from memtrace._jobs.comparison import PER_HOST, Comparison, SpaceChange, SumChange
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holders import source_of
from memtrace._report.summary_json import Json
from memtrace._units import counted, format_size

_MAX_LINES = 10


def comparison_json(comparison: Comparison) -> Json:
    """The output of `compare --json`."""
    spaces = {
        name: {
            "before_bytes": space.before.bytes if space.before else None,
            "after_bytes": space.after.bytes if space.after else None,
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
    sums = [
        {"per": s.per, "space": s.space, "before_bytes": s.before, "after_bytes": s.after}
        for s in comparison.sums
    ]
    return {"spaces": spaces, "sums": sums}


def comparison_sections(comparison: Comparison) -> list[Section]:
    """What grew too much comes first, and then the spaces that changed most, and then the sums."""
    shown = [(n, s) for n, s in comparison.spaces.items() if s.exceeds or not s.is_negligible]
    shown.sort(key=lambda pair: -_size_of_change(pair[1]))
    found = [(s.exceeds, Section(_headline(name, s), _lines(s))) for name, s in shown]
    found += [(s.exceeds, _sum(s)) for s in comparison.sums if s.exceeds or not s.is_negligible]
    sections = [section for _, section in sorted(found, key=lambda pair: not pair[0])]
    return sections or [Section("Neither run allocated anything.", [])]


def name_of_sum(change: SumChange) -> str:
    """Such as "Cuda per host"."""
    return f"{change.space} per host" if change.per == PER_HOST else "Device memory per GPU"


def _size_of_change(space: SpaceChange) -> int:
    return abs(space.after.bytes - space.before.bytes) if space.before and space.after else 0


def _headline(name: str, space: SpaceChange) -> str:
    before, after = space.before, space.after
    old, new = (
        format_size(p.bytes) + f" on {p.process}" * bool(p.process) if p else "not measured"
        for p in (before, after)
    )
    if not (before and after):
        return f"{name}: the peak was {old} before, and is {new} after"
    return f"{name}: the peak {_change(before.bytes, after.bytes, old, new)}"


def _sum(change: SumChange) -> Section:
    sizes = change.before, change.after
    title = f"{name_of_sum(change)}: the highest sum {_change(*sizes, *map(format_size, sizes))}"
    timing = "That is timing: the workers are no more and no larger, and allocated no more in all."
    return Section(title, [timing] if change.is_timing else [])


def _change(before: int, after: int, old: str, new: str) -> str:
    if before == after:
        return f"stays at {format_size(after)}"
    share = f", {(after - before) / before:+.1%}" if before else ""
    verb = "rose" if after > before else "fell"
    return f"{verb} from {old} to {new} ({_signed(after - before)}{share})"


def _lines(space: SpaceChange) -> list[str | Table]:
    table = Table([">Change", ">Before", ">After", "Line", "Source"], [])
    for line, before, after in space.lines[:_MAX_LINES]:
        table.rows.append([*_sizes(before, after), line.place, source_of(line)])
    if rest := space.lines[_MAX_LINES:]:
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
