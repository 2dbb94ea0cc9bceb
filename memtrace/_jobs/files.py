"""Finds the processes among the paths that a user gives, and opens each once."""

from __future__ import annotations

import filecmp
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from memtrace._errors import MemtraceError
from memtrace._format.layout import MAGIC
from memtrace._format.names import TRACE_SUFFIX
from memtrace._progress import watched
from memtrace._read.names import SUFFIXES, shared_name, stem_of, suffix_of
from memtrace._read.reader import Reader
from memtrace._read.trace_file import TraceFile
from memtrace._read.warnings import not_read

PathLike = str | os.PathLike[str]


def find_processes(paths: Iterable[PathLike]) -> list[list[Path]]:
    """The files of each process."""
    files = {file.resolve(): file for given in paths for file in _files_at(Path(given))}.values()
    groups: dict[tuple[Path, str], list[Path]] = {}
    for file in sorted(files, key=lambda file: stem_of(file) is None):
        known = itertools.chain.from_iterable(groups.values())
        if stem_of(file) or not any(_is_copy(file, other) for other in known):
            groups.setdefault((file.parent.resolve(), shared_name(file)), []).append(file)
    return _join_renamed(list(groups.values()))


def _is_copy(renamed: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(renamed, other, shallow=False)
    except OSError:
        return False  # opening it will say why


def _join_renamed(groups: list[list[Path]]) -> list[list[Path]]:
    """Renamed text files belong to the process whose text files have the same rows."""
    texts = [files for files in groups if all(suffix_of(file) != TRACE_SUFFIX for file in files)]
    if len(texts) < 2 or all(stem_of(files[0]) for files in texts):
        return groups
    from memtrace._read.kokkos.contents import fingerprints  # which traces alone do not need

    owners: dict[bytes, list[Path]] = {}
    owners_if_rounded: dict[bytes, list[Path]] = {}
    for files in texts:
        marks, rounded = fingerprints(files)
        known = [owners[mark] for mark in marks | rounded if mark in owners]
        known += [owners_if_rounded[mark] for mark in marks if mark in owners_if_rounded]
        owner = known[0] if known and not stem_of(files[0]) else files
        if owner is not files:
            owner += files
            groups.remove(files)
        for mark in marks:
            owners.setdefault(mark, owner)
        for mark in rounded:
            owners_if_rounded.setdefault(mark, owner)
    return groups


def open_process(files: list[Path]) -> Reader:
    """A reader for one process's files."""
    try:
        return _open_trace_or_text(files)
    except OSError as error:
        raise MemtraceError(f"{error.filename or files[0]}: {error.strerror}") from None


def _open_trace_or_text(files: list[Path]) -> Reader:
    """Where there is a trace that can be read, the text made from it is left out."""
    traces = [file for file in files if _is_trace(file)]
    texts = [file for file in files if file not in traces]
    if not traces:
        return _open_text(texts)
    try:
        return TraceFile(traces[0])
    except MemtraceError as error:
        if not texts:
            raise
        reader = _open_text(texts)
        reader.recording.warnings.insert(0, not_read(error))
        return reader


def _open_text(files: list[Path]) -> Reader:
    from memtrace._read.kokkos.process_files import KokkosFiles

    return KokkosFiles(files)


def open_one(path: PathLike) -> Reader:
    """A reader for a file, or for a folder that holds the files of one process."""
    processes = find_processes([path])
    if len(processes) > 1:
        raise MemtraceError(f"{path} holds the files of {len(processes)} processes; name one file")
    return open_process(processes[0])


def open_all(processes: list[list[Path]], unreadable: list[str]) -> Iterator[Reader]:
    """Opens each process in turn. One that cannot be read is noted, and hides no other."""
    seen = set()
    for files in watched(processes, "Reading traces"):
        try:
            reader = open_process(files)
        except MemtraceError as error:
            unreadable.append(str(error))
            continue
        process = reader.recording.process
        mark = (process.host, process.pid, process.start) if process.start else files[0]
        if mark not in seen:  # a copy of a trace, under another name
            seen.add(mark)
            yield reader
    if not seen:
        raise MemtraceError("\n".join(unreadable))


def _files_at(path: Path) -> list[Path]:
    try:
        if path.is_file():
            return [path]
        files = sorted(file for file in path.iterdir() if suffix_of(file) in SUFFIXES)
    except NotADirectoryError:
        raise MemtraceError(f"{path}: neither a regular file nor a folder") from None
    except OSError as error:
        raise MemtraceError(f"{path}: {error.strerror}") from None
    if files := [file for file in files if file.is_file() and not file.name.startswith("._")]:
        return files
    raise MemtraceError(f"{path}: the folder has no {', '.join(SUFFIXES)} file")


def _is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return suffix_of(path) == TRACE_SUFFIX or file.read(len(MAGIC)) == MAGIC
