"""Allocations that failed, and who held the memory then."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from memtrace._analysis.failures import Failure
from memtrace._analysis.result import Result
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    holder_table,
)
from memtrace._units import counted, format_size


def sections(result: Result, detail: Detail) -> Iterator[Section]:
    failures = result.failures
    if not failures.latest:
        return
    counts = Counter((failure.line, failure.space) for failure in failures.latest)
    latest = {(failure.line, failure.space): failure for failure in failures.latest}
    shown = sorted(latest.items(), key=lambda item: item[1].time)[-detail.top :]
    parts: list[str | Table] = [_sentence(failure, counts[key]) for key, failure in shown]
    if failures.holders:
        parts.append(holder_table({"Held then": failures.holders}, detail))
    title = f"Out of memory: {counted(failures.count, 'failed allocation')}"
    if failures.last_was_fatal:
        title += "; the last ended the program"
    yield Section(title, parts, is_finding=True)


def _sentence(failure: Failure, count: int) -> str:
    cause = {
        "pool_limit": f"The pool's limit of {format_size(failure.pool_limit)} was hit, not the"
        " card's; pool.set_limit() or CUPY_GPU_MEMORY_LIMIT raises it.",
        "device": f"The card (GPU {failure.device}) ran out, not a pool limit.",
        "host": "The host ran out.",
    }[failure.cause]
    levels = f"{format_size(failure.live)} live"
    if failure.space != "Host":
        levels += f" and {format_size(failure.reserved)} reserved"
    times = f", {count:,} times, last" if count > 1 else ""
    return (
        f"{failure.line.place} failed to get {format_size(failure.bytes)} of {failure.space}{times}"
        f" with {levels}. {cause}"
    )
