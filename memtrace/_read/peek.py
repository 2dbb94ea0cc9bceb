"""Reads the header, the opening notes and the last slot of a trace.

A traced process uses this as it exits, so it imports nothing that the recorder does not.
"""

from __future__ import annotations

import os

from memtrace._errors import MemtraceError
from memtrace._format import layout
from memtrace._format.layout import SLOT_BYTES, Kind
from memtrace._format.spaces import SPACES
from memtrace._native import Decoder, is_locked

EVENT_BYTES = 4 * 8 + 4  # what Decoder.fill needs for one event
_OPENING_EVENTS = 2  # the notes with which each trace begins
_HIGHEST_ERRNO = 4095


class Peek:
    """Who wrote a trace, and whether it is still being written."""

    def __init__(self, path: str, file: int | None = None) -> None:
        """`file` is a descriptor of the path, if the caller has one."""
        self.path = path
        payloads: list[tuple[int, bytes]] = []
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if file is None else file
        try:
            # The fate and the lock come first: if they say that the writer is gone, the file is
            # final.
            fate = os.pread(descriptor, 8, layout.FATE_OFFSET)
            self._is_locked = is_locked(descriptor)
            self.version, self.stop_errno = _parse_header(path, os.pread(descriptor, SLOT_BYTES, 0))
            slots = os.fstat(descriptor).st_size // SLOT_BYTES
            memory = bytearray(_OPENING_EVENTS * EVENT_BYTES)
            Decoder(self.version, len(SPACES)).fill(descriptor, slots, memory, payloads)
            self._has_end = slots > 1 and _is_end(descriptor, slots - 1)
        finally:
            if file is None:
                os.close(descriptor)
        self.opening = [payload for kind, payload in payloads if kind == Kind.NOTE]
        self.notes = dict(layout.decode_notes(b"".join(self.opening)))
        self.is_closed = self._has_end or bool(self.stop_errno)  # by the traced process itself
        self.fate, self.pool_size, self.lifetime = layout.unpack_fate(fate)
        self.is_from_another_host = self.notes.get("host") != os.uname().nodename

    def is_running(self) -> bool:
        """Whether the recorder holds its lock or, without locks, still has the file open."""
        if self._has_end or self._is_locked is not None:
            return bool(self._is_locked) and not self._has_end
        pid = self.notes.get("pid", "")
        if self.is_from_another_host or not pid.isdecimal():
            return False
        try:
            descriptors = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
        except OSError as error:
            return isinstance(error, PermissionError)  # it is another user's
        return os.path.realpath(self.path) in map(os.path.realpath, descriptors)


def _parse_header(path: str, header: bytes) -> tuple[int, int]:
    """Returns the format's version, and the errno with which recording stopped, or 0."""
    version, stop_errno = (int.from_bytes(header[at : at + 4], "little") for at in (8, 12))
    if not header:
        cause = "not a memtrace trace: it is empty"
    elif not header.startswith(layout.MAGIC):
        cause = "not a memtrace trace"
    elif len(header) < SLOT_BYTES:
        cause = "the trace is cut short within its header"
    elif not version or stop_errno > _HIGHEST_ERRNO:
        cause = "the trace's header is damaged"
    elif version > layout.VERSION:
        cause = (
            f"the trace has format version {version}, newer than this memtrace reads"
            f" ({layout.VERSION}). Upgrade memtrace"
        )
    else:
        return version, stop_errno
    raise MemtraceError(f"{path}: {cause}")


def _is_end(file: int, number: int) -> bool:
    """Whether the slot with this number holds an intact end event."""
    slot, checksum = os.pread(file, SLOT_BYTES, number * SLOT_BYTES), 0
    for byte in slot:
        checksum ^= byte
    return checksum == layout.CHECK_VALUE and slot[0] % (1 << layout.KIND_BITS) == Kind.END
