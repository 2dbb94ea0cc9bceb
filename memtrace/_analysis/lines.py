"""Picks the line that stands for each stack: the innermost of the user's own code."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from memtrace._format.layout import TASK_FILE
from memtrace._read.events import Integers
from memtrace._read.frames import Frame
from memtrace._read.reader import Reader

NO_STACK = Frame("(no stack)")

_ARRAY_LIBRARIES = ("numpy", "scipy", "cupy", "cupyx", "cupy_backends", "memtrace")

# How well a frame stands for its stack, best first.
_OWN, _APPLICATION, _SYSTEM = range(3)


@dataclass(frozen=True)
class Stack:
    """The frames of an allocation, and the one of them that is blamed for it."""

    frames: tuple[Frame, ...]  # innermost first
    line: Frame
    call: str = ""  # the library function that the line called
    task: str = ""


class Lines:
    """Numbers the blamed lines and the tasks of a reader's stacks. Number 0 is none of either."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._standing = cache(self._standing_of)
        self._line_numbers = {(NO_STACK.file, 0): 0}
        self.stacks = [Stack((), NO_STACK)]  # by id
        self.frames = [NO_STACK]  # by the number of the line
        self.tasks = {"": 0}
        self.line_of = self.task_of = np.zeros(1, np.int64)  # by stack

    def update(self) -> None:
        """Takes in the stacks that the reader has met since the last call."""
        new = [self._blamed(frames) for frames in self._reader.stacks[len(self.stacks) - 1 :]]
        if new:
            self.stacks += new
            tasks = [self.tasks.setdefault(stack.task, len(self.tasks)) for stack in new]
            self.task_of = np.append(self.task_of, tasks)
            self.line_of = np.append(self.line_of, [self.number(stack.line) for stack in new])

    @property
    def names_holders(self) -> bool:
        return len(self.stacks) > 1 or not self._reader.recording.from_kokkos

    def number(self, line: Frame) -> int:
        number = self._line_numbers.setdefault((line.file, line.line), len(self.frames))
        if number == len(self.frames):
            self.frames.append(line)
        return number

    def by_line(self, by_stack: Integers) -> Integers:
        sums = np.zeros(len(self.frames), np.int64)
        np.add.at(sums, self.line_of[: len(by_stack)], by_stack)
        return sums

    def _blamed(self, frames: tuple[Frame, ...]) -> Stack:
        task = ""
        if frames and frames[-1].file == TASK_FILE:
            frames, task = frames[:-1], frames[-1].function
        if not frames:
            return Stack((), NO_STACK, task=task)
        standings = [self._standing(frame.file) for frame in frames]
        own = standings.index(min(standings))
        return Stack(frames, frames[own], _call(frames[own - 1]) if own else "", task)

    def _standing_of(self, file: str) -> int:
        process = self._reader.recording.process
        if package := Frame(file).package:
            return _SYSTEM if package in _ARRAY_LIBRARIES else _APPLICATION
        if file.startswith((*(folder + "/" for folder in process.system_folders), "<frozen ")):
            return _SYSTEM
        if file == "<string>":  # the program of `python -c`, or else code that a library generated
            return _APPLICATION if "-c" in process.command[:4] else _SYSTEM
        return _OWN


def _call(frame: Frame) -> str:
    if frame.file.startswith("<frozen importlib"):
        return "import"
    return f"{frame.package}.{frame.function}".removeprefix(".")
