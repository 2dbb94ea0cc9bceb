"""What a trace lacks. The summary shows these, rather than let low numbers pass for true."""

from memtrace._errors import tell
from memtrace._format.layout import encode_notes
from memtrace._format.spaces import SPACES
from memtrace._record import _core

_told: set[str] = set()


def record_warning(code: str, spaces: list[int], text: str) -> None:
    """Adds a warning to each running trace. docs/warnings.md lists the codes.

    `spaces` are those whose figures it makes untrustworthy, so that a gate on them cannot pass.
    """
    names = [SPACES[space] for space in spaces]
    _core.note(encode_notes([("warning", " ".join([code, *names])), ("gap", text)]))


def warn(code: str, spaces: list[int], text: str) -> None:
    """Does as `record_warning`, and prints the text the first time."""
    record_warning(code, spaces, text)
    if text not in _told:
        _told.add(text)
        tell(text)
