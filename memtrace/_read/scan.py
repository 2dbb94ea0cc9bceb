"""The first pass over a trace: finds how much of it is sound, and collects its definitions."""

from __future__ import annotations

import struct
from array import array
from pathlib import Path

import numpy as np

from memtrace._format.layout import (
    CUDA_UVM,
    FOREIGN,
    PAYLOAD_BYTES,
    RESERVED,
    SLOT_BYTES,
    SPACES,
    Kind,
)
from memtrace._read.events import Events, Mask
from memtrace._read.process import Process
from memtrace._read.slots import Slots, count_sound, read_slots, unpack
from memtrace._read.stacks import Frame

MOST_PAYLOAD_BYTES = 1 << 20
MOST_STREAMS = 1 << 16
_PICKLED = "<dynamic-code>"  # cloudpickle gives this one file to functions from everywhere


def _kinds(*kinds: int) -> Mask:
    return np.isin(np.arange(64), kinds)


_OWN_PAYLOAD = _kinds(Kind.NOTE, Kind.FRAME, Kind.STACK, Kind.REGION_NAME, Kind.FAILURE)
_USE_REGIONS = _kinds(Kind.REGION_ENTER, Kind.REGION_USE, Kind.REGION_EXIT)
_USE_STACKS = _kinds(
    *(Kind.ALLOCATE, Kind.FREE, Kind.FOREIGN_ALLOCATE, Kind.FOREIGN_FREE),
    *(Kind.FAILURE, Kind.COPY, Kind.COPY_TIME),
)


class Scan:
    def __init__(self, path: Path, file_size: int, version: int) -> None:
        self.version = version
        self.process = Process()
        self.frames: list[Frame] = []
        self.stacks: list[tuple[Frame, ...]] = []
        self.region_names: list[str] = []
        self.failures = array("q")  # bytes and pool limit of each in turn
        self.allocations = np.zeros(len(SPACES), np.int64)
        self.devices: set[int] = set()
        self.duration = 0
        self.coarse_from: int | None = None
        self.ended = False
        self.sound_slots = 1
        self._pieces = b""  # of a payload that began in an earlier batch

        for first, slots in read_slots(path, file_size // SLOT_BYTES, f"Checking {path.name}"):
            sound = self._take(slots[: count_sound(slots)])
            self.sound_slots = first + sound
            if sound < len(slots) or self.ended:
                break

    def _take(self, slots: Slots) -> int:
        """Takes in a batch, up to the first slot that makes no sense. Returns how many."""
        events = unpack(slots, self.version)
        ends = np.flatnonzero(events.kind == Kind.END)
        sound = self._define(slots, events, int(ends[0]) + 1 if len(ends) else len(events))
        undefined = self._undefined(events[:sound])
        if undefined.any():
            sound = int(undefined.argmax())
        self._count(events[:sound])
        self.ended = bool(len(ends) and ends[0] < sound)
        return sound

    def _define(self, slots: Slots, events: Events, stop: int) -> int:
        def pieces(start: int, end: int) -> bytes:
            earlier = self._pieces if start < 0 else b""
            return earlier + slots.view(np.uint8)[max(start, 0) : end, 1:-1].tobytes()

        rare = np.flatnonzero(events.kind[:stop] >= Kind.FAILURE)
        for at in rare[_OWN_PAYLOAD[events.kind[rare]]].tolist():
            length = int(events.size[at])
            count = -(-length // PAYLOAD_BYTES)
            if length > MOST_PAYLOAD_BYTES:
                return int(at)
            payload = pieces(at - count, at)[-count * PAYLOAD_BYTES :][:length]
            try:
                self._take_payload(int(events.kind[at]), int(events.id[at]), payload)
            except (ValueError, IndexError, struct.error):
                return int(at)

        others = events.kind != Kind.PAYLOAD
        start = len(events) - int(others[::-1].argmax()) if others.any() else -1
        self._pieces = pieces(start, len(events))[-MOST_PAYLOAD_BYTES - PAYLOAD_BYTES :]
        return stop

    def _take_payload(self, kind: int, number: int, payload: bytes) -> None:
        if kind == Kind.NOTE:
            self.process.take_notes(payload)
        elif kind == Kind.FAILURE:
            self.failures.extend(min(value, 2**63 - 1) for value in struct.unpack("<QQ", payload))
        elif kind == Kind.FRAME and number == len(self.frames) + 1:
            line, file, function, source = payload.decode(errors="replace").split("\0", 3)
            file = self.process.aliases.get(file, file)
            if file == _PICKLED:
                file = f"<{function}>"
            self.frames.append(
                Frame(file, int(line.split()[0]), function, source.strip().lstrip("\ufeff"))
            )
        elif kind == Kind.STACK and number == len(self.stacks) + 1:
            self.stacks.append(tuple(self.frames[frame - 1] for frame in array("I", payload)))
        elif kind == Kind.REGION_NAME and number == len(self.region_names) + 1:
            self.region_names.append(payload.decode(errors="replace"))
        else:
            raise ValueError("a definition is out of order")

    def _undefined(self, events: Events) -> Mask:
        is_plain = events.kind.max(initial=0) <= Kind.FAILURE  # as nearly all batches are
        if is_plain and events.id.max(initial=0) <= min(len(self.stacks), MOST_STREAMS - 1):
            return np.zeros(0, bool)
        highest_id = np.full(64, 2**62)
        highest_id[_USE_STACKS] = len(self.stacks)
        highest_id[_USE_REGIONS] = len(self.region_names)
        highest_id[[Kind.RESERVE, Kind.RELEASE]] = MOST_STREAMS - 1
        undefined: Mask = events.id > highest_id[events.kind]
        undefined |= _USE_REGIONS[events.kind] & (events.id == 0)
        is_tally = (events.kind == Kind.INTERVAL_PEAK) | (events.kind == Kind.INTERVAL_NET)
        highest = np.where(events.size == RESERVED, MOST_STREAMS - 1, len(self.stacks))
        undefined |= is_tally & ((events.size > FOREIGN) | (events.id > highest))
        return undefined

    def _count(self, events: Events) -> None:
        is_tally = events.kind == Kind.INTERVAL_NET
        allocates = (events.kind == Kind.ALLOCATE) | (is_tally & (events.size == 0))
        for space in range(len(SPACES)):
            self.allocations[space] += np.count_nonzero(allocates & (events.space == space))
        names_device = events.moves_bytes() | is_tally | (events.kind == Kind.FAILURE)
        on_device = names_device & (events.space <= CUDA_UVM)
        if on_device.any():
            self.devices.update(np.flatnonzero(np.bincount(events.device[on_device])).tolist())
        timed = (events.kind != Kind.PAYLOAD) & (events.kind <= Kind.END)
        times = events.time if timed.all() else events.time[timed]
        self.duration = int(times.max(initial=self.duration))
        if self.coarse_from is None and (turns := events.kind == Kind.COARSE).any():
            self.coarse_from = int(events.time[turns.argmax()])
