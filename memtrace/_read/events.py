"""A batch of events as columns. Traces and Kokkos files both reach the model in this form."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memtrace._format.layout import ADDRESS_BITS, LEDGER_KINDS

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]

NANOSECOND = 1e-9
# Few enough that a batch stays in the processor's cache. Not a power of 2, since the columns would
# then compete for the same cache lines.
BATCH_EVENTS = 33_000

_SIGNS = np.ones(256, np.int8)  # by kind
_SIGNS[[giving_back for _, giving_back in LEDGER_KINDS]] = -1


@dataclass(eq=False)
class Events:
    """Equally long arrays, one for each field. docs/reference/trace.md says what they mean.

    A failure has the requested bytes as its size, and the pool's limit as its address. The id of a
    WANTED event refers to `Reader.wanted_arrays`.
    """

    kind: Bytes
    space: Bytes
    device: Bytes
    time: Integers
    size: Integers
    id: Integers
    address: Integers
    partial: Mask  # in a coarse trace: part of a sum, so the level after it never really occurred

    @classmethod
    def of(cls, kind: Any, **columns: Any) -> Events:
        """Events from any of the columns; the others are zero."""
        kind = np.asarray(kind, np.uint8)
        types = {"space": np.uint8, "device": np.uint8, "partial": np.bool_}
        events = cls(
            kind, *(np.zeros(len(kind), types.get(f.name, np.int64)) for f in fields(cls)[1:])
        )
        for name, values in columns.items():
            getattr(events, name)[:] = values
        return events

    @classmethod
    def joined(cls, batches: list[Events]) -> Events:
        """One batch with the events of all these, in order."""
        return cls(*(np.concatenate([getattr(b, f.name) for b in batches]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, which: Any) -> Events:
        if isinstance(which, np.ndarray) and which.dtype == bool:
            which = np.flatnonzero(which)
        return Events(*(column[which] for column in vars(self).values()))

    def where(self, ledger: int, space: int) -> Integers:
        """The positions of the events that add or remove bytes in this ledger and space."""
        taking, giving_back = LEDGER_KINDS[ledger]
        in_ledger = (self.kind == taking) | (self.kind == giving_back)
        return np.flatnonzero(in_ledger & (self.space == space))

    def change(self, positions: Any = slice(None)) -> Integers:
        """The sizes of such events, negative for those that remove bytes."""
        change: Integers = self.size[positions] * _SIGNS.take(self.kind[positions])
        return change


def distinct(column: Bytes) -> list[int]:
    """The values that occur in the column, in ascending order."""
    if len(column) and column.min() == column.max():  # as in most batches, and quicker to find
        return [int(column[0])]
    return list(np.flatnonzero(np.bincount(column)).tolist())


def signed(address: Integers) -> Integers:
    """Sign-extends the address field, for the kinds that store a signed number in it."""
    return address << (64 - ADDRESS_BITS) >> (64 - ADDRESS_BITS)
