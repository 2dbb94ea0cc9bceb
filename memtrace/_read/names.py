"""What the name of a file says about the process that wrote it."""

from __future__ import annotations

import re
from pathlib import Path

# Host names contain hyphens and digits, so names are taken apart from the right.
_NAME = re.compile(r"(?i)(.+-\d{1,10})(?:-([a-z]\w*)\.memspace_usage|\.mem_events|\.memtrace)")
_KOKKOS_SPACE = (
    r"Host|Cuda(?:UVM|HostPinned)?|HIP(?:Managed|HostPinned)?|SYCL(?:Device|Shared|Host)USM"
    r"|Open(?:MPTarget|ACC)Space"
)
_RENAMED = re.compile(rf"(?i)(.+)(?:-(?:{_KOKKOS_SPACE})\.memspace_usage|\.mem_events)")


def stem_of(path: Path) -> str | None:
    """HOST-PID, unless the file was renamed."""
    match = _NAME.fullmatch(path.name)
    return match[1] if match else None


def shared_name(path: Path) -> str:
    """What the names of a process's files have in common, also if they were renamed alike."""
    match = _NAME.fullmatch(path.name) or _RENAMED.fullmatch(path.name)
    return match[1] if match else path.name


def space_of(path: Path) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match[2] if match else None


def host_and_pid(stem: str) -> tuple[str, int]:
    host, _, pid = stem.rpartition("-")
    return re.sub(r"\+\d+$", "", host), int(pid)
