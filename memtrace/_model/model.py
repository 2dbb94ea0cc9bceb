"""The one result of analysing a process. Every output is a rendering of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from memtrace._format.spaces import GPU, GPU_NAMES
from memtrace._model.card import Card
from memtrace._model.copies import Copies, Migrations, RoundTrip
from memtrace._model.failures import Failures
from memtrace._model.holders import Holdings
from memtrace._model.leaks import Leak
from memtrace._model.peaks import Gpu, GpuPeak
from memtrace._model.regions import Region, Task
from memtrace._model.savings.findings import Savings
from memtrace._model.splits import Split
from memtrace._model.usage import SpaceUsage
from memtrace._read.reader import Recording


class Advice(NamedTuple):
    """A known cause of wasted memory or time, with its remedy."""

    cause: str
    text: str
    bytes: int = 0  # the memory at stake; 0 where it is time
    answers_failure: bool = False  # whether it is about the last failure


@dataclass
class Model:
    """Sizes are bytes, and times are nanoseconds since the trace began."""

    recording: Recording
    max_rss: int
    spaces: dict[str, SpaceUsage]  # those that were used
    gpu: Gpu | None  # None unless several of its spaces are in use
    foreign: dict[str, Holdings]  # by space: what other code took straight from the driver
    devices: list[int]
    gpu_by_device: dict[int, GpuPeak]
    failures: Failures
    cards: list[Card]
    regions: list[Region]
    tasks: list[Task]
    copies: list[Copies]
    round_trips: list[RoundTrip]
    migrations: list[Migrations]
    split_at_failure: Split | None = None
    splits_at_exit: dict[str, Split | None] = field(default_factory=dict)
    savings: dict[str, Savings] = field(default_factory=dict)  # by space
    leaks: list[Leak] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)  # the most bytes first

    @property
    def gpu_peak(self) -> int:
        """The peak of Gpu, also where only one of its spaces is in use."""
        return held.peak if (held := self.holdings_of(GPU)) else 0

    def spaces_in(self, name: str) -> list[SpaceUsage]:
        """The used spaces that a name stands for: one, or for Gpu up to three."""
        return [self.spaces[n] for n in (GPU_NAMES if name == GPU else [name]) if n in self.spaces]

    def holdings_of(self, name: str) -> Holdings | None:
        return (self.gpu if name == GPU else None) or next(iter(self.spaces_in(name)), None)
