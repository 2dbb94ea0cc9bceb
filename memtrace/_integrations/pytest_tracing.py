"""Traces tests, holds them against their limits, and lists the hungriest."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from memtrace._analysis.analysis import Analysis
from memtrace._format.layout import SPACES, find_space
from memtrace._integrations.scratch import scratch_trace
from memtrace._read.trace_file import TraceFile
from memtrace._report.layout import Section, Table, as_text
from memtrace._report.sections.holder_table import Detail, holder_table
from memtrace._units import format_size, parse_size

_MOST_TESTS = 10


class _Measurement:
    """What one test's trace says."""

    def __init__(self, limits: dict[str, int]) -> None:
        self._limits = limits
        self.peaks: dict[str, tuple[int, str]] = {}  # bytes and top holder, by space
        self.complaints: list[Section] = []

    def take(self, path: str | None) -> None:
        if not path:
            return
        for space, held in Analysis(TraceFile(path)).read().result(rereads=False).spaces.items():
            peak, holders = held.peak, held.at_peak
            self.peaks[space] = (peak, holders[0].line.place)
            if peak > (limit := self._limits.get(space, peak)):
                title = (
                    f"memtrace_limit: {space} peaked at {format_size(peak)}, above its"
                    f" limit of {format_size(limit)} by {format_size(peak - limit)}"
                )
                table = holder_table({"At peak": holders}, Detail())
                self.complaints.append(Section(title, [table]))


_MEASUREMENT = pytest.StashKey[_Measurement]()


def _limits_of(item: pytest.Item) -> dict[str, int]:
    limits = {}
    for marker in reversed(list(item.iter_markers("memtrace_limit"))):  # the closest wins
        if marker.args or not marker.kwargs:
            pytest.fail('memtrace_limit: name each space, as in Cuda="100 MiB"', pytrace=False)
        for name, size in marker.kwargs.items():
            try:
                limits[SPACES[find_space(name)]] = parse_size(size)
            except ValueError as error:
                message = f"memtrace_limit({name}={size!r}): {error}"
                raise pytest.fail.Exception(message, pytrace=False) from None
    return limits


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    limits = _limits_of(item)
    if not limits and not item.config.getoption("memtrace"):
        return (yield)
    measurement = item.stash[_MEASUREMENT] = _Measurement(limits)
    with scratch_trace(measurement.take):
        result = yield
    if measurement.complaints:
        pytest.fail(as_text(measurement.complaints), pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.when == "call" and _MEASUREMENT in item.stash:
        # A report's attributes also reach the controller of xdist.
        report.memtrace_peaks = item.stash[_MEASUREMENT].peaks
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("memtrace"):
        return
    found = [
        (peak, space, report.nodeid, holder)
        for reports in terminalreporter.stats.values()
        for report in reports
        for space, (peak, holder) in getattr(report, "memtrace_peaks", {}).items()
    ]
    rows = [[format_size(peak), *rest] for peak, *rest in sorted(found, reverse=True)[:_MOST_TESTS]]
    table = Table([">Peak", "Space", "Test", "Top holder"], rows)
    section = Section("The hungriest tests", [table if rows else "No test allocated an array."])
    terminalreporter.section("memtrace")
    terminalreporter.write_line(as_text([section]))
