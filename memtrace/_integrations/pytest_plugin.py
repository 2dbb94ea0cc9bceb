"""pytest loads this in every run, so it only loads the real plugin when that is needed."""

from __future__ import annotations

from typing import Any

import pytest

LIMIT, RETAINED = "memtrace_limit", "memtrace_retained"
_MARKERS = {
    LIMIT: '(Cuda="100 MiB", ...): fail the test if its body peaks above that',
    RETAINED: '(Cuda="1 MiB", ...): fail the test if its body leaves more than that behind',
}


def pytest_addoption(parser: Any) -> None:
    """Adds --memtrace."""
    parser.getgroup("memtrace").addoption(
        "--memtrace", action="store_true", help="list the tests that use the most memory"
    )


def pytest_configure(config: Any) -> None:
    """Registers the markers, and loads the tracing plugin for --memtrace."""
    for name, text in _MARKERS.items():
        config.addinivalue_line("markers", name + text)
    if config.getoption("memtrace"):
        _load(config)


def pytest_collection_finish(session: Any) -> None:
    """Loads the tracing plugin if any test has one of the markers."""
    if any(map(_is_marked, session.items)):
        _load(session.config)


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Loads the tracing plugin for a marker that was added after collection."""
    if _is_marked(item):  # a fixture may have added it
        _load(item.config)


def _is_marked(item: pytest.Item) -> bool:
    return any(map(item.get_closest_marker, _MARKERS))


def _load(config: Any) -> None:
    config.pluginmanager.import_plugin("memtrace._integrations.pytest_tracing")
