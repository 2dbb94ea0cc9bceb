"""The payloads of a trace: what its ids stand for, and whether each is defined before its use."""

from __future__ import annotations

import struct
from array import array

import numpy as np

from memtrace._format.layout import FOREIGN, PAYLOAD_BYTES, RESERVED, SPACES, Kind, decode_notes
from memtrace._read.events import Events, Mask
from memtrace._read.frames import Frame, parse_frame
from memtrace._read.reader import Reader
from memtrace._read.slots import Slots

_MOST_PAYLOAD_BYTES = 1 << 20
_MOST_STREAMS = 1 << 16

_OWN_PAYLOAD = (
    *(Kind.NOTE, Kind.FRAME, Kind.STACK, Kind.REGION_NAME),
    *(Kind.FAILURE, Kind.DESCRIPTION, Kind.WANTED),
)
_USE_REGIONS = [Kind.REGION_ENTER, Kind.REGION_USE, Kind.REGION_EXIT]
_USE_DESCRIPTIONS = [Kind.KEPT, Kind.KEPT_SUM]
_USE_STACKS = [
    *(Kind.ALLOCATE, Kind.FREE, Kind.FOREIGN_ALLOCATE, Kind.FOREIGN_FREE, Kind.FAILURE),
    *(Kind.COPY, Kind.COPY_TIME, Kind.FIRST_USE, Kind.LAST_USE, Kind.MIGRATION),
]


class Definitions:
    """Fills the lists of a reader."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._frames: list[Frame] = []
        self._filled = array("q")  # slot, size, address and id of events whose payload has these
        self._pieces = b""  # of a payload that began in an earlier batch

    def take(self, first: int, slots: Slots, events: Events) -> int:
        """Takes in a batch, up to its end event or to one that makes no sense. Says how many."""

        def pieces(start: int, end: int) -> bytes:
            earlier = self._pieces if start < 0 else b""
            return earlier + slots.view(np.uint8)[max(start, 0) : end, 1:-1].tobytes()

        rare = np.flatnonzero(events.kind >= Kind.FAILURE)
        sound = int(rare[events.kind[rare] == Kind.END].min(initial=len(events) - 1)) + 1
        for at in rare[np.isin(events.kind[rare], _OWN_PAYLOAD) & (rare < sound)].tolist():
            length = int(events.size[at])
            count = -(-length // PAYLOAD_BYTES)
            try:
                if length > _MOST_PAYLOAD_BYTES:
                    raise ValueError("no payload is that long")
                payload = pieces(at - count, at)[-count * PAYLOAD_BYTES :][:length]
                self._define(first + at, int(events.kind[at]), int(events.id[at]), payload)
            except (ValueError, IndexError, struct.error):
                sound = at
                break

        others = events.kind != Kind.PAYLOAD
        start = len(events) - int(others[::-1].argmax()) if others.any() else -1
        self._pieces = pieces(start, len(events))[-_MOST_PAYLOAD_BYTES - PAYLOAD_BYTES :]
        return int(np.flatnonzero(self._undefined(events)).min(initial=sound))

    def fill_in(self, first: int, events: Events) -> Events:
        """Moves what payloads say into their events, and blanks those of unknown spaces."""
        filled = np.array(self._filled, np.int64).reshape(-1, 4)
        slot, *columns = filled[(filled[:, 0] >= first) & (filled[:, 0] < first + len(events))].T
        events.size[slot - first], events.address[slot - first], events.id[slot - first] = columns
        events.kind[events.space >= len(SPACES)] = Kind.PAYLOAD
        return events

    def _define(self, slot: int, kind: int, number: int, payload: bytes) -> None:
        reader = self._reader
        if kind == Kind.NOTE:
            reader.recording.process.take_notes(payload)
        elif kind == Kind.FAILURE:
            size, limit = (min(value, 2**63 - 1) for value in struct.unpack("<QQ", payload))
            self._filled.extend((slot, size, limit, number))
        elif kind == Kind.WANTED:
            reader.wanted_arrays.append(decode_notes(payload))
            self._filled.extend((slot, 0, 0, len(reader.wanted_arrays)))
        elif kind == Kind.FRAME and number == len(self._frames) + 1:
            self._frames.append(parse_frame(payload, reader.recording.process.aliases))
        elif kind == Kind.STACK and number == len(reader.stacks) + 1:
            reader.stacks.append(tuple(self._frames[frame - 1] for frame in array("I", payload)))
        elif kind == Kind.REGION_NAME and number == len(reader.region_names) + 1:
            reader.region_names.append(payload.decode(errors="replace"))
        elif kind == Kind.DESCRIPTION and number == len(reader.descriptions) + 1:
            reader.descriptions.append(decode_notes(payload))
        else:
            raise ValueError("a definition is out of order")

    def _undefined(self, events: Events) -> Mask:
        stacks = len(self._reader.stacks)
        is_plain = events.kind.max(initial=0) <= Kind.FAILURE  # as nearly all batches are
        if is_plain and events.id.max(initial=0) <= min(stacks, _MOST_STREAMS - 1):
            return np.zeros(0, bool)
        highest_id = np.full(256, 2**62)
        highest_id[_USE_STACKS] = stacks
        highest_id[_USE_REGIONS] = len(self._reader.region_names)
        highest_id[_USE_DESCRIPTIONS] = len(self._reader.descriptions)
        highest_id[[Kind.RESERVE, Kind.RELEASE]] = _MOST_STREAMS - 1
        undefined: Mask = events.id > highest_id[events.kind]
        undefined |= np.isin(events.kind, _USE_REGIONS + _USE_DESCRIPTIONS) & (events.id == 0)
        is_counter = (events.kind == Kind.INTERVAL_PEAK) | (events.kind == Kind.INTERVAL_NET)
        highest = np.where(events.size == RESERVED, _MOST_STREAMS - 1, stacks)
        undefined |= is_counter & ((events.size > FOREIGN) | (events.id > highest))
        return undefined
