"""A look at the two ends of a trace. It imports nothing, so that an exiting process can take it."""

from __future__ import annotations

import os

from memtrace import _native
from memtrace._errors import MemtraceError
from memtrace._format.layout import FATE_OFFSET, Kind, decode_notes, unpack_fate


class Peek:
    """Who wrote a trace, and whether it is still being written."""

    def __init__(self, path: str, file: int | None = None) -> None:
        """`file` is a descriptor of the path, if the caller has one."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if file is None else file
        try:
            # Before the rest: what a process wrote is all there once it is marked as dead.
            word = os.pread(descriptor, 8, FATE_OFFSET)
            self.version, self.stop_errno, locked, has_end, payloads = _native.peek(descriptor)
        except ValueError as error:
            raise MemtraceError(f"{path}: {error}") from None
        finally:
            if file is None:
                os.close(descriptor)
        self.path = path
        self.opening = [payload for kind, payload in payloads if kind == Kind.NOTE]
        self.notes = dict(decode_notes(b"".join(self.opening)))
        self.is_closed = has_end or bool(self.stop_errno)  # so its process lived to tell
        self.fate, self.pool_size, self.lifetime = unpack_fate(word)
        self.is_from_another_host = self.notes.get("host") != os.uname().nodename
        self._has_end, self._is_locked = has_end, locked

    def is_running(self) -> bool:
        """The recorder holds a lock. Where a file system has none, its descriptor is looked for."""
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
