"""What there is to say of one process."""

from __future__ import annotations

from memtrace._analysis.result import Result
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

_IN_ORDER = (overview, failures, savings, findings, holders, card, regions, copies)


def summary_of(result: Result, detail: Detail) -> list[Section]:
    sections = (section for module in _IN_ORDER for section in module.sections(result, detail))
    return [section for section in sections if section.parts]
