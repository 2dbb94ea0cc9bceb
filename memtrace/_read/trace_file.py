"""Opens a .memtrace file: finished, killed, still being written, or damaged."""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import MAGIC, SLOT_BYTES, VERSION, Kind
from memtrace._read.coarse import without_tallies
from memtrace._read.events import NANOSECOND, Events
from memtrace._read.process import Process
from memtrace._read.recording import Recording
from memtrace._read.scan import Scan
from memtrace._read.slots import BATCH_SLOTS, read_slots, unpack
from memtrace._read.stacks import stacks_of

_HEADER = struct.Struct("<8sII8x")


def open_trace(path: str | os.PathLike[str]) -> Recording:
    path = Path(path)
    with path.open("rb") as file:
        version, stop_errno = _read_header(file, path)
        locked = _is_locked(file)  # asked first: the writer may finish during the scan
        scan = Scan(path, os.fstat(file.fileno()).st_size, version)
        if scan.process.pid is None and not locked:
            cause = os.strerror(stop_errno) if stop_errno else "it is damaged or cut short"
            raise MemtraceError(f"{path}: the trace holds nothing readable: {cause}")
        running = not scan.ended and (_is_alive(scan.process) if locked is None else locked)
        file.seek(scan.sound_slots * SLOT_BYTES)
        rest = file.read(2 * BATCH_SLOTS * SLOT_BYTES)
    damage = "" if scan.ended or stop_errno or running else _damage(scan, rest)

    def events() -> Iterator[Events]:
        batches = _batches(path, scan)
        return batches if scan.coarse_from is None else without_tallies(batches)

    return Recording(
        paths=[path],
        stem=path.stem,
        process=scan.process,
        events=events,
        stacks=stacks_of(scan.stacks, scan.process),
        allocations=scan.allocations.tolist(),
        duration=scan.duration,
        devices=tuple(sorted(scan.devices)) or (0,),
        region_names=scan.region_names,
        complete=scan.ended,
        running=running,
        coarse_from=scan.coarse_from,
        damaged=bool(damage),
        caveats=_caveats(scan, running, stop_errno, damage),
    )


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


def _end_of(scan: Scan) -> str:
    return f"{scan.duration * NANOSECOND:.3f} s"


def _damage(scan: Scan, rest: bytes) -> str:
    """`rest` follows the sound slots. A kill leaves zeros, after at most one unfinished event."""
    if len(rest) < SLOT_BYTES:
        return f"the file is cut short (truncated) after {_end_of(scan)}"
    if any(rest[:8]) or rest[SLOT_BYTES:].strip(b"\0"):
        offset = scan.sound_slots * SLOT_BYTES
        return f"the file is damaged at byte {offset:,}; what follows {_end_of(scan)} is left out"
    return ""


def _caveats(scan: Scan, running: bool, stop_errno: int, damage: str) -> list[str]:
    caveats = list(scan.process.gaps)
    if scan.coarse_from is not None:
        caveats.append(
            f"The trace passed MEMTRACE_MAX_SIZE at {scan.coarse_from * NANOSECOND:.3f} s and is"
            " coarse from there. Peaks and their holders are exact; timelines keep each interval's"
            " peak, copies are not recorded, and frequent regions and failures are thinned."
        )
    if scan.ended:
        return caveats
    if stop_errno:
        cause = f"recording stopped at {_end_of(scan)} ({os.strerror(stop_errno)})"
    elif running:
        cause = "the process is still running"
    else:
        cause = damage or "the process was killed, crashed, or left by os._exit or exec"
    return [f"The trace is incomplete: {cause}.", *caveats]


def _batches(path: Path, scan: Scan) -> Iterator[Events]:
    failures = np.array(scan.failures, np.int64).reshape(-1, 2)
    for _, slots in read_slots(path, scan.sound_slots, f"Reading {path.name}"):
        events = unpack(slots, scan.version)
        if len(failures) and len(failed := np.flatnonzero(events.kind == Kind.FAILURE)):
            events.size[failed], events.address[failed] = failures[: len(failed)].T
            failures = failures[len(failed) :]
        yield events
