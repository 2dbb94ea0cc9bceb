"""Chooses the writer and the destinations of `memtrace export`."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from memtrace._errors import MemtraceError, tell
from memtrace._export import FORMATS
from memtrace._format.names import EVENTS_SUFFIX, USAGE_SUFFIX
from memtrace._jobs.files import find_processes, open_all
from memtrace._read.reader import Recording
from memtrace._writing import atomic_file


def export(paths: Sequence[str], to: str, output: str | None) -> Iterator[Path]:
    """Writes the processes in `paths` in the format `to`, and yields each file that is done."""
    module, function, suffix = FORMATS[to]
    write = getattr(importlib.import_module(f"memtrace._export.{module}"), function)
    processes = find_processes(paths)
    to_folder = output is None or not suffix or output.endswith("/") or Path(output).is_dir()
    if not to_folder and len(processes) > 1:
        raise MemtraceError(
            f"there are {len(processes)} processes, so -o must be a folder: {output}/"
        )

    unreadable: list[str] = []
    written: set[Path] = set()
    for reader in open_all(processes, unreadable):
        recording = reader.recording
        destination = Path(output or recording.paths[0].parent)
        # The checks need the whole trace read, so they come just before the files get their names.
        if suffix:
            files = [destination / (recording.stem + suffix) if to_folder else destination]
            with atomic_file(files[0]) as file:
                write(reader, file)
                _check(files, recording, written)
        else:
            with write(reader, destination) as files:
                _check(files, recording, written)
        for warning in recording.warnings:
            tell(f"{recording.stem}: {warning.text}")
        written.update(files)
        yield from files
    for message in unreadable:
        tell(message)


def _check(files: list[Path], recording: Recording, written: set[Path]) -> None:
    for file in files:
        refuse_to_replace(file, recording.paths)
        _refuse_to_lose_data(file, recording)
        if file in written:
            raise MemtraceError(f"two processes would both be written to {file}")


def _refuse_to_lose_data(output: Path, recording: Recording) -> None:
    """An existing text file may hold more than another text file or a damaged trace can give."""
    is_own = output.suffix in (USAGE_SUFFIX, EVENTS_SUFFIX) and output.exists()
    is_own = is_own and output.parent.samefile(recording.paths[0].parent)
    if is_own and (recording.from_kokkos or recording.damaged):
        raise MemtraceError(
            f"{output} exists, and may hold more than {recording.paths[0].name} can give;"
            " choose another place with -o"
        )


def refuse_to_replace(output: Path, inputs: list[Path]) -> None:
    """Raises MemtraceError if the output is one of the inputs."""
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise MemtraceError(f"{output} is an input; choose another place with -o")
