"""A Perfetto trace: counters for the spaces, slices for regions and copies."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from memtrace._errors import missing_extra
from memtrace._format.layout import DIRECTIONS, LIVE, RESERVED, Kind
from memtrace._model.analysis import Analysis
from memtrace._model.copies import direction_of, duration_of
from memtrace._model.curves import curves_of
from memtrace._model.regions import visits_of
from memtrace._native import AtomicFile
from memtrace._read.reader import Reader
from memtrace._writing import printable

try:
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
except ImportError:
    raise missing_extra("export --to perfetto", "perfetto", "perfetto") from None

_BUCKETS = 100_000
_PROCESS = 1


def write(reader: Reader, file: AtomicFile) -> None:
    """Writes one process's trace."""
    analysis = Analysis(reader).read()
    writer = _Writer(analysis, file.write)
    _write_counters(analysis, writer)
    for visit in visits_of(analysis.reader):
        track = writer.track("Regions", lane=visit.lane)
        writer.slice(track, printable(visit.name), visit.start, visit.end)
    _write_copies(analysis, writer)


class _Writer:
    """A Perfetto trace is a repeated field, so packets can be serialised one at a time."""

    def __init__(self, analysis: Analysis, put: Callable[[bytes], None]) -> None:
        self._put = put
        self._tracks: dict[Hashable, int] = {}
        process = {
            "pid": (analysis.recording.process.pid or 1) % 2**31,
            "process_name": analysis.recording.stem,
        }
        self._packet(track_descriptor={"uuid": _PROCESS, "process": process})

    def track(self, name: str, lane: int = 0, **kind: Any) -> int:
        if (name, lane) not in self._tracks:
            uuid = self._tracks[name, lane] = _PROCESS + 1 + len(self._tracks)
            track = {"uuid": uuid, "parent_uuid": _PROCESS, "name": name, **kind}
            self._packet(track_descriptor=track)
        return self._tracks[name, lane]

    def counter(self, name: str, times: list[int], values: list[int]) -> None:
        track = self.track(name, counter={"unit": "UNIT_SIZE_BYTES"})
        for time, value in zip(times, values, strict=True):
            self.event(track, time, "TYPE_COUNTER", counter_value=value)

    def slice(self, track: int, name: str, start: int, end: int, **more: Any) -> None:
        self.event(track, start, "TYPE_SLICE_BEGIN", name=name, **more)
        self.event(track, end, "TYPE_SLICE_END")

    def event(self, track: int, time: int, kind: str, **fields: Any) -> None:
        event = {"type": kind, "track_uuid": track, **fields}
        self._packet(timestamp=time, trusted_packet_sequence_id=1, track_event=event)

    def _packet(self, **fields: Any) -> None:
        self._put(protos.Trace(packet=[fields]).SerializeToString())


def _write_counters(analysis: Analysis, writer: _Writer) -> None:
    rss: dict[int, int] = {}
    for ledger, ending in ((LIVE, ""), (RESERVED, " reserved")):
        for space, rows in curves_of(analysis, _BUCKETS, ledger).items():
            times = rows.time.tolist()
            if times:
                writer.counter(
                    analysis.recording.space_names[space] + ending, times, rows.size.tolist()
                )
            for time, value in zip(times, rows.process_high_water.tolist(), strict=True):
                rss[value] = min(time, rss.get(value, time))
    if any(rss):
        writer.counter("Process max RSS", sorted(rss.values()), sorted(rss))


def _write_copies(analysis: Analysis, writer: _Writer) -> None:
    # Without an end, some copies were never timed, so each is also marked where it was issued.
    lane_ends: dict[str, list[int]] = {}
    for events in analysis.reader.reread():
        issued = (events.kind == Kind.COPY) & (not analysis.recording.complete)
        copies = events[issued | (events.kind == Kind.COPY_TIME)]
        columns = (copies.kind, copies.time, duration_of(copies), direction_of(copies), copies.size)
        for kind, start, duration, direction, size, device, stack in zip(
            *(column.tolist() for column in (*columns, copies.device, copies.id)), strict=True
        ):
            name = printable(f"{DIRECTIONS[direction]} {analysis.lines.stacks[stack].line.place}")
            notes = {"debug_annotations": [{"name": "bytes", "uint_value": size}]}
            if kind == Kind.COPY:
                track = writer.track("Copies issued")
                writer.event(track, start, "TYPE_INSTANT", name=name, **notes)
                continue
            title = f"Copies on GPU {device}"
            ends = lane_ends.setdefault(title, [])
            lane = next((lane for lane, end in enumerate(ends) if end <= start), len(ends))
            ends[lane : lane + 1] = [start + duration]
            writer.slice(writer.track(title, lane), name, start, start + duration, **notes)
