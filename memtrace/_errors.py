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


def tell(text: str) -> None:
    """Writes to standard error, even if the program has closed or replaced sys.stderr."""
    lines = "".join(f"memtrace: {line}\n" for line in text.splitlines())
    try:
        sys.stderr.write(lines)
        sys.stderr.flush()
    except Exception:
        # Without a standard error at start, descriptor 2 may be one of the program's files.
        if sys.__stderr__ is not None:
            try:  # noqa: SIM105 - contextlib is not loaded at start-up
                os.write(2, lines.encode(errors="backslashreplace"))
            except OSError:
                pass
