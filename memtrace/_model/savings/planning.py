"""Reads a trace again, gathers the rules' proposals, and puts them in the order to apply."""

from __future__ import annotations

from itertools import permutations

import numpy as np

from memtrace._model.keepers import Description
from memtrace._model.lines import Lines
from memtrace._model.savings import dead, leftovers, premature, remarks
from memtrace._model.savings.findings import Saving, Savings
from memtrace._model.savings.history import MOST_BLOCKS, History
from memtrace._model.savings.scene import Proposal, Scene
from memtrace._model.savings.source import Source
from memtrace._read.reader import Reader

FOLLOWED_CAUSES = (*leftovers.CAUSES, "temporary")


def plan_changes(
    reader: Reader,
    lines: Lines,
    space: int,
    descriptions: dict[int, Description],
    block_sizes: dict[int, int],
    savings: Savings,
    is_large: bool,
) -> None:
    recording, process = reader.recording, reader.recording.process
    history = None if recording.coarse_from is not None else _history(reader, space)
    if history is None:
        is_coarse = recording.coarse_from is not None
        why = "turned coarse" if is_coarse else f"has over {MOST_BLOCKS:,} blocks"
        savings.remarks.append(
            f"No changes were looked for: the trace {why}."
            " Explain a shorter run, such as a few steps at the full size."
        )
        return
    source = Source(process.outlines, process.aliases)
    scene = Scene(history, lines, source, descriptions, block_sizes, process)
    if not scene.peak:
        return
    rules = (premature, dead, leftovers)
    proposals = {p.change: p for rule in rules for p in rule.proposals(scene)}
    _find_conflicts(list(proposals.values()))
    plan = scene.replay.plan(list(proposals), scene.least)
    for change, peak in plan:
        told, size = proposals[change], scene.replay.most_freed_by(change)
        savings.changes.append(Saving(told.line, size, told.cause, told.used_at, peak, told.text))
    if is_large:  # beside a much larger space, temporaries are not worth a word
        savings.remarks += remarks.on_temporaries(scene, [change for change, _ in plan])
    if process.uses_ending == "failure" or not recording.complete:
        savings.remarks += remarks.on_idle_blocks(scene, recording.duration)


def _history(reader: Reader, space: int) -> History | None:
    history = History(space)
    for events in reader.reread():
        history.add(events)
        if history.is_too_long:
            return None
    history.close()
    return history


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
        for other in proposals if one.needs or (one.cause == "unused" and not one.deletes) else ():
            is_crossed = any(
                line <= needed_until.get((f, name), 0) for f, name, line in other.deletes
            )
            is_unmade = (
                one.cause == "unused" and np.isin(one.change.blocks, other.change.blocks).any()
            )
            if other.deletes and (is_crossed or is_unmade):
                one.change.excludes.add(other.change)
