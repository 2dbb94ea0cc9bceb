"""Lets the command show how far long work has come."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

watchers: list[Callable[[str, int, int], None]] = []


def watched(items: Sequence[T], work: str) -> Iterator[T]:
    for done, item in enumerate(items):
        for watcher in watchers:
            watcher(work, done, len(items))
        yield item
