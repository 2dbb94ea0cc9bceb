"""Writes a file whole or not at all, and keeps users' text from being taken for anything else."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memtrace import _native
from memtrace._errors import MemtraceError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, without the characters that a terminal would act on."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def prepared(path: Path) -> bytes:
    """Where a file of this name is to be written. Its folder is made."""
    is_stream = path.exists() and not path.is_file()  # such as /dev/stdout
    target = path.absolute() if is_stream else path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    return os.fsencode(target)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the errors of writing a file, or files in a folder, into a sentence."""
    try:
        yield
    except OSError as error:
        raise MemtraceError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def atomic_file(path: Path) -> Iterator[_native.AtomicFile]:
    """Opens a file that gets its name only if the block ends without an exception."""
    with writing(path), closing(_native.AtomicFile(prepared(path))) as file:
        yield file
        file.publish()


@contextmanager
def whole_file(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Likewise, and gives a function that writes."""
    with atomic_file(path) as file:
        yield file.write
