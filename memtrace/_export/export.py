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
from memtrace._writing import drafted


def export(paths: Sequence[str], to: str, output: str | None) -> Iterator[Path]:
    """Yields each file once it is written."""
    module, suffix = FORMATS[to]
    writer = importlib.import_module(f"memtrace._export.{module}")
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
        # What a trace holds is known once it has been read, so the files are checked as drafts.
        if suffix:
            files = [destination / (recording.stem + suffix) if to_folder else destination]
            with drafted(files[0]) as draft:
                writer.write(reader, draft)
                _check(files, recording, written)
        else:
            with writer.drafts(reader, destination) as files:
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
