"""Dead arrays of a run that ended early, which cannot show what it would have used later."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from memtrace._model.replay import Change
from memtrace._rules.finding import Finding
from memtrace._rules.savings.context import Context, Proposal

_CONDITION = "the rest of the job does not need it"


def proposals(context: Context) -> Iterator[Proposal]:
    """A kill leaves no outline of the source, so these go by the last uses alone."""
    blocks, history, replay = context.blocks, context.history, context.replay
    if context.model.recording.complete or context.process.outlines:
        return
    is_idle = context.finished_with & ~context.is_freed & (blocks["use_stack"] > 0)
    for group in context.groups(
        is_idle, blocks["stack"].astype(np.int64) << 32 | blocks["use_stack"]
    ):
        about, used_at = context.about(group[-1]), context.line(blocks["use_stack"][group[0]])
        line = context.line(blocks["stack"][group[0]])
        within = context.is_within(used_at, used_at.line, used_at.line)
        end = context.first_outside(within, history.after_use[group])
        name = about.path if about and about.path else f"The array from {line.place}"
        text = f"{name} is last used at {used_at.place}: drop it after that line, if {_CONDITION}"
        finding = Finding("dead", context.space.name, line, 0, text, _CONDITION, used_at=used_at)
        yield Proposal(Change(group, replay.start[group], end), finding)


def with_condition(context: Context, proposal: Proposal) -> Proposal:
    """The source shows that a variable has no later use, but unseen code may read its parts."""
    finding, removals = proposal.finding, proposal.removals
    is_part = any(removal.variable.chain[1:] for removal in removals)
    is_unmade = finding.code == "unused" and not removals
    if context.is_cut_short and not finding.condition and (is_part or is_unmade):
        finding = replace(finding, text=f"{finding.text}, if {_CONDITION}", condition=_CONDITION)
    return replace(proposal, finding=finding)
