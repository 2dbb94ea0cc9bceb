"""The one interface through which traces and Kokkos files are read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from memtrace._format.spaces import SPACES
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.process import Process
from memtrace._read.warnings import TraceWarning


@dataclass
class Recording:
    """All that a process's files say besides its events, as far as they have been read."""

    paths: list[Path]
    stem: str  # HOST-PID: how the names of its outputs begin
    process: Process
    space_names: tuple[str, ...] = SPACES
    duration: int = 0  # nanoseconds
    complete: bool = False  # it has its proper end
    running: bool = False
    may_be_running: bool = False  # it is on another host, whose lock may not be visible here
    terminated: bool = False  # by its parent, as the workers of a pool are
    pool_size: int = 0  # for a multiprocessing worker: the most workers its parent had at once
    damaged: bool = False  # after it was written
    coarse_from: int | None = None  # the time at which the trace turned coarse
    from_kokkos: bool = False
    why_incomplete: str = ""  # a clause, such as "the process is still running"
    warnings: list[TraceWarning] = field(default_factory=list)  # what is missing, and why

    @property
    def may_go_on(self) -> bool:
        """Whether its process runs, or is not known to have ended."""
        return self.running or self.may_be_running

    @property
    def was_cut_short(self) -> bool:
        """Whether it is known to end early, other than by the program's own choice."""
        return not (self.complete or self.may_go_on or self.terminated)


class Reader(ABC):
    """Gives one process's events in batches. The lists hold what an id stands for, at id - 1."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.stacks: list[tuple[Frame, ...]] = []  # each with its innermost frame first
        self.region_names: list[str] = []
        self.descriptions: list[list[tuple[str, str]]] = []  # keys and values
        self.wanted_arrays: list[list[tuple[str, str]]] = []  # likewise

    @abstractmethod
    def read(self) -> Iterator[Events]:
        """The events that no earlier call gave. Call it again when the file has grown."""

    @abstractmethod
    def reread(self) -> Iterator[Events]:
        """The events that read() has given, from the start."""
