"""Who wrote a trace. Imports no NumPy, so that a launcher can sort traces without it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from memtrace._format.layout import MAGIC, PAYLOAD_BYTES, SIZE_BITS, SLOT_BYTES, Kind, decode_notes

_OPENING_NOTES = 2
_OPENING_BYTES = 1 << 20


@dataclass
class Process:
    host: str = ""
    pid: int | None = None
    parent: int | None = None
    start: int | None = None  # nanoseconds since 1970, at the trace's time zero
    command: list[str] = field(default_factory=list)
    run: str | None = None
    leader: int | None = None
    block: int | None = None
    rank: int | None = None
    size: int | None = None
    job: str | None = None
    worker: str | None = None
    gpus: dict[int, str] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # names for files, such as a cell's
    gaps: list[str] = field(default_factory=list)
    died_of_memory: bool = False
    died_in: list[str] = field(default_factory=list)  # line and function of the error's frames

    def take_notes(self, payload: bytes) -> None:
        for key, value in decode_notes(payload):
            if key in ("pid", "parent", "start", "leader", "block", "rank", "size"):
                setattr(self, key, int(value) if value.isdecimal() and len(value) < 20 else None)
            elif key in ("host", "run", "job", "worker"):
                setattr(self, key, value)
            elif key == "argument":
                self.command.append(value)
            elif key == "library":
                self.libraries.append(value)
            elif key == "alias":
                self.aliases[value.partition(" ")[2]] = value.partition(" ")[0]
            elif key == "gap":
                self.gaps.append(value)
            elif key == "died":
                self.died_of_memory = value == "memory"
            elif key == "died_in":
                self.died_in.append(value)
            elif key == "gpu" and value.partition(" ")[0].isdecimal():
                self.gpus[int(value.partition(" ")[0])] = value.partition(" ")[2]

    @property
    def is_child(self) -> bool:
        return self.leader not in (None, self.pid)

    @property
    def name(self) -> str:
        """How a job's overview calls it."""
        if self.rank is not None:
            return f"rank {self.rank}" + (f" (child {self.pid})" if self.is_child else "")
        if self.worker is not None:
            return f"worker {self.worker} (pid {self.pid})"
        return f"{self.host}-{self.pid}" if self.pid is not None else self.host


def peek_process(path: str | os.PathLike[str]) -> Process:
    """What the opening notes of a trace say; nothing, if the file is unreadable."""
    process, payload, notes = Process(), b"", 0
    try:
        with Path(path).open("rb") as file:
            if not file.read(SLOT_BYTES).startswith(MAGIC):
                return process
            while notes < _OPENING_NOTES and len(payload) < _OPENING_BYTES:
                slot = file.read(SLOT_BYTES)
                if len(slot) < SLOT_BYTES or slot[0] not in (Kind.PAYLOAD, Kind.NOTE):
                    break
                if slot[0] == Kind.PAYLOAD:
                    payload += slot[1 : 1 + PAYLOAD_BYTES]
                    continue
                length = int.from_bytes(slot[8:16], "little") % (1 << SIZE_BITS)
                process.take_notes(payload[:length])
                payload, notes = b"", notes + 1
    except OSError:
        pass
    return process


def peek_closed(path: str) -> bool:
    """Whether the recorder ended the trace, or gave it up, and so its process lived to tell."""
    with Path(path).open("rb") as file:
        stop_errno = file.read(SLOT_BYTES)[12:16]
        file.seek(max(os.fstat(file.fileno()).st_size - SLOT_BYTES, 0))
        return any(stop_errno) or file.read(1) == bytes([Kind.END])
