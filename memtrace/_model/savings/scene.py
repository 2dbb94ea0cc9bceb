"""All that the rules look at for one space, and the form in which they propose a change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from memtrace._format.spaces import GPU_SPACES
from memtrace._model.keepers import Description
from memtrace._model.lines import Lines
from memtrace._model.savings.deletions import Removal
from memtrace._model.savings.history import NEVER, History, any_between
from memtrace._model.savings.replay import Change
from memtrace._model.savings.source import Source
from memtrace._read.events import Integers, Mask
from memtrace._read.frames import Frame
from memtrace._read.process import Process
from memtrace._units import MIB

_MOST_GROUPS = 300  # for each rule: only the largest are considered


@dataclass
class Proposal:
    """A change, with what to tell the user if the replay picks it."""

    change: Change
    cause: str
    line: Frame
    used_at: Frame | None
    text: str
    # A file, a name and a line: the change deletes the name there, or needs it until there.
    deletes: list[tuple[str, str, int]] = field(default_factory=list)
    needs: list[tuple[str, str, int]] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)


@dataclass
class Scene:
    """A space's history, with the stacks, the source and the descriptions that it refers to."""

    history: History
    lines: Lines
    source: Source
    descriptions: dict[int, Description]  # by id
    block_sizes: dict[int, int]  # likewise
    process: Process

    def __post_init__(self) -> None:
        self.blocks, self.replay = self.history.blocks, self.history.replay
        self.peak = int(self.replay.levels.max(initial=0))
        self.least = max(self.peak // 50, MIB)  # a smaller gain is not worth a line of advice
        sightings = self.history.sightings
        self.sightings = sightings[np.isin(sightings["description"], list(self.descriptions))]

    def frames(self, stack: int) -> tuple[Frame, ...]:
        return self.lines.stacks[stack].frames

    def line(self, stack: int) -> Frame:
        return self.lines.stacks[stack].line

    @cached_property
    def followed(self) -> Mask:
        """The blocks whose every use so far was seen."""
        since = self.process.uses_since
        if since is None or self.history.space not in GPU_SPACES:
            return np.zeros(len(self.blocks), bool)
        is_followed: Mask = self.history.times[self.blocks["start"]] >= since
        is_followed &= ~self.blocks["escaped"] & ~self.blocks["is_use_unknown"]
        return is_followed

    @cached_property
    def finished_with(self) -> Mask:
        """The blocks whose last use was really their last: no failure or end came in between."""
        end, ending = self.blocks["end"], self.process.uses_ending
        is_over = (end != NEVER) & (ending == "scope") | (ending == "exit")
        failed = any_between(self.history.failure_points, self.history.after_use, end)
        is_finished: Mask = self.followed & is_over & ~failed
        return is_finished

    def groups(self, which: Mask, key: Integers) -> Iterator[Integers]:
        """The blocks that share a key, for the keys with most bytes."""
        chosen = np.flatnonzero(which)
        chosen = chosen[np.argsort(key[chosen], kind="stable")]
        firsts = np.flatnonzero(np.diff(key[chosen], prepend=-1))
        if len(firsts):
            sums = np.add.reduceat(self.replay.size[chosen], firsts)
            bounds = np.append(firsts, len(chosen))
            for at in np.sort(np.argsort(-sums, kind="stable")[:_MOST_GROUPS]):
                if sums[at] >= self.least // 16:  # several groups can make one change
                    yield chosen[bounds[at] : bounds[at + 1]]

    def is_within(self, frame: Frame, first: int, last: int) -> Mask:
        """For each stack, whether it passes through these lines of the frame's function."""
        stacks, lines = np.array(self._frames_by_function[frame.file, frame.function]).T
        within = np.zeros(len(self.lines.stacks), bool)
        within[stacks[(first <= lines) & (lines <= last)]] = True
        within[0] = True  # no stack: it may be anywhere
        return within

    def first_outside(self, within: Mask, points: Integers) -> Integers:
        """From each of the points on, the first whose stack is not within."""
        outside = np.append(np.flatnonzero(~within[self.history.stacks]), len(self.history.stacks))
        found: Integers = outside[np.searchsorted(outside, points)]
        return found

    def described(self, sightings: np.ndarray) -> list[Description]:
        return [self.descriptions[number] for number in np.unique(sightings["description"])]

    def sightings_from(self, stack: int) -> np.ndarray:
        """Those of all blocks that this stack allocated, the small ones too."""
        numbers = [number for number, about in self.descriptions.items() if about.stack == stack]
        return self.sightings[np.isin(self.sightings["description"], numbers)]

    @cached_property
    def _frames_by_function(self) -> dict[tuple[str, str], list[tuple[int, int]]]:
        found = defaultdict(list)
        for number, stack in enumerate(self.lines.stacks):
            for frame in stack.frames:
                found[frame.file, frame.function].append((number, frame.line))
        return found
