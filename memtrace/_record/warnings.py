"""Warnings about what a trace lacks. The summary shows them, so low numbers do not mislead."""

from memtrace._errors import tell
from memtrace._format.layout import encode_notes
from memtrace._format.spaces import SPACES
from memtrace._record import _core

_printed: set[str] = set()


def record_warning(code: str, spaces: list[int], text: str) -> None:
    """Adds a warning to each running trace. docs/reference/warnings.md lists the codes.

    `spaces` are those whose figures it makes untrustworthy, so that a gate on them cannot pass.
    """
    names = [SPACES[space] for space in spaces]
    # The key "gap" is part of the trace format.
    _core.note(encode_notes([("warning", " ".join([code, *names])), ("gap", text)]))


def warn(code: str, spaces: list[int], text: str) -> None:
    """Records the warning, and prints its text the first time."""
    record_warning(code, spaces, text)
    if text not in _printed:
        _printed.add(text)
        tell(text)
