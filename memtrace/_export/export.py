"""Chooses the writer and the destinations of `memtrace export`."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from memtrace._analysis.analysis import Analysis
from memtrace._errors import MemtraceError, tell
from memtrace._export import memspace_usage
from memtrace._export.formats import FORMATS
from memtrace._format.names import EVENTS_SUFFIX, USAGE_SUFFIX
from memtrace._jobs.files import find_processes, open_all
from memtrace._read.reader import Recording


def export(paths: Sequence[str], to: str, output: str | None) -> Iterator[Path]:
    """Yields each file once it is written."""
    module, suffix = FORMATS[to]
    write = importlib.import_module(f"memtrace._export.{module}").write
    processes = find_processes(paths)
    to_folder = output is None or not suffix or output.endswith("/") or Path(output).is_dir()
    if not to_folder and len(processes) > 1:
        raise MemtraceError(
            f"there are {len(processes)} processes, so -o must be a folder: {output}/"
        )

    unreadable: list[str] = []
    written: set[Path] = set()
    for reader in open_all(processes, unreadable):
        analysis, recording = Analysis(reader).read(), reader.recording
        destination = Path(output or recording.paths[0].parent)
        if suffix:
            destination = destination / (recording.stem + suffix) if to_folder else destination
            files = [destination]
        else:
            files = list(memspace_usage.timeline_paths(analysis, destination).values())
        for file in files:
            refuse_to_replace(file, recording.paths)
            _refuse_to_lose_data(file, recording)
            if file in written:
                raise MemtraceError(f"two processes would both be written to {file}")
        for warning in recording.warnings:
            tell(f"{recording.stem}: {warning}")
        write(analysis, destination)
        written.update(files)
        yield from files
    for message in unreadable:
        tell(message)


def _refuse_to_lose_data(output: Path, recording: Recording) -> None:
    """The process's own text files may know more than its other text files or a damaged trace."""
    is_own = output.suffix in (USAGE_SUFFIX, EVENTS_SUFFIX) and output.exists()
    is_own = is_own and output.parent.samefile(recording.paths[0].parent)
    if is_own and (recording.from_kokkos or recording.damaged):
        raise MemtraceError(
            f"{output} exists, and may hold more than {recording.paths[0].name} can give;"
            " choose another place with -o"
        )


def refuse_to_replace(output: Path, inputs: list[Path]) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise MemtraceError(f"{output} is an input; choose another place with -o")
