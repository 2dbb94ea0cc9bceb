"""An adapter for each library whose memory is recorded."""

from __future__ import annotations

from memtrace._record.adapters import (
    cupti,
    cupy,
    heap,
    jax,
    multiprocessing,
    numba,
    numpy,
    torch,
    uses,
)
from memtrace._record.imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from memtrace._record.settings import Settings

    class Adapter(Protocol):
        """What each module of this folder has."""

        MODULES: tuple[str, ...]  # the import of any of these sets off attach()

        def is_wanted(self, settings: Settings) -> bool: ...

        def attach(self) -> None:
            """Is called again for each later trace, and never raises."""

        def finish(self) -> None:
            """Is called as a trace ends, attached or not: to flush, and to check its hooks."""


ADAPTERS: tuple[Adapter, ...] = (
    heap,
    numpy,
    cupy,
    torch,
    numba,
    jax,
    cupti,
    uses,
    multiprocessing,
)

_wanted: list[Settings] = []  # of the running traces


def start(settings: Settings) -> None:
    _wanted.append(settings)
    for adapter, attach in zip(ADAPTERS, _ATTACHERS, strict=True):
        for name in adapter.MODULES if adapter.is_wanted(settings) else ():
            when_imported(name, attach)


def finish(settings: Settings) -> None:
    _wanted.remove(settings)
    for adapter in ADAPTERS:
        if adapter.is_wanted(settings):
            adapter.finish()


def _attach_if_still_wanted(adapter: Adapter) -> None:
    if any(map(adapter.is_wanted, _wanted)):
        adapter.attach()


_ATTACHERS = [lambda adapter=adapter: _attach_if_still_wanted(adapter) for adapter in ADAPTERS]
