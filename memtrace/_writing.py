"""Writes a file whole or not at all, and keeps users' text from being taken for anything else."""

from __future__ import annotations

import errno
import os
import re
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from memtrace._errors import MemtraceError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, without the characters that a terminal would act on."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


@contextmanager
def whole_file(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that writes. The file takes its name only once all went well."""
    is_stream = path.exists() and not path.is_file()  # such as /dev/stdout
    target = path if is_stream else path.resolve()
    draft = path if is_stream else target.with_name(f".{os.urandom(8).hex()}.part")
    room = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:

            def write(data: bytes) -> None:
                # Passing the limit raises SIGXFSZ, which kills a program that does not ignore it.
                if room >= 0 and not is_stream and file.tell() + len(data) > room:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
                file.write(data)

            yield write
        if not is_stream:
            os.replace(draft, target)
    except OSError as error:
        raise MemtraceError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_stream and os.path.exists(draft):
            draft.unlink()
