"""How memtrace tells the user that something is wrong."""

import sys

from memtrace import _native


class MemtraceError(ValueError):
    """A setting or a file that memtrace cannot use. The message names the cause."""

    __module__ = "memtrace"


def missing_extra(purpose: str, package: str, extra: str) -> MemtraceError:
    """The error for a feature whose optional package is not installed."""
    return MemtraceError(
        f"{purpose} needs {package}. Install it with: pip install {package}"
        f" (the extra is cupy-memtrace[{extra}])"
    )


def quoted(path: str) -> str:
    """For a shell. An exiting process cannot import shlex."""
    is_plain = all(character.isalnum() or character in "/._-+=:,@%" for character in path)
    return path if is_plain else "'" + path.replace("'", "'\\''") + "'"


def how_to_export(path: str, to: str = "memspace_usage") -> str:
    """A sentence with the command that makes the text files from a trace."""
    return f"The trace is intact: memtrace export {quoted(path)} --to {to}"


def as_message(text: str) -> str:
    """The text with memtrace's name before each line."""
    return "".join(f"memtrace: {line}\n" for line in text.splitlines())


def tell(text: str) -> None:
    """Writes to standard error, and does no harm if that is closed, full or replaced."""
    write_message(as_message(text))


def write_message(message: str) -> None:
    """As `tell`, for lines that have their prefix."""
    try:
        if message and _native.is_ready(_stderr_descriptor()):
            sys.stderr.flush()
            if sys.stderr is not sys.__stderr__:
                sys.stderr.write(message)
                sys.stderr.flush()
                return
    except Exception:
        pass
    # Past the stream's buffer: text that got stuck there would change the exit status.
    encoding = getattr(sys.__stderr__, "encoding", "utf-8")
    _native.write_stderr(message.encode(encoding, "backslashreplace"))


def _stderr_descriptor() -> int:
    try:
        return sys.stderr.fileno()
    except Exception:
        return 2  # a stream that names none, such as a tee, may well write there
