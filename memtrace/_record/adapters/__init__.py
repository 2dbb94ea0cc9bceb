"""An adapter for each library whose memory is recorded.

Each library in the table of spaces has a module here that is named after its first package. An
adapter may be pure Python, as numba.py is: it wraps the library's allocator and calls
`_core.record`. Frames of this folder's files are left out of recorded stacks.
"""

from __future__ import annotations

import os

from memtrace._format.spaces import TABLE
from memtrace._record import _core
from memtrace._record.imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from memtrace._record.settings import Settings

    class Adapter(Protocol):
        """What each module of this folder has."""

        MODULES: tuple[str, ...]  # the import of any of these triggers attach()

        def is_wanted(self, settings: Settings) -> bool:
            """Whether a trace with these settings needs the adapter."""

        def attach(self) -> None:
            """Installs the hooks. It is called again for each later trace, and never raises."""

        def finish(self) -> None:
            """Flushes and checks the hooks as a trace ends, whether attached or not."""


# Besides the libraries that have spaces, these tell what else is on the card or in the job.
_NAMES = (
    "heap",
    *(space.packages[0] for space in TABLE),
    "jax",
    "cupti",
    "uses",
    "multiprocessing",
)
ADAPTERS: list[Adapter] = [__import__(name, globals(), level=1) for name in dict.fromkeys(_NAMES)]

_wanted: list[Settings] = []  # of the running traces


def start(settings: Settings) -> None:
    """Has each adapter that a new trace needs attach, now or once its library is imported."""
    _wanted.append(settings)
    for adapter, attach in zip(ADAPTERS, _ATTACHERS, strict=True):
        for name in adapter.MODULES if adapter.is_wanted(settings) else ():
            when_imported(name, attach)


def finish(settings: Settings) -> None:
    """Tells the adapters that a trace is ending."""
    _wanted.remove(settings)
    for adapter in ADAPTERS:
        if adapter.is_wanted(settings):
            adapter.finish()


def _attach_if_still_wanted(adapter: Adapter) -> None:
    if any(map(adapter.is_wanted, _wanted)):
        adapter.attach()


_ATTACHERS = [lambda adapter=adapter: _attach_if_still_wanted(adapter) for adapter in ADAPTERS]
_core.hide_frames(os.path.join(os.path.dirname(__file__), ""))
