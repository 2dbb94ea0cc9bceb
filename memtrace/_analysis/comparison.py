"""Two runs side by side: each space's peaks, and the lines that changed."""

from __future__ import annotations

from dataclasses import field
from typing import NamedTuple

from memtrace._analysis.matching import pair_lines
from memtrace._format.layout import GPU, GPU_NAMES
from memtrace._read.frames import Frame
from memtrace._struct import Struct
from memtrace._units import MIB

_NO_MEMORY = "The program died of a lack of memory"


class Peak(NamedTuple):
    """The highest peak of one space among a run's processes."""

    bytes: int
    lines: dict[Frame, int]  # what each holds of it; 0 for the other lines that are known
    process: str = ""  # its name, in a job


class Run(Struct):
    """As much of a run as a saved summary also has."""

    name: str
    peaks: dict[str, Peak] = field(default_factory=dict)  # by space, Gpu included
    ranks: set[int] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)  # why its peaks may be too low
    ending: str = ""  # what cut it short

    def add_ending(self, died_of_memory: bool, raised: str | None) -> None:
        if died_of_memory or (raised and not self.ending):
            self.ending = _NO_MEMORY if died_of_memory else f"The run was ended by {raised}"

    def add_peak(self, space: str, peak: Peak) -> None:
        if peak.bytes > self.peaks.get(space, Peak(-1, {})).bytes:
            self.peaks[space] = peak


class Allowance(NamedTuple):
    """How much a peak may grow: by a share of itself, or by so many bytes."""

    share: float | None = None
    bytes: int = 0


class LineChange(NamedTuple):
    """A line as the later run has it, where it has it."""

    line: Frame
    before: int
    after: int


class SpaceChange(Struct, frozen=True):
    """One space in both runs."""

    before: Peak
    after: Peak
    lines: list[LineChange]  # the largest change first
    is_negligible: bool
    exceeds: bool  # the allowance


class Comparison(Struct, frozen=True):
    """The result of `memtrace compare`."""

    spaces: dict[str, SpaceChange]
    doubts: list[str]  # why it cannot be trusted
    remarks: list[str]


def compare(before: Run, after: Run, allowance: Allowance | None) -> Comparison:
    names = list(dict.fromkeys([GPU, *before.peaks, *after.peaks]))
    if sum(name in names for name in GPU_NAMES) < 2:
        names.remove(GPU)
    largest = max((peak.bytes for run in (before, after) for peak in run.peaks.values()), default=0)
    spaces = {}
    for name in names:
        old, new = (run.peaks.get(name, Peak(0, {})) for run in (before, after))
        is_negligible = max(old.bytes, new.bytes) < min(MIB, largest // 1000)
        exceeds = False
        if allowance and allowance.share is None:
            exceeds = new.bytes - old.bytes > allowance.bytes
        elif allowance and not is_negligible:  # a few bytes more are a large share of a few
            exceeds = 100 * (new.bytes - old.bytes) > (allowance.share or 0) * old.bytes
        spaces[name] = SpaceChange(old, new, _changes(old, new), is_negligible, exceeds)

    doubts = [f"{run.name}: {doubt}" for run in (before, after) for doubt in run.doubts]
    if after.ending:
        doubts.append(f"{after.name}: {after.ending}.")
    if after.ranks and (lost := sorted(before.ranks - after.ranks)):
        doubts.append(
            f"{after.name}: There is no trace of rank {lost[0]}, which the other run has."
        )
    needed = "needed" if before.ending == _NO_MEMORY else "may have needed"
    remarks = [f"{before.name}: {before.ending}, so it {needed} more than this."]
    return Comparison(spaces, doubts, remarks * bool(before.ending))


def _changes(old: Peak, new: Peak) -> list[LineChange]:
    if (old.bytes and not old.lines) or (new.bytes and not new.lines):
        return []  # one of them names no lines
    pairs = pair_lines(old.lines, new.lines)
    changes = [
        LineChange(line, old.lines[pairs[line]] if line in pairs else 0, size)
        for line, size in new.lines.items()
    ]
    paired = set(pairs.values())
    changes += [LineChange(line, size, 0) for line, size in old.lines.items() if line not in paired]
    changed = (change for change in changes if change.before != change.after)
    return sorted(changed, key=lambda change: -abs(change.after - change.before))
