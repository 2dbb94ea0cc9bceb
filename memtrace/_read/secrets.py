"""Masks secrets in text that the decoder does not mask. See _format/native/secrets.h."""

from __future__ import annotations

import re

from memtrace import _native
from memtrace._format.outline import is_name_like

_KEY = re.compile(r"\['([^']*)(?:']|$)")  # a long path may be cut within it


def masked(text: str, is_source: bool = False) -> str:
    """A name, a message or a line of Python source, with `***` for its secrets."""
    original = text.encode(errors="replace")
    result = _native.masked(original, is_source)
    return text if result == original else result.decode(errors="replace")


def masked_path(path: str) -> str:
    """A keeper's path with `[*]` for each key that is no short name. Older traces have those."""
    return masked(_KEY.sub(lambda key: key[0] if _is_name(key[1]) else "[*]", path))


def _is_name(key: str) -> bool:
    return is_name_like(key) and not _native.looks_like_secret(key.encode())
