"""The one pass over a process's events. It can go on when the file has grown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from memtrace._analysis.accounts import Accounts
from memtrace._analysis.advice import advice_for
from memtrace._analysis.advice.pools import may_hide_split, may_hide_split_at_failure
from memtrace._analysis.card import CardCollector
from memtrace._analysis.copies import CopyCollector
from memtrace._analysis.failures import FailureCollector
from memtrace._analysis.holders import holdings_of
from memtrace._analysis.lines import Lines
from memtrace._analysis.migrations import MigrationCollector
from memtrace._analysis.regions import RegionCollector
from memtrace._analysis.result import Result
from memtrace._analysis.savings.collector import SavingsCollector
from memtrace._analysis.spaces import SpaceCollector
from memtrace._analysis.splits import find_split
from memtrace._analysis.tasks import TaskCollector
from memtrace._format.layout import CUDA_HOST_PINNED, FOREIGN, HOST, LIVE, RESERVED, SPACES, Kind
from memtrace._read.events import Events
from memtrace._read.reader import Reader


class Collector(Protocol):
    """Gathers one part of the result. The accounts have taken each batch in before it does."""

    def add(self, events: Events) -> None: ...


class Analysis:
    """Feeds each batch to the accounts, and then to a collector for each kind of finding."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.recording = reader, reader.recording
        self.lines, self.accounts = Lines(reader), Accounts()
        self._spaces: dict[int, SpaceCollector] = {}
        self._failures = FailureCollector(self.accounts, self.lines)
        self._cards = CardCollector(self.accounts, self.lines)
        self._regions = RegionCollector(reader)
        self._tasks = TaskCollector(self.accounts, self.lines)
        self._copies = CopyCollector(self.lines)
        self._savings = SavingsCollector(reader, self.lines)
        self._migrations = MigrationCollector(self.lines)
        self._max_rss = 0

    def read(self, *observers: Callable[[Events], None]) -> Analysis:
        """Takes in the events that are new. Observers get each batch after the accounts."""
        for events in self.reader.read():
            self.lines.update()
            cut = int(np.flatnonzero(events.kind == Kind.FAILURE).max(initial=-1)) + 1
            for part in (events[:cut], events[cut:]) if cut else (events,):
                self._add(part)
                for observe in observers:
                    observe(part)
        return self

    def _add(self, events: Events) -> None:
        self.accounts.add(events)
        for space in self.accounts.spaces() - self._spaces.keys():
            self._spaces[space] = SpaceCollector(space, self.accounts, self.lines, self.recording)
        collectors: list[Collector] = [
            *self._spaces.values(),
            self._failures,
            self._cards,
            self._regions,
            self._tasks,
            self._copies,
            self._savings,
            self._migrations,
        ]
        for collector in collectors:
            collector.add(events)
        self._max_rss = int(events.address[events.kind == Kind.RSS].max(initial=self._max_rss))

    def result(self, rereads: bool = True) -> Result:
        """What is known so far. Without `rereads`, it lacks findings that take a second pass."""
        accounts, names = self.accounts, self.recording.space_names
        failures = self._failures.result(self.recording.process)
        devices = {failure.device for failure in failures.latest if failure.cause != "host"}
        for ledger in (LIVE, RESERVED, FOREIGN):
            for space in set(accounts.spaces(ledger)) - {HOST, CUDA_HOST_PINNED}:
                devices.update(accounts.devices(ledger, space))
        result = Result(
            recording=replace(self.recording),
            max_rss=self._max_rss,
            spaces={names[space]: self._spaces[space].result() for space in accounts.spaces()},
            foreign={
                names[space]: holdings_of(self.lines, accounts.of(FOREIGN, space))
                for space in accounts.spaces(FOREIGN)
            },
            devices=sorted(devices),
            failures=failures,
            cards=self._cards.result(sorted(devices) or [0]),
            regions=self._regions.result(),
            tasks=self._tasks.result(),
            copies=self._copies.result(),
            round_trips=self._copies.round_trips(),
            migrations=self._migrations.result(),
        )
        peaks = {space: accounts.of(LIVE, space).peak for space in accounts.spaces()}
        result.savings = self._savings.result(peaks, rereads)
        if rereads:
            self._add_splits(result)
        result.advice = advice_for(result)
        return result

    def _add_splits(self, result: Result) -> None:
        failures = result.failures
        if failures.latest and may_hide_split_at_failure(failures.latest[-1]):
            space = SPACES.index(failures.latest[-1].space)
            result.split_at_failure = find_split(self.reader, self.lines, space, failures.count)
        for name in (name for name, space in result.spaces.items() if may_hide_split(space)):
            result.splits_at_exit[name] = find_split(self.reader, self.lines, SPACES.index(name))
