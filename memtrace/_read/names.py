"""What the name of a file says about the process that wrote it."""

from __future__ import annotations

import re
from pathlib import Path

from memtrace._format.names import EVENTS_SUFFIX, TRACE_SUFFIX, USAGE_SUFFIX
from memtrace._format.spaces import SPACES

SUFFIXES = (TRACE_SUFFIX, USAGE_SUFFIX, EVENTS_SUFFIX)

# Issue trackers and mail accept few kinds of file, so people append .txt or .log.
_APPENDED = re.compile(rf"(?i)({'|'.join(map(re.escape, SUFFIXES))})(?:\.txt|\.log)+$")
# Host names contain hyphens and digits, so names are taken apart from the right.
_NAME = re.compile(r"(?i)(.+-\d{1,10})(?:-([a-z]\w*)\.memspace_usage|\.mem_events|\.memtrace)")
_SPACE = "|".join(SPACES) + (
    r"|HIP(?:Managed|HostPinned)?|SYCL(?:Device|Shared|Host)USM|Open(?:MPTarget|ACC)Space"
)
_RENAMED = re.compile(rf"(?i)(.+?)(?:-(?:{_SPACE})\.(?:memspace_usage|txt)|\.mem_events|\.txt)")


def original(path: Path) -> Path:
    """The path without a .txt or .log that was appended to it."""
    return path.parent / _APPENDED.sub(r"\1", path.name)


def suffix_of(path: Path) -> str:
    """The suffix in lower case, ignoring an appended .txt or .log."""
    return original(path).suffix.lower()


def stem_of(path: Path) -> str | None:
    """The HOST-PID of the name, or None if the file was renamed."""
    match = _NAME.fullmatch(original(path).name)
    return match[1] if match else None


def shared_name(path: Path) -> str:
    """What the names of a process's files have in common, also if they were renamed alike."""
    name = original(path).name
    match = _NAME.fullmatch(name) or _RENAMED.fullmatch(name)
    return match[1] if match else name


def space_of(path: Path) -> str | None:
    """The SPACE of HOST-PID-SPACE.memspace_usage, or None for any other name."""
    match = _NAME.fullmatch(original(path).name)
    return match[2] if match else None


def host_and_pid(stem: str) -> tuple[str, int]:
    """Splits HOST-PID, and drops the +N that tells apart traces with the same host and pid."""
    host, _, pid = stem.rpartition("-")
    return re.sub(r"\+\d+$", "", host), int(pid)
