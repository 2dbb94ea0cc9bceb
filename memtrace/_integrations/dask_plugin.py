"""Traces the workers of a running Dask cluster, and brings their traces to the client."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from memtrace._errors import missing_extra, tell
from memtrace._exit import finishing
from memtrace._exit.runs import traces_of_run
from memtrace._format.layout import encode_text
from memtrace._format.names import TRACE_SUFFIX
from memtrace._record import _core, identity, session
from memtrace._record.settings import Settings
from memtrace._writing import whole_file

try:
    from dask.utils import key_split
    from distributed import WorkerPlugin
except ImportError:  # said on first use, so that help(memtrace) and `import *` work without Dask
    WorkerPlugin = object

_PIECE_BYTES = 16 << 20

# By run. Workers that are threads of one process share one trace.
_sessions: dict[str, session.Session | None] = {}
_workers: Counter[str] = Counter()


class DaskPlugin(WorkerPlugin):  # type: ignore[misc]
    """Give it to `client.register_plugin()`. It takes the keywords of `memtrace.trace()`.

    `dir` is a folder on each worker's own host; by default a new one among its temporary files.
    """

    name = "memtrace"

    def __init__(self, **settings: Any) -> None:
        if WorkerPlugin is object:
            raise missing_extra("DaskPlugin", "distributed", "dask")
        if unknown := settings.keys() - vars(Settings(**settings)).keys():
            raise TypeError(f"DaskPlugin has no setting {min(unknown)!r}")
        self._settings = settings
        self._run = identity.new_run()
        self._stopped_run: str | None = None

    def setup(self, worker: Any) -> None:
        """Starts tracing a worker. Dask calls it."""
        worker.active_threads = _TaskNames()
        _workers[self._run] += 1
        if self._run not in _sessions:
            own = identity.of_worker(self._run, str(worker.name))
            settings = self._worker_settings(self._run)
            # The client makes the text files, from the traces that it collects.
            _sessions[self._run] = session.start(settings, own, lambda ended: None)

    def teardown(self, worker: Any) -> None:
        """Ends the worker's trace. Dask calls it."""
        worker.active_threads = {}
        _workers[self._run] -= 1
        if not _workers[self._run] and (ending := _sessions.pop(self._run, None)):
            ending.end()

    def collect(self, client: Any, dir: str | os.PathLike[str]) -> list[Path]:
        """Stops tracing, and copies all traces into a folder of the client's, with their timelines.

        A dead worker's trace comes through any worker that lives on the same host.
        """
        settings = Settings(**{**self._settings, "dir": dir})
        settings.make_folder()
        with suppress(ValueError):  # an earlier call has done so
            client.unregister_worker_plugin(self.name)
            self._stopped_run, self._run = self._run, identity.new_run()  # for another registration
        run = self._stopped_run or self._run
        collected: dict[str, Path] = {}
        for worker, traces in client.run(self._list, run, on_error="ignore").items():
            for remote in traces:
                name = os.path.basename(remote)
                if name not in collected:
                    collected[name] = _free_name(Path(settings.dir), name, run)
                    _fetch(client, worker, remote, collected[name])
        finishing.finish(list(map(str, collected.values())), events=settings.events, quiet=True)
        if not collected:
            tell(
                "no traces: no worker allocated, or none is left to fetch them from"
                f" {self._settings.get('dir') or f'memtrace-{run} in its temporary folder'}."
            )
        return list(collected.values())

    def _worker_settings(self, run: str) -> Settings:
        # Not the worker's own folder: that is deleted when the worker dies.
        folder = os.path.join(tempfile.gettempdir(), f"memtrace-{run}")
        return Settings(**{**self._settings, "dir": self._settings.get("dir") or folder})

    def _list(self, run: str) -> list[str]:
        return [trace.path for trace in traces_of_run(self._worker_settings(run).dir, run)]


class _TaskNames(dict[int, Any]):
    """Stands in for Worker.active_threads, which each thread updates around each of its tasks."""

    def __setitem__(self, thread: int, key: Any) -> None:
        super().__setitem__(thread, key)
        _core.set_task(encode_text(key_split(key)))

    def __delitem__(self, thread: int) -> None:
        _core.set_task(b"")
        super().__delitem__(thread)


def _free_name(folder: Path, name: str, run: str) -> Path:
    """Where an earlier run has the name, it is varied as the recorder would."""
    host, _, pid = name.removesuffix(TRACE_SUFFIX).rpartition("-")
    path, attempt = folder / name, 1
    while path.exists() and not traces_of_run(str(folder), run, prefix=path.name):
        attempt += 1
        path = folder / f"{_core.file_stem(host, attempt, pid)}{TRACE_SUFFIX}"
    return path


def _fetch(client: Any, worker: str, remote: str, local: Path) -> None:
    with whole_file(local) as put:
        offset = 0
        while piece := client.run(_read_piece, remote, offset, workers=[worker])[worker]:
            put(piece)
            offset += len(piece)


def _read_piece(path: str, offset: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE_BYTES)
