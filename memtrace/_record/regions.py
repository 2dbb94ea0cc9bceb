"""What a program can ask, and mark, while it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from memtrace._format.layout import MOST_SPACES, encode_text
from memtrace._format.spaces import GPU, GPU_SPACES, LEVELS, SPACES, find_space
from memtrace._record import _core
from memtrace._record.session import running

Function = TypeVar("Function", bound=Callable[..., Any])

_LONGEST_NAME = 1000


class Usage(NamedTuple):
    """The bytes of one space."""

    live: int
    peak: int
    reserved: int


def _level_number(name: str) -> int:
    """The C code's number for a space, or for Gpu."""
    number = find_space(name, LEVELS)
    return MOST_SPACES if LEVELS[number] == GPU else number


def usage() -> dict[str, Usage]:
    """The bytes of each space now, by the innermost running trace; zeros if tracing is off.

    Gpu, the sum of the spaces of device memory, is there once two of them have been used.
    """
    figures = {}
    for name in LEVELS:
        live, peak, reserved = (
            running[-1].recorder.usage(_level_number(name)) if running else (0, 0, 0)
        )
        figures[name] = Usage(live, peak, max(live, reserved))
    gpu = figures.pop(GPU)
    parts = [figures[SPACES[space]] for space in GPU_SPACES]
    if sum(bool(part.peak) for part in parts) > 1:
        figures[GPU] = gpu._replace(reserved=sum(part.reserved for part in parts))
    return figures


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Keeps the generator from the event loop, which would close it at the same time as we do."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


class region:
    """Names a part of the program, as a `with` statement or as a decorator. Regions nest.

    A region measures the whole process, so it includes what other threads do meanwhile.
    """

    __module__ = "memtrace"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a region needs a name, as in region("solve"), not {name!r}')
        self._name = name
        self._open: list[list[_core.Visit]] = []
        self._latest: list[_core.Visit] = []

    def __enter__(self) -> region:
        self._open.append(self._enter())
        return self

    def __exit__(self, *error: object) -> None:
        self._leave(self._open.pop())

    def __call__(self, function: Function) -> Function:
        if inspect.iscoroutinefunction(function):

            async def wrapper(*args: Any, **kwargs: Any) -> Any:
                with self._visit():
                    return await function(*args, **kwargs)

        elif inspect.isgeneratorfunction(function):

            def wrapper(*args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
                with self._visit():
                    return (yield from function(*args, **kwargs))

        elif inspect.isasyncgenfunction(function):

            async def wrapper(*args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
                with self._visit():
                    inner = function(*args, **kwargs)
                    step = _first_step(inner)
                    while True:  # as `yield from` does, which async generators lack
                        try:
                            items = [await step]  # popped, so that no item is kept alive here
                        except StopAsyncIteration:
                            return
                        del step  # nor what was sent
                        try:
                            step = inner.asend((yield items.pop()))
                        except BaseException as error:
                            step = inner.athrow(error)

        else:

            def wrapper(*args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
                if not running:
                    return function(*args, **kwargs)
                with self._visit():
                    return function(*args, **kwargs)

        return cast(Function, functools.wraps(function)(wrapper))

    def peak(self, space: str) -> int:
        """The most bytes above the level at entry, in the latest visit."""
        return self._use(space)[0]

    def retained(self, space: str) -> int:
        """The bytes above the level at entry when the latest visit ended, or now."""
        return self._use(space)[1]

    def _use(self, space: str) -> tuple[int, int]:
        number = _level_number(space)
        return self._latest[-1].use(number) if self._latest else (0, 0)

    def _enter(self) -> list[_core.Visit]:
        name = encode_text(self._name[:_LONGEST_NAME]) if running else b""
        visits = self._latest = [session.recorder.enter(name) for session in running]
        return visits

    def _leave(self, visits: list[_core.Visit]) -> None:
        for visit in visits:
            visit.close()
        self._latest = visits

    @contextlib.contextmanager
    def _visit(self) -> Iterator[None]:
        """Unlike `with self`, this pairs entry and exit rightly when threads share the region."""
        visits = self._enter()
        try:
            yield
        finally:
            self._leave(visits)
