"""Masks text that does not come through the trace's decoder. See _format/native/secrets.h."""

from __future__ import annotations

from memtrace import _native


def masked(text: str, is_source: bool = False) -> str:
    """A name, a message or a line of Python source, with `***` for its secrets."""
    return _native.masked(text.encode(errors="replace"), is_source).decode(errors="replace")
