"""The pytest plugin. Until a test is marked or --memtrace is given, it imports nothing more."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

_MOST_TESTS = 10
_PEAKS = pytest.StashKey[dict[str, tuple[int, str]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("memtrace").addoption(
        "--memtrace", action="store_true", help="list the tests that use the most memory"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'memtrace_limit(Cuda="100 MiB", ...): fail the test if it peaks above that in a space',
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    markers = list(item.iter_markers("memtrace_limit"))
    if not markers and not item.config.getoption("memtrace"):
        return (yield)

    from memtrace._integrations.limits import Measurement, parse_limits
    from memtrace._integrations.scratch import scratch_trace

    limits: dict[int, int] = {}
    for marker in reversed(markers):  # the closest wins
        try:
            limits |= parse_limits(marker.args, marker.kwargs)
        except ValueError as error:
            raise pytest.fail.Exception(f"memtrace_limit: {error}", pytrace=False) from None
    measurement = Measurement(limits)
    try:
        with scratch_trace(measurement.take):
            result = yield
    finally:
        item.stash[_PEAKS] = measurement.peaks
    if measurement.complaint:
        pytest.fail(measurement.complaint, pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.when == "call" and _PEAKS in item.stash:
        report.memtrace_peaks = item.stash[
            _PEAKS
        ]  # attributes of a report reach xdist's controller
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("memtrace"):
        return
    from memtrace._report.layout import Section, Table, as_text
    from memtrace._units import format_size

    found = [
        (peak, space, report.nodeid, holder)
        for reports in terminalreporter.stats.values()
        for report in reports
        for space, (peak, holder) in getattr(report, "memtrace_peaks", {}).items()
    ]
    rows = [[format_size(peak), *rest] for peak, *rest in sorted(found, reverse=True)[:_MOST_TESTS]]
    table = Table([">Peak", "Space", "Test", "Top holder"], rows)
    terminalreporter.section("memtrace")
    section = Section("The hungriest tests", [table if rows else "No test allocated an array."])
    terminalreporter.write_line(as_text([section]))
