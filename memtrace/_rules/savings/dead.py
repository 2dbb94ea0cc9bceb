"""Blocks that stay alive after their last use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from memtrace._model.blocks import NEVER, ON_OTHER_DEVICE
from memtrace._model.keepers import Keeper
from memtrace._model.replay import Change
from memtrace._read.events import Integers
from memtrace._rules.finding import Edit, Finding
from memtrace._rules.savings.containers import releasable_part
from memtrace._rules.savings.context import Context, Proposal
from memtrace._rules.savings.deletions import Removal, code_for, edits_for, is_within, removals_for
from memtrace._rules.savings.releases import Release, Releases


@dataclass
class _Part:
    """The blocks of one allocating stack and one last use, and a way to release them."""

    release: Release
    blocks: Integers
    end: Integers

    def overlaps(self, other: _Part) -> bool:
        """Whether both release one variable, or parts of it, at the same place."""
        mine, theirs = self.release, other.release
        if mine.after is not theirs.after or bool(mine.callers) != bool(theirs.callers):
            return False
        pairs = product(mine.variables, theirs.variables)
        return any(is_within(a.chain, b.chain) or is_within(b.chain, a.chain) for a, b in pairs)


def proposals(context: Context) -> Iterator[Proposal]:
    """Parts that delete the same variable at the same place are one change."""
    changes: list[list[_Part]] = []
    for part in _parts(context):
        same = [parts for parts in changes if any(map(part.overlaps, parts))]
        changes = [parts for parts in changes if not any(parts is other for other in same)]
        changes.append([*(other for parts in same for other in parts), part])
    return (_proposal(context, parts) for parts in changes)


def _parts(context: Context) -> Iterator[_Part]:
    blocks, source = context.blocks, context.source
    # A `del` runs in each pass, and for all that a container holds. None of that may be needed.
    unsafe_stacks = np.unique(blocks["stack"][blocks["escaped"] != NEVER])
    unsafe = {
        (releasable_part(source, keeper.path), keeper.function)
        for about in context.descriptions.values()
        if about.stack in unsafe_stacks
        for keeper in about.keepers
    }
    lingers = context.history.after_use < context.replay.end
    which = context.finished_with & lingers & ~np.isin(blocks["stack"], unsafe_stacks)
    use_stacks = np.where(blocks["use_stack"] < 0, blocks["stack"], blocks["use_stack"])
    for group in context.groups(which, blocks["stack"].astype(np.int64) << 32 | use_stacks):
        made, used = context.frames(blocks["stack"][group[0]]), context.frames(use_stacks[group[0]])
        keepers = _keepers(context, group)
        if any((releasable_part(source, k.path), k.function) in unsafe for k in keepers):
            continue
        for release in Releases(source, used, made, keepers):
            within = context.is_within(release.site.frame, release.first, release.after.last)
            end = context.first_outside(within, context.history.after_use[group])
            if (end < context.replay.end[group]).any():
                yield _Part(release, group, end)


def _keepers(context: Context, group: Integers) -> set[Keeper]:
    """What was seen to keep the blocks, after their last use, or else as late as possible."""
    seen = context.observations_from(context.blocks["stack"][group[0]])
    own = seen[np.isin(seen["block"], group)]
    late = own[own["point"] >= context.history.after_use[own["block"]]]
    if not len(late):
        newest_first = (own if len(own) else seen)[::-1]
        late = newest_first[np.unique(newest_first["block"], return_index=True)[1]]
    described = context.described(late)
    described = [about for about in described if about.cause != "temporary"]
    if any(about.cause != "variable" or about.has_weak_references for about in described):
        return set()
    return {keeper for about in described for keeper in about.keepers}


def _proposal(context: Context, parts: list[_Part]) -> Proposal:
    blocks = np.concatenate([part.blocks for part in parts])
    end = np.concatenate([part.end for part in parts])
    largest = max(parts, key=lambda part: context.replay.size[part.blocks].sum())
    release = max(parts, key=lambda part: part.release.site.frame.line).release
    frame = release.site.frame
    variables = [variable for part in (largest, *parts) for variable in part.release.variables]
    removals = removals_for(variables, release)

    line, name = context.line(context.blocks["stack"][largest.blocks[0]]), variables[0].text
    is_used = bool((context.blocks["use_stack"][blocks] >= 0).any())
    text = (
        f"{name} is last used at {frame.place}"
        if is_used
        else f"{name} ({frame.place}) is never used"
    )
    text += f": {code_for(removals)} {_place(release)}"
    edits, condition = edits_for(removals), None
    if (queues := context.blocks["other_queues"][blocks]).any():
        condition = "the stream that uses it has finished"
        condition += " on the other GPU" * bool((queues & ON_OTHER_DEVICE).any())
        text += f", once {condition}"
    callers = {(v.text, site.frame.place): site for p in parts for v, site in p.release.callers}
    for (held_as, place), site in callers.items():
        lines = site.statement.first, site.statement.last
        edits.append(Edit("hand_over", site.frame.file, *lines, held_as))
        text += f". The caller holds it too, as {held_as}: at {place}, pass it without keeping it"

    change = Change(blocks, context.replay.start[blocks], end, place=id(release.after))
    deletes = [(frame.file, variable.chain[0], release.after.last) for variable in variables]
    for variable, site in (caller for part in parts for caller in part.release.callers):
        removals.append(Removal(variable, site.function, site.statement, is_del=True))
    code, used_at = ("dead", frame) if is_used else ("unused", None)
    finding = Finding(
        code, context.space.name, line, 0, text, condition, tuple(edits), used_at=used_at
    )
    return Proposal(change, finding, deletes=deletes, removals=removals)


def _place(release: Release) -> str:
    after, site = release.after, release.site
    if after.first < after.last:
        kind = after.kind if after.kind in ("loop", "if", "with", "try") else "statement"
        return f"after the {kind} that spans lines {after.first} to {after.last}"
    if after is not site.statement:
        return f"after line {after.last}, which still refers to it"
    return "after that line"
