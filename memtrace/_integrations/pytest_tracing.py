"""Traces tests, holds them against their limits, and lists the hungriest."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from memtrace._errors import MemtraceError
from memtrace._format.names import TRACE_SUFFIX
from memtrace._format.spaces import LEVELS, SPACES, find_space
from memtrace._integrations.limits import (
    Demand,
    Demands,
    Limits,
    failures_above,
    peaks_above,
    retained_above,
    unchecked,
)
from memtrace._integrations.pytest_plugin import LIMIT, RETAINED
from memtrace._integrations.scratch import scratch_trace
from memtrace._model.analysis import Analysis
from memtrace._model.model import Model
from memtrace._read.process import Process
from memtrace._read.trace_file import TraceFile
from memtrace._record import _core
from memtrace._record.session import unrecorded
from memtrace._report.layout import Section, Table, as_text
from memtrace._units import format_size, parse_size

_MAX_TESTS = 10
_PEAKS = pytest.StashKey[dict[str, tuple[int, str]]]()  # bytes and top holder, by space


class _Measurement:
    """Reads one test's trace before it is deleted."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self.model: Model | None = None
        self.demands: dict[str, Demand] = {}
        self.lost = ""  # why the trace is not whole

    def take(self, path: str | None) -> None:
        try:
            if path:
                self.model, self.demands = _analyse(path)
        except (MemtraceError, OSError) as error:
            self.lost = f"The trace cannot be read: {error}."
        if self.model:
            recording, spaces = self.model.recording, self.model.spaces
            self.lost = "" if recording.complete else recording.warnings[0].text
            self._item.stash[_PEAKS] = {
                name: (space.peak, space.at_peak[0].line.place) for name, space in spaces.items()
            }


def _analyse(path: str | Path) -> tuple[Model, dict[str, Demand]]:
    demands = Demands(analysis := Analysis(TraceFile(path)))
    return analysis.read(demands.add).model(), demands.highest


def _workers_above(limits: Limits, folder: str, own_path: str | None) -> list[Section]:
    """The complaints about the first forked worker that went above a limit by itself."""
    for path in sorted(Path(folder).glob(f"*{TRACE_SUFFIX}")) if limits else ():
        if own_path and path.name == Path(own_path).name:
            continue
        try:
            model, demands = _analyse(path)
        except (MemtraceError, OSError):  # it was stopped while it made the file
            continue
        if found := [*peaks_above(limits, model), *failures_above(limits, demands)]:
            return [Section(f"in a worker, {section.title}", section.parts) for section in found]
    return []


def _limits_of(item: pytest.Item, marker_name: str) -> Limits:
    limits = {}
    for marker in reversed(list(item.iter_markers(marker_name))):  # the closest wins
        if marker.args or not marker.kwargs:
            pytest.fail(f'{marker_name}: name each space, as in Cuda="100 MiB"', pytrace=False)
        for name, size in marker.kwargs.items():
            try:
                limits[LEVELS[find_space(name, LEVELS)]] = parse_size(size)
            except ValueError as error:
                message = f"{marker_name}({name}={size!r}): {error}"
                raise pytest.fail.Exception(message, pytrace=False) from None
    return limits


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Traces the test's body, and fails the test if it breaks a limit."""
    limits = {name: _limits_of(item, name) for name in (LIMIT, RETAINED)}
    if not any(limits.values()) and not item.config.getoption("memtrace"):
        return (yield)
    measurement = _Measurement(item)
    with scratch_trace(measurement.take) as session:
        outcome = yield
        if limits[RETAINED]:
            _core.heap_scan(session.recorder)
        with unrecorded():
            in_workers = _workers_above(
                limits[LIMIT], session.settings.dir, session.recorder.path()
            )

    model, lost, process = measurement.model, measurement.lost, Process()
    process.take_notes(session.recorder.notes())  # a test that allocates nothing has no file
    if not model and any(session.recorder.usage(space)[1] for space in range(len(SPACES))):
        lost = lost or "The trace could not be written."
    complaints = []
    for name, check in ((LIMIT, peaks_above), (RETAINED, retained_above)):
        found = [*(check(limits[name], model) if model else ())]
        if name == LIMIT:
            found += [*failures_above(limits[name], measurement.demands), *in_workers]
        found += unchecked(limits[name], process, lost)
        complaints += [Section(f"{name}: {section.title}", section.parts) for section in found]
    if complaints:
        pytest.fail(as_text(complaints), pytrace=False)
    return outcome


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Attaches the test's peaks to its report."""
    report = yield
    if report.when == "call" and _PEAKS in item.stash:  # not yet there for a subtest's report
        # A report's attributes also reach the controller of xdist.
        report.memtrace_peaks = item.stash[_PEAKS]
        del item.stash[_PEAKS]
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Lists the tests with the highest peaks, for --memtrace."""
    if not config.getoption("memtrace"):
        return
    found = [
        (peak, space, report.nodeid, holder)
        for reports in terminalreporter.stats.values()
        for report in reports
        for space, (peak, holder) in getattr(report, "memtrace_peaks", {}).items()
    ]
    rows = [[format_size(peak), *rest] for peak, *rest in sorted(found, reverse=True)[:_MAX_TESTS]]
    table = Table([">Peak", "Space", "Test", "Top holder"], rows)
    section = Section("The hungriest tests", [table if rows else "No test allocated an array."])
    terminalreporter.section("memtrace")
    terminalreporter.write_line(as_text([section]))
