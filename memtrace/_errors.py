"""How memtrace tells the user that something is wrong."""

import os
import sys


class MemtraceError(ValueError):
    """A setting or a file that memtrace cannot use. The message names the cause."""

    __module__ = "memtrace"


def missing_extra(purpose: str, package: str, extra: str) -> MemtraceError:
    return MemtraceError(
        f"{purpose} needs {package}. Install it with: pip install {package}"
        f" (the extra is cupy-memtrace[{extra}])"
    )


def quoted(path: str) -> str:
    """For a shell. An exiting process cannot import shlex."""
    is_plain = all(character.isalnum() or character in "/._-+=:,@%" for character in path)
    return path if is_plain else "'" + path.replace("'", "'\\''") + "'"


def how_to_export(path: str, to: str = "memspace_usage") -> str:
    return f"The trace is intact: memtrace export {quoted(path)} --to {to}"


def tell(text: str) -> None:
    """Writes to standard error, and does no harm if that is closed, full or replaced."""
    lines = "".join(f"memtrace: {line}\n" for line in text.splitlines())
    try:
        sys.stderr.flush()
        if sys.stderr is not sys.__stderr__:
            sys.stderr.write(lines)
            sys.stderr.flush()
            return
    except Exception:
        pass
    # Past the stream's buffer: text that got stuck there would change the exit status.
    if sys.__stderr__ is not None:  # if it is, descriptor 2 may be one of the program's files
        try:  # noqa: SIM105 - contextlib is not loaded at start-up
            os.write(2, lines.encode(sys.__stderr__.encoding, "backslashreplace"))
        except OSError:
            pass
