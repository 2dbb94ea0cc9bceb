"""Reads a .memtrace file: finished, killed, still being written, or damaged."""

from __future__ import annotations

import fcntl
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from memtrace._errors import MemtraceError
from memtrace._format.layout import MAGIC, SLOT_BYTES, VERSION, Kind
from memtrace._read.coarse import expand_intervals
from memtrace._read.definitions import Definitions
from memtrace._read.events import NANOSECOND, Events
from memtrace._read.process import Process
from memtrace._read.reader import Reader, Recording
from memtrace._read.slots import BATCH_SLOTS, count_sound, read_slots, unpack

_HEADER = struct.Struct("<8sII8x")


class TraceFile(Reader):
    """A trace, read up to its first slot that is unfinished or makes no sense."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        super().__init__(Recording([self._path], self._path.stem, Process()))
        self._definitions = Definitions(self)
        self._sound_slots = 1
        with self._path.open("rb") as file:
            self._version, _ = _read_header(file, self._path)
        self._path = self._path.absolute()
        self._opening = list(self._new_batches(BATCH_SLOTS))  # which say who wrote the trace

    def read(self) -> Iterator[Events]:
        opening, self._opening = self._opening, []
        return expand_intervals(itertools.chain(opening, self._new_batches()))

    def reread(self) -> Iterator[Events]:
        batches = read_slots(self._path, 1, self._sound_slots)
        return expand_intervals(
            self._definitions.fill_in(first, unpack(slots, self._version))
            for first, slots in batches
        )

    def _new_batches(self, most: int = 2**62) -> Iterator[Events]:
        recording = self.recording
        with self._path.open("rb") as file:
            _, stop_errno = _read_header(file, self._path)
            locked = _is_locked(file)  # asked first: the writer may finish meanwhile
            stop = 0 if recording.complete else os.fstat(file.fileno()).st_size // SLOT_BYTES
            for first, slots in read_slots(self._path, self._sound_slots, min(stop, most)):
                events = unpack(slots[: count_sound(slots)], self._version)
                events = events[: self._definitions.take(first, slots, events)]
                self._sound_slots += len(events)
                self._note_times(events)
                yield self._definitions.fill_in(first, events)
                if len(events) < len(slots) or recording.complete:
                    break
            file.seek(self._sound_slots * SLOT_BYTES)
            rest = file.read(2 * BATCH_SLOTS * SLOT_BYTES)
        if recording.process.pid is None and not locked:
            cause = os.strerror(stop_errno) if stop_errno else "it is damaged or cut short"
            raise MemtraceError(f"{recording.paths[0]}: the trace holds nothing readable: {cause}")
        self._note_ending(locked, stop_errno, rest)

    def _note_times(self, events: Events) -> None:
        recording = self.recording
        timed = (events.kind != Kind.PAYLOAD) & (events.kind <= Kind.END)
        recording.duration = int(events.time.max(initial=recording.duration, where=timed))
        if recording.coarse_from is None and (turns := events.kind == Kind.COARSE).any():
            recording.coarse_from = int(events.time[turns.argmax()])
        recording.complete = bool(len(events) and events.kind[-1] == Kind.END)

    def _note_ending(self, locked: bool | None, stop_errno: int, rest: bytes) -> None:
        """`rest` follows the sound slots. A kill leaves zeros, after one unfinished event."""
        recording = self.recording
        recording.warnings = list(recording.process.gaps)
        if recording.coarse_from is not None:
            recording.warnings.append(
                f"The trace passed MEMTRACE_MAX_SIZE at {recording.coarse_from * NANOSECOND:.3f} s"
                " and is coarse from there. Peaks and their holders are exact; timelines keep each"
                " interval's peak, copies are not recorded, and frequent regions and failures are"
                " thinned."
            )
        recording.running = not recording.complete and (
            _is_alive(recording.process) if locked is None else locked
        )
        recording.damaged = False
        if recording.complete:
            return
        end, offset = f"{recording.duration * NANOSECOND:.3f} s", self._sound_slots * SLOT_BYTES
        if stop_errno:
            cause = f"recording stopped at {end} ({os.strerror(stop_errno)})"
        elif recording.running:
            cause = "the process is still running"
        elif len(rest) < SLOT_BYTES:
            cause, recording.damaged = f"the file is cut short (truncated) after {end}", True
        elif any(rest[:8]) or rest[SLOT_BYTES:].strip(b"\0"):
            cause = f"the file is damaged at byte {offset:,}; what follows {end} is left out"
            recording.damaged = True
        else:
            cause = "the process was killed, crashed, or left by os._exit or exec"
        recording.warnings.insert(0, f"The trace is incomplete: {cause}.")


def peek_process(path: str | os.PathLike[str]) -> Process:
    """Who wrote a trace; nobody, if the file is unreadable."""
    try:
        return TraceFile(path).recording.process
    except (MemtraceError, OSError):
        return Process()


def peek_closed(path: str) -> bool:
    """Whether the recorder ended the trace, or gave it up, and so its process lived to tell."""
    with Path(path).open("rb") as file:
        _, stop_errno = _read_header(file, Path(path))
        file.seek(max(os.fstat(file.fileno()).st_size - SLOT_BYTES, 0))
        return bool(stop_errno) or file.read(1) == bytes([Kind.END])


def _read_header(file: BinaryIO, path: Path) -> tuple[int, int]:
    """Checks the header, and returns the errno that stopped the recording, if one did."""
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        raise MemtraceError(f"{path}: not a memtrace trace" + ("" if header else ": it is empty"))
    if len(header) < _HEADER.size:
        raise MemtraceError(f"{path}: the trace is cut short within its header")
    _, version, stop_errno = _HEADER.unpack(header)
    if version > VERSION:
        raise MemtraceError(
            f"{path}: the trace has format version {version}, newer than this memtrace reads"
            f" ({VERSION}). Upgrade memtrace"
        )
    if version == 0 or stop_errno > 4095:
        raise MemtraceError(f"{path}: the trace's header is damaged")
    return version, stop_errno


def _is_locked(file: BinaryIO) -> bool | None:
    """Whether the writer still holds its lock; None on a file system without locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def _is_alive(process: Process) -> bool:
    import psutil

    if process.host != os.uname().nodename or process.start is None:
        return False
    try:
        return psutil.Process(process.pid).create_time() <= process.start * NANOSECOND + 1
    except psutil.Error:
        return False
