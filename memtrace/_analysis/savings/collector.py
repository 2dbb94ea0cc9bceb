"""Notes in the first pass whether a trace has uses or looks, and only then reads it again."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from memtrace._analysis.keepers import Description, parse_description
from memtrace._analysis.lines import Lines
from memtrace._analysis.savings import dead, leftovers, premature, remarks
from memtrace._analysis.savings.findings import Saving, Savings
from memtrace._analysis.savings.history import MOST_BLOCKS, History
from memtrace._analysis.savings.precision import question_on
from memtrace._analysis.savings.scene import Proposal, Scene
from memtrace._analysis.savings.source import Source
from memtrace._format.layout import Kind, Look
from memtrace._read.events import Events
from memtrace._read.reader import Reader

_FOLLOWED_CAUSES = (*leftovers.CAUSES, "temporary")


class SavingsCollector:
    """Finds what to change in each space."""

    def __init__(self, reader: Reader, lines: Lines) -> None:
        self._reader, self._lines = reader, lines
        self._block_sizes: dict[int, dict[int, int]] = defaultdict(dict)  # by space and description
        self._with_uses: set[int] = set()
        self._has_looks_at_peak = False

    def add(self, events: Events) -> None:
        if events.kind.max(initial=0) < Kind.KEPT:
            return
        kinds = events.kind
        self._with_uses.update(np.unique(events.space[kinds == Kind.FIRST_USE]).tolist())
        self._has_looks_at_peak |= bool((events.id[kinds == Kind.LOOK] == Look.PEAK).any())
        kept = events[(kinds == Kind.KEPT) | (kinds == Kind.KEPT_SUM)]
        sizes = kept.size // np.where(kept.kind == Kind.KEPT, 1, np.maximum(kept.address, 1))
        for at in np.unique(kept.id << 8 | kept.space, return_index=True)[1].tolist():
            self._block_sizes[int(kept.space[at])][int(kept.id[at])] = int(sizes[at])

    def result(self, peaks: dict[int, int], rereads: bool) -> dict[str, Savings]:
        """By the name of the space, for those of which there is something to say."""
        recording, stack_count = self._reader.recording, len(self._lines.stacks)
        described = {
            number: about
            for number, about in enumerate(map(parse_description, self._reader.descriptions), 1)
            if about.stack < stack_count
        }
        found = {}
        for space, peak in peaks.items():
            sizes = {n: size for n, size in self._block_sizes[space].items() if n in described}
            descriptions = {number: described[number] for number in sizes}
            savings = Savings(peak)
            has_leads = self._has_looks_at_peak and any(
                about.cause in _FOLLOWED_CAUSES for about in descriptions.values()
            )
            if rereads and not recording.running and (has_leads or space in self._with_uses):
                self._replay(space, descriptions, savings)
            seen = [(described[number], size) for number, size in sizes.items()]
            if question := question_on(seen, self._lines, peak):
                savings.remarks.append(question)
            if savings.changes or savings.remarks:
                found[recording.space_names[space]] = savings
        return found

    def _replay(self, space: int, descriptions: dict[int, Description], savings: Savings) -> None:
        recording, process = self._reader.recording, self._reader.recording.process
        history = None if recording.coarse_from is not None else self._history(space)
        if history is None:
            is_coarse = recording.coarse_from is not None
            why = "turned coarse" if is_coarse else f"has over {MOST_BLOCKS:,} blocks"
            savings.remarks.append(
                f"No changes were looked for: the trace {why}."
                " Explain a shorter run, such as a few steps at the full size."
            )
            return
        source = Source(process.outlines, process.aliases)
        scene = Scene(history, self._lines, source, descriptions, process)
        if not scene.peak:
            return
        rules = (premature, dead, leftovers)
        proposals = {p.change: p for rule in rules for p in rule.proposals(scene)}
        _find_conflicts(list(proposals.values()))
        plan = scene.replay.plan(list(proposals), scene.least)
        for change, peak in plan:
            told, size = proposals[change], scene.replay.most_freed_by(change)
            savings.changes.append(
                Saving(told.line, size, told.cause, told.used_at, peak, told.text)
            )
        savings.remarks += remarks.on_temporaries(scene, [change for change, _ in plan])
        if process.uses_ending == "failure" or not recording.complete:
            savings.remarks += remarks.on_idle_blocks(scene, recording.duration)

    def _history(self, space: int) -> History | None:
        history = History(space)
        for events in self._reader.reread():
            history.add(events)
            if history.is_too_long:
                return None
        history.close()
        return history


def _find_conflicts(proposals: list[Proposal]) -> None:
    """A statement cannot move below a `del` of what it reads, nor vanish above one of its array."""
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
