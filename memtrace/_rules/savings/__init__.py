"""Savings: the rules in this folder propose changes of source, and the replay prices them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from memtrace._model.history import MAX_BLOCKS
from memtrace._model.model import Model
from memtrace._model.usage import SpaceUsage
from memtrace._rules.finding import Finding
from memtrace._rules.savings import dead, early, idle, leftovers, slices
from memtrace._rules.savings.context import Context, Proposal


def findings(model: Model) -> Iterator[Finding]:
    """For each space that was traced with --explain: the changes, in the order to make them."""
    if model.may_reread and not model.recording.running:
        for space in model.spaces.values():
            causes = {about.cause for about, _ in space.described.values()}
            if space.has_uses or (
                space.has_peak_scans and causes & {"temporary", "variable", *leftovers.CAUSES}
            ):
                yield from _plan(model, space)


def _plan(model: Model, space: SpaceUsage) -> Iterator[Finding]:
    if not (history := model.history_of(space)):
        is_coarse = model.recording.coarse_from is not None
        why = "turned coarse" if is_coarse else f"has over {MAX_BLOCKS:,} blocks"
        text = (
            f"No changes were looked for in {space.name}: the trace {why}."
            " Explain a shorter run, such as a few steps at the full size."
        )
        yield Finding("not_explained", space.name, None, 0, text)
        return
    context = Context(model, space, history)
    if not space.peak:
        return
    proposals = {p.change: p for rule in (early, dead, leftovers) for p in rule.proposals(context)}
    _find_conflicts(list(proposals.values()))
    plan = context.replay.plan(list(proposals), context.min_gain)
    for change, peak in plan:
        size = context.replay.most_freed_by(change)
        yield replace(proposals[change].finding, bytes=size, peak_after=peak, in_plan=True)
    # Beside a much larger space, temporaries are not worth a word.
    if 2 * space.peak >= max(other.peak for other in model.spaces.values()):
        yield from slices.findings(context, [change for change, _ in plan])
    if context.process.uses_ending == "failure" or not model.recording.complete:
        yield from idle.findings(context, model.recording.duration)


def _find_conflicts(proposals: list[Proposal]) -> None:
    """Marks the changes that cannot be made together.

    A statement cannot move below a `del` of what it reads, nor vanish above one of its array. And
    no release may take away what another one goes on to name.
    """
    for one, other in permutations([p for p in proposals if p.removals], 2):
        if any(first.breaks(second) for first in one.removals for second in other.removals):
            one.change.excludes.add(other.change)
    for one in proposals:
        needed_until = {(file, name): line for file, name, line in one.needs}
        is_unused = one.finding.code == "unused"
        for other in proposals if one.needs or (is_unused and not one.deletes) else ():
            is_crossed = any(
                line <= needed_until.get((f, name), 0) for f, name, line in other.deletes
            )
            is_unmade = is_unused and np.isin(one.change.blocks, other.change.blocks).any()
            if other.deletes and (is_crossed or is_unmade):
                one.change.excludes.add(other.change)
