"""Notes in the first pass whether a trace has uses or looks, and only then reads it again."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from memtrace._format.layout import Kind, Scan
from memtrace._model.keepers import parse_description
from memtrace._model.lines import Lines
from memtrace._model.savings.findings import Savings
from memtrace._model.savings.precision import question_on
from memtrace._read.events import Events, distinct
from memtrace._read.reader import Reader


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
        self._with_uses.update(distinct(events.space[kinds == Kind.FIRST_USE]))
        self._has_looks_at_peak |= bool((events.id[kinds == Kind.SCAN] == Scan.PEAK).any())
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
            has_uses = space in self._with_uses
            if rereads and not recording.running and (has_uses or self._has_looks_at_peak):
                from memtrace._model.savings import planning  # each exit would wait for it

                causes = {about.cause for about in descriptions.values()}
                if has_uses or causes.intersection(planning.FOLLOWED_CAUSES):
                    is_large = 2 * peak >= max(peaks.values())
                    planning.plan_changes(
                        self._reader, self._lines, space, descriptions, sizes, savings, is_large
                    )
            seen = [(described[number], size) for number, size in sizes.items()]
            if question := question_on(seen, self._lines, peak):
                savings.remarks.append(question)
            if savings.changes or savings.remarks:
                found[recording.space_names[space]] = savings
        return found
