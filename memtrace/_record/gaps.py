"""What a trace lacks. The summary shows these, rather than let low numbers pass for true."""

from memtrace._errors import tell
from memtrace._format.layout import encode_notes
from memtrace._record import _core

_told: set[str] = set()


def note_gap(sentence: str) -> None:
    _core.note(encode_notes([("gap", sentence)]))


def warn_of_gap(sentence: str) -> None:
    note_gap(sentence)
    if sentence not in _told:
        _told.add(sentence)
        tell(sentence)
