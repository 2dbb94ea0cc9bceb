"""A recording's stacks, and the line of the user's own that stands for each."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import numpy as np

from memtrace._format.layout import TASK_FILE
from memtrace._read.events import Integers
from memtrace._read.process import Process

_INSTALLED = ("/site-packages/", "/dist-packages/")
_ARRAY_LIBRARIES = ("numpy", "scipy", "cupy", "cupyx", "cupy_backends", "memtrace")

# How well a frame stands for its stack, best first.
_OWN, _APPLICATION, _LIBRARY = range(3)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int = 0  # 0 for a Kokkos label, which takes the place of the file
    function: str = ""
    source: str = ""

    @property
    def place(self) -> str:
        """A short name, such as job.py:6, or dask/utils.py:29 for an installed package."""
        if not self.line:
            return self.file
        return f"{self._installed_as() or os.path.basename(self.file)}:{self.line}"

    @property
    def package(self) -> str:
        """The installed package that the frame is in, if any."""
        return self._installed_as().split("/")[0].removesuffix(".py")

    def _installed_as(self) -> str:
        return next((self.file.rpartition(m)[2] for m in _INSTALLED if m in self.file), "")


NO_STACK = Frame("(no stack)")


@dataclass(frozen=True)
class Stack:
    frames: tuple[Frame, ...]  # innermost first
    line: Frame
    call: str = ""  # the library function that the line called
    task: str = ""


class Stacks:
    """Stacks by their id, and lines by theirs. Id 0 is the stack that was not recorded."""

    def __init__(self, stacks: list[Stack]) -> None:
        self._stacks = [Stack((), NO_STACK), *stacks]
        numbers: dict[tuple[str, int], int] = {}
        self.lines: list[Frame] = []
        for stack in self._stacks:
            if (stack.line.file, stack.line.line) not in numbers:
                numbers[stack.line.file, stack.line.line] = len(self.lines)
                self.lines.append(stack.line)
        self.line_of = np.array([numbers[s.line.file, s.line.line] for s in self._stacks], np.int64)
        self.tasks, self.task_of = np.unique([s.task for s in self._stacks], return_inverse=True)

    def __len__(self) -> int:
        return len(self._stacks)

    def __getitem__(self, stack: int) -> Stack:
        return self._stacks[stack]

    def by_line(self, by_stack: Integers) -> Integers:
        sums = np.zeros(len(self.lines), np.int64)
        np.add.at(sums, self.line_of, by_stack)
        return sums


def stacks_of(stacks: list[tuple[Frame, ...]], process: Process) -> Stacks:
    folders = (*(folder + "/" for folder in process.libraries), "<frozen ")
    # Under `python -c` this is the program. Otherwise it is code that some library generated.
    of_string = _APPLICATION if "-c" in process.command[:4] else _LIBRARY

    @cache
    def standing(file: str) -> int:
        if package := Frame(file).package:
            return _LIBRARY if package in _ARRAY_LIBRARIES else _APPLICATION
        if file.startswith(folders):
            return _LIBRARY
        return of_string if file == "<string>" else _OWN

    def attributed(frames: tuple[Frame, ...]) -> Stack:
        task = ""
        if frames and frames[-1].file == TASK_FILE:
            frames, task = frames[:-1], frames[-1].function
        if not frames:
            return Stack((), NO_STACK, task=task)
        standings = [standing(frame.file) for frame in frames]
        own = standings.index(min(standings))
        return Stack(frames, frames[own], _call(frames[own - 1]) if own else "", task)

    return Stacks([attributed(frames) for frames in stacks])


def _call(frame: Frame) -> str:
    if frame.file.startswith("<frozen importlib"):
        return "import"
    return f"{frame.package}.{frame.function}".removeprefix(".")
