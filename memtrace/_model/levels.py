"""Running sums of bytes. Every level that memtrace shows is one of these.

An account is the level of one space in one ledger (live, reserved or foreign bytes), with the
share that each stack holds.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from memtrace._format.layout import LEDGER_KINDS, LIVE, RESERVED
from memtrace._format.spaces import GPU_SPACES
from memtrace._read.events import Events, Integers, distinct


class Moves(NamedTuple):
    """The events of a batch that moved a level."""

    positions: Integers
    change: Integers
    levels: Integers  # after each
    to_peak: int  # how many of them led up to a new peak; 0 if they set none


class Level:
    """The sum of a series of changes, and its peak."""

    def __init__(self) -> None:
        self.now = self.peak = self.peak_time = self.changes = 0
        self.moves = Moves(*np.zeros((3, 0), np.int64), 0)  # type: ignore[call-arg]

    def add(self, events: Events, positions: Integers) -> Moves:
        """Takes in the events at these positions of a batch."""
        change = events.change(positions)
        levels, to_peak = self.now + np.cumsum(change), 0
        if len(levels):
            self.changes += len(levels)
            self.now, top = int(levels[-1]), int(levels.argmax())
            if levels[top] > self.peak:
                self.peak, self.peak_time = int(levels[top]), int(events.time[positions[top]])
                to_peak = top + 1
        self.moves = Moves(positions, change, levels, to_peak)
        return self.moves

    def at(self, position: int) -> int:
        """The level at a position of the latest batch."""
        positions, change, levels, _ = self.moves
        done = int(np.searchsorted(positions, position))
        return self.now if done == len(positions) else int(levels[done] - change[done])


class Account(Level):
    """A level that is also summed by id. A free repeats its allocation's stack, so sums suffice."""

    def __init__(self) -> None:
        super().__init__()
        self.held = np.zeros(1, np.int64)  # by stack, or by stream in the ledger of reserves
        self.blocks = self.held.copy()  # likewise: how many
        self.held_at_peak, self.blocks_at_peak = self.held.copy(), self.held.copy()

    def add(self, events: Events, positions: Integers) -> Moves:
        """Takes in the events at these positions of a batch."""
        moves = super().add(events, positions)
        ids, cut = events.id[positions], moves.to_peak
        if cut:
            self._sum(ids[:cut], moves.change[:cut])
            self.held_at_peak, self.blocks_at_peak = self.held.copy(), self.blocks.copy()
        self._sum(ids[cut:], moves.change[cut:])
        return moves

    def _sum(self, ids: Integers, change: Integers) -> None:
        if len(ids):
            count = int(ids.max()) + 1
            self.held, self.blocks = widened(self.held, count), widened(self.blocks, count)
            np.add.at(self.held, ids, change)
            np.add.at(self.blocks, ids, np.sign(change))


def widened(table: Integers, rows: int) -> Integers:
    """The table, with rows of zeros added if it has fewer than that."""
    if len(table) >= rows:
        return table
    return np.concatenate([table, np.zeros((rows - len(table), *table.shape[1:]), np.int64)])


class SplitAccount(Account):
    """An account with a part for each device. A single part costs nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._devices: set[int] = set()
        self._parts: dict[int, Account] = {}  # once there are two

    @property
    def parts(self) -> dict[int, Account]:
        """The account of each device."""
        return self._parts or dict.fromkeys(self._devices, self)

    def add_by_device(self, events: Events, positions: Integers) -> None:
        """Takes in the events at these positions, for the whole and for each device."""
        keys = events.device[positions]
        before, self._devices = self._devices, {*self._devices, *distinct(keys)}
        if len(self._devices) > 1:
            if len(before) == 1:  # until now, the whole was that one part
                self._parts = {key: self._alone() for key in before}
            for key in self._devices:
                self._parts.setdefault(key, Account()).add(events, positions[keys == key])
        self.add(events, positions)

    def _alone(self) -> Account:
        account = Account()
        vars(account).update((name, copy.copy(getattr(self, name))) for name in vars(account))
        return account


class Accounts:
    """Feeds each batch to the accounts that it concerns."""

    def __init__(self, has_gpu_spaces: bool) -> None:
        self._accounts: dict[tuple[int, int], SplitAccount] = {}
        self._gpu_spaces = GPU_SPACES if has_gpu_spaces else ()
        self._gpu: dict[int, SplitAccount] = {}  # by ledger, once two of those spaces are in it

    def add(self, events: Events) -> None:
        """Takes in the next batch."""
        for ledger, (taking, giving_back) in enumerate(LEDGER_KINDS):
            at = np.flatnonzero((events.kind == taking) | (events.kind == giving_back))
            spaces = events.space[at]
            present = distinct(spaces)
            in_use = {*present, *self.spaces(ledger)}
            if len(in_use.intersection(self._gpu_spaces)) > 1:
                if ledger not in self._gpu:
                    self._gpu[ledger] = copy.deepcopy(self.gpu(ledger))
                self._gpu[ledger].add_by_device(events, at[np.isin(spaces, GPU_SPACES)])
            for space in in_use:
                account = self._accounts.setdefault((ledger, space), SplitAccount())
                account.add_by_device(events, at if present == [space] else at[spaces == space])

    def gpu(self, ledger: int = LIVE) -> SplitAccount:
        """The sum of the spaces that share the card."""
        alone = (self._accounts.get((ledger, space)) for space in self._gpu_spaces)
        return self._gpu.get(ledger) or next(filter(None, alone), None) or SplitAccount()

    def spaces(self, ledger: int = LIVE) -> list[int]:
        """Those that have had an event in this ledger."""
        return sorted(space for of, space in self._accounts if of == ledger)

    def devices(self, ledger: int, space: int) -> dict[int, Account]:
        """The host's memory is on device 0."""
        return dict(sorted(self._accounts.get((ledger, space), SplitAccount()).parts.items()))

    def of(self, ledger: int, space: int, device: int | None = None) -> Account:
        """An account that had no event is an empty one."""
        whole = self._accounts.get((ledger, space)) or SplitAccount()
        return whole if device is None else whole.parts.get(device) or Account()

    def live_and_reserved(self, position: int, space: int, device: int) -> tuple[int, int]:
        """At a position of the latest batch. Some reserves cannot be seen, but hold live bytes."""
        live, reserved = (self.of(of, space, device).at(position) for of in (LIVE, RESERVED))
        return live, max(live, reserved)
