"""pytest loads this in every run, so it only loads the real plugin when that is needed."""

from __future__ import annotations

from typing import Any

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("memtrace").addoption(
        "--memtrace", action="store_true", help="list the tests that use the most memory"
    )


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers",
        'memtrace_limit(Cuda="100 MiB", ...): fail the test if its body peaks above that',
    )
    if config.getoption("memtrace"):
        _load(config)


def pytest_collection_finish(session: Any) -> None:
    if any(item.get_closest_marker("memtrace_limit") for item in session.items):
        _load(session.config)


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("memtrace_limit"):  # a fixture may have added it
        _load(item.config)


def _load(config: Any) -> None:
    from memtrace._integrations import pytest_tracing

    if not config.pluginmanager.is_registered(pytest_tracing):
        config.pluginmanager.register(pytest_tracing)
