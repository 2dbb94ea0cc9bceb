"""Bytes by stack, gathered into bytes by line."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from memtrace._read.events import Integers
from memtrace._read.stacks import Stack, Stacks


@dataclass(frozen=True)
class Holder:
    """A line of the user's own code, and the bytes that it holds."""

    file: str
    line: int
    source: str
    bytes: int
    _stack: Stack = field(repr=False)  # the one that holds most of them

    def __str__(self) -> str:
        return self._stack.line.place


def holders_of(stacks: Stacks, by_stack: Integers) -> list[Holder]:
    """Largest first."""
    by_line = stacks.by_line(by_stack)
    holding = np.flatnonzero(by_stack > 0)
    holders: dict[int, Holder] = {}
    for number in holding[np.argsort(-by_stack[holding], kind="stable")].tolist():
        stack, line = stacks[number], int(stacks.line_of[number])
        if line not in holders:
            frame = stack.line
            holders[line] = Holder(frame.file, frame.line, frame.source, int(by_line[line]), stack)
    return sorted(holders.values(), key=lambda holder: -holder.bytes)


def stack_of(holder: Holder) -> Stack:
    return holder._stack
