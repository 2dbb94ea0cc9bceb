"""Holds a test's trace against its limits."""

from __future__ import annotations

from collections.abc import Mapping

from memtrace._format import SPACES, find_space
from memtrace._read.analysis import Analysis
from memtrace._read.trace_file import open_trace
from memtrace._report.holder_tables import Detail, holder_table
from memtrace._report.layout import Section, as_text
from memtrace._units import format_size, parse_size


def parse_limits(unnamed: tuple[object, ...], named: Mapping[str, object]) -> dict[int, int]:
    if unnamed or not named:
        raise ValueError('name each space, as in Cuda="100 MiB"')
    limits = {}
    for name, size in named.items():
        space = find_space(name)
        try:
            limits[space] = parse_size(size)
        except ValueError as error:
            raise ValueError(f"{name} cannot be {size!r}: {error}") from None
    return limits


class Measurement:
    def __init__(self, limits: dict[int, int]) -> None:
        self._limits = limits
        self.peaks: dict[str, tuple[int, str]] = {}  # bytes and top holder, by space
        self.complaint = ""

    def take(self, path: str | None) -> None:
        if not path:
            return
        analysis = Analysis(open_trace(path))
        sections = []
        for space in analysis.recording.spaces:
            peak, holders = analysis.live(space).peak, analysis.holders_at_peak(space)
            self.peaks[SPACES[space]] = (peak, str(holders[0]))
            if peak > (limit := self._limits.get(space, peak)):
                title = (
                    f"memtrace_limit: {SPACES[space]} peaked at {format_size(peak)}, above its"
                    f" limit of {format_size(limit)} by {format_size(peak - limit)}"
                )
                sections.append(Section(title, [holder_table({"At peak": holders}, Detail())]))
        self.complaint = as_text(sections)
