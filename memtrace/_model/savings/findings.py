"""What this folder adds to the result."""

from __future__ import annotations

from dataclasses import dataclass, field

from memtrace._read.frames import Frame


@dataclass(frozen=True)
class Saving:
    """A change to make."""

    line: Frame  # that allocates the blocks
    bytes: int  # the most that it frees at one time
    cause: str  # dead, unused, early, garbage or view
    used_at: Frame | None  # the last use of a dead block, or the first of an early one
    peak_after: int  # with this change and those before it
    text: str


@dataclass
class Savings:
    """What can be done about one space's peak."""

    peak: int
    changes: list[Saving] = field(default_factory=list)  # in the order to apply them
    remarks: list[str] = field(default_factory=list)  # sentences that promise no saving
