"""The findings, in the order that the rules gave them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections import training
from memtrace._report.sections.holders import Detail, holder_table, not_scanned
from memtrace._rules import grouped
from memtrace._rules.failures import describe
from memtrace._rules.finding import Finding
from memtrace._units import counted, format_size


def sections(model: Model, findings: list[Finding], detail: Detail, most: int) -> list[Section]:
    """The answer to a failure, and then so many more. A space's plan counts as one."""
    answer = [finding for finding in findings if finding.answers_failure]
    groups = grouped(findings[len(answer) :])
    found = [_failure(model, answer, detail)] if answer else []
    for title, run in groupby(groups[:most], lambda group: _title(model, group)):
        shown = [finding for group in run for finding in group]
        texts = [finding.text for finding in shown if finding.peak_after is None]
        if title == "Findings" and any(section.title == title for section in found):
            title = "More findings"
        found.append(Section(title, [*_plan_table(model, shown), *texts], is_finding=True))
    if rest := len(groups[most:]):
        more = counted(rest, "smaller finding")
        found[-1].parts.append(f"{more} left out: memtrace summary --top {len(groups)} shows all.")
    return found


def _title(model: Model, group: list[Finding]) -> str:
    if not (peaks := [finding.peak_after for finding in group if finding.peak_after is not None]):
        return "Speed" if group[0].seconds else "Findings"
    space = model.spaces[str(group[0].space)]
    subject = "This change brings" if len(peaks) == 1 else "These changes bring"
    return f"{space.name} peak {format_size(space.peak)}. {subject} it to {format_size(peaks[-1])}"


def _plan_table(model: Model, findings: list[Finding]) -> Iterator[Table]:
    """Where the peak stands in several places, a change pays off only with a later one."""
    if priced := [(f.peak_after, f.text) for f in findings if f.peak_after is not None]:
        table = Table([">Change", ">Peak after", "What to do"], [])
        peak = model.spaces[str(findings[0].space)].peak
        for after, text in priced:
            pending = "with next" if peak > priced[-1][0] else ""
            change = format_size(after - peak) if after != peak else pending
            table.rows.append([change, format_size(after), text])
            peak = after
        yield table


def _failure(model: Model, answer: list[Finding], detail: Detail) -> Section:
    failures = model.failures
    section = Section("Out of memory", [finding.text for finding in answer], is_finding=True)
    if not failures.latest:
        return section
    last = failures.latest[-1]
    section.title += f": {counted(failures.count, 'failed allocation')}"
    section.title += "; the last ended the program" * failures.last_was_fatal
    section.parts += training.at_failure(model, detail)
    if failures.holders:
        named = [finding.kept for finding in answer]
        unnamed = [kept for kept in last.kept if kept not in named]
        section.parts.append(holder_table({"Held then": failures.holders}, detail, kept=unnamed))
    section.parts += not_scanned(last.kept, sum(h.bytes for h in failures.holders), "of that")
    where = "Outside that limit" if last.pool_limit else "On that card"
    section.parts += [
        f"{where}, {name} had {format_size(live)} live and {format_size(cache)} idle."
        for name, live, cache in failures.neighbours
    ]
    earlier = reversed(failures.repeats[-detail.top : -1])
    section.parts += [f"Earlier, {describe(*repeated)}" for repeated in earlier]
    return section
