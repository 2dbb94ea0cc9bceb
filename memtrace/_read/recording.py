"""One process's memory history, whichever files it was read from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from memtrace._format.layout import SPACES
from memtrace._read.events import Events
from memtrace._read.process import Process
from memtrace._read.stacks import Stacks


@dataclass
class Recording:
    paths: list[Path]
    stem: str  # HOST-PID: how the names of its outputs begin
    process: Process
    events: Callable[[], Iterator[Events]]  # a pass over all events, in batches
    stacks: Stacks
    allocations: list[int]  # how many in each space
    duration: int  # nanoseconds
    space_names: tuple[str, ...] = SPACES
    devices: tuple[int, ...] = (0,)
    region_names: list[str] = field(default_factory=list)  # by id, less one
    complete: bool = True
    running: bool = False
    damaged: bool = False  # after it was written
    coarse_from: int | None = None  # the time at which the trace turned coarse
    from_kokkos: bool = False
    caveats: list[str] = field(default_factory=list)  # sentences on what is missing, and why

    @property
    def spaces(self) -> list[int]:
        """The spaces that were used."""
        return [space for space, count in enumerate(self.allocations) if count]

    def has_reserves(self, space: int) -> bool:
        return not self.from_kokkos and self.space_names[space] != "Host"
