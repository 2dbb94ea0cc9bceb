"""Leaks, lines that keep growing, and advice: the kind with the most bytes at stake first."""

from __future__ import annotations

from memtrace._model.leaks import Leak
from memtrace._model.model import Model
from memtrace._report.layout import Section
from memtrace._report.sections.holder_table import Detail, source_of
from memtrace._report.sections.keepers import by_remedy, kept_table
from memtrace._units import format_size


def sections(result: Model, detail: Detail) -> list[Section]:
    given = [advice for advice in result.advice if not advice.answers_failure]
    advice = Section("Advice", [advice.text for advice in given], is_finding=True)
    at_stake = max((advice.bytes for advice in given), default=0)
    found = [_leaks(result, detail), _growing(result, detail), (at_stake, advice)]
    return [section for _, section in sorted(found, key=lambda pair: -pair[0])]


def _leaks(result: Model, detail: Detail) -> tuple[int, Section]:
    leaks = result.leaks[: 2 * detail.top]
    spaces = {leak.kept.space for leak in leaks}
    section = Section(
        f"What keeps {min(spaces) + ' ' if len(spaces) == 1 else ''}memory alive", [], True
    )
    if leaks:
        groups = [(leak.kept, _growth(leak)) for leak in leaks]
        advised = {
            (s, c.line, c.cause) for s, found in result.savings.items() for c in found.changes
        }
        others = (k for k, _ in groups if (k.space, k.line, k.cause) not in advised)
        section.parts = [kept_table(groups, "Bytes"), *by_remedy(others)]
    return max((leak.kept.bytes for leak in leaks), default=0), section


def _growth(leak: Leak) -> str:
    further = f", to {format_size(leak.grows_to)}" * (leak.grows_to > leak.kept.bytes)
    return f"; keeps growing{further}" if leak.grows_to else ""


def _growing(result: Model, detail: Detail) -> tuple[int, Section]:
    """The growing lines that no other finding explains."""
    explained = [*(leak.kept for leak in result.leaks), *result.failures.freeable]
    named = {(kept.line, kept.space) for kept in explained}
    if any(advice.cause == "pinned_staging" for advice in result.advice):
        named |= {(line, "CudaHostPinned") for line in result.spaces["CudaHostPinned"].growing}
    growing = [
        (size, line, space)
        for space in result.spaces.values()
        for line, size in list(space.growing.items())[: detail.top]
        if (line, space.name) not in named
    ]
    section = Section("Growing", [], is_finding=True)
    for size, line, space in sorted(growing, key=lambda item: -item[0]):
        section.parts.append(
            f"{line.place} keeps growing in {space.name}, to {format_size(size)}"
            + (f": {source_of(line)}" if line.source else ".")
        )
    if any(not space.kept_at_peak for _, _, space in growing) and not result.recording.from_kokkos:
        section.parts.append(
            "To see what keeps it: memtrace run --explain, or add MEMTRACE_EXPLAIN=1."
        )
    return max((size for size, _, _ in growing), default=0), section
