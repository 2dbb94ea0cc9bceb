"""What there is to say of one process."""

from __future__ import annotations

from memtrace._model.model import Model
from memtrace._report.layout import Section
from memtrace._report.sections import (
    card,
    copies,
    failures,
    findings,
    holders,
    overview,
    regions,
    savings,
)
from memtrace._report.sections.holder_table import Detail

_IN_ORDER = (failures, savings, findings, holders, card, regions, copies)


def findings_of(result: Model, detail: Detail) -> list[Section]:
    """What to act on, apart from failures."""
    modules = (module for module in _IN_ORDER if module is not failures)
    return [s for m in modules for s in m.sections(result, detail) if s.is_finding and s.parts]


def summary_of(result: Model, detail: Detail) -> list[Section]:
    """The findings come first. Where there are none, the peaks stand right under the heading."""
    sections = [s for module in _IN_ORDER for s in module.sections(result, detail) if s.parts]
    heading, found = overview.heading(result), [s for s in sections if s.is_finding]
    if found:
        found.append(Section("Peaks", []))
    (found or [heading])[-1].parts.append(overview.peaks(result))
    return [heading, *found, *(section for section in sections if not section.is_finding)]
