"""Bytes by stack, gathered into bytes by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from memtrace._analysis.levels import Account
from memtrace._analysis.lines import NO_STACK, Lines, Stack
from memtrace._read.events import Integers
from memtrace._read.frames import Frame


@dataclass(frozen=True)
class Holder:
    """A line of the user's own code, and the bytes that it holds."""

    line: Frame
    bytes: int
    stacks: list[tuple[Stack, int]]  # each with its bytes, largest first

    @property
    def call(self) -> str:
        return self.stacks[0][0].call


@dataclass(frozen=True)
class Holdings:
    """How high an account rose and where it ended, with its holders then, largest first."""

    peak: int
    peak_time: int
    live: int
    at_peak: list[Holder]
    at_exit: list[Holder]

    @property
    def names_lines(self) -> bool:
        """It does not where no stacks were recorded."""
        return any(holder.line != NO_STACK for holder in self.at_peak)


def holders_of(lines: Lines, by_stack: Integers) -> list[Holder]:
    """Largest first. A Kokkos timeline has no stacks, and so names nobody."""
    by_line: dict[int, Counter[Stack]] = defaultdict(Counter)
    holding = np.flatnonzero(by_stack > 0) if lines.names_holders else np.zeros(0, np.int64)
    for number in holding[np.argsort(-by_stack[holding], kind="stable")].tolist():
        by_line[int(lines.line_of[number])][lines.stacks[number]] += int(by_stack[number])
    holders = [
        Holder(next(iter(stacks)).line, stacks.total(), stacks.most_common())
        for stacks in by_line.values()
    ]
    return sorted(holders, key=lambda holder: -holder.bytes)


def holdings_of(lines: Lines, account: Account) -> Holdings:
    at_peak, at_exit = (holders_of(lines, held) for held in (account.held_at_peak, account.held))
    return Holdings(account.peak, account.peak_time, account.now, at_peak, at_exit)
