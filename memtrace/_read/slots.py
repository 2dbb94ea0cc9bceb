"""The 24-byte slots of a trace file: reading, checking and unpacking them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memtrace._format.layout import (
    ADDRESS_BITS,
    CHECK_VALUE,
    KIND_BITS,
    SIZE_BITS,
    SLOT_BYTES,
    SPACE_BITS,
    TIME_UNIT,
)
from memtrace._read.events import Events
from memtrace._read.progress import watched

Slots = NDArray[np.uint64]  # three words a row

BATCH_SLOTS = 1 << 15  # small enough that a batch's columns stay in the processor's cache


def read_slots(path: Path, start: int, stop: int) -> Iterator[tuple[int, Slots]]:
    """Batches of the slots from `start` to `stop`, each with the number of its first."""
    with path.open("rb", buffering=0) as file:
        file.seek(start * SLOT_BYTES)
        for first in watched(range(start, stop, BATCH_SLOTS), f"Reading {path.name}"):
            slots = np.fromfile(file, "<u8", 3 * min(BATCH_SLOTS, stop - first))
            yield first, slots[: len(slots) // 3 * 3].reshape(-1, 3)


def count_sound(slots: Slots) -> int:
    """How many slots in a row have the right check byte."""
    folded = slots[:, 0] ^ slots[:, 1] ^ slots[:, 2]
    for shift in (32, 16, 8):
        folded ^= folded >> np.uint64(shift)
    bad = (folded.astype(np.uint8) != CHECK_VALUE) | (slots[:, 0] == 0)
    return int(bad.argmax()) if bad.any() else len(slots)


def unpack(slots: Slots, version: int) -> Events:
    octets = slots.view(np.uint8)
    space_bits, time_unit = (2, 1) if version == 1 else (SPACE_BITS, TIME_UNIT)
    tag = slots[:, 0].astype(np.uint16)
    return Events(
        kind=(tag & (1 << KIND_BITS) - 1).astype(np.uint8),
        space=(tag >> KIND_BITS & (1 << space_bits) - 1).astype(np.uint8),
        device=octets[:, 22].copy(),
        time=(slots[:, 0] >> np.uint64(KIND_BITS + space_bits)).view(np.int64) * time_unit,
        size=(slots[:, 1] & np.uint64((1 << SIZE_BITS) - 1)).view(np.int64),
        id=(slots[:, 1] >> np.uint64(SIZE_BITS)).view(np.int64),
        address=(slots[:, 2] & np.uint64((1 << ADDRESS_BITS) - 1)).view(np.int64),
        partial=np.zeros(len(slots), bool),
    )
