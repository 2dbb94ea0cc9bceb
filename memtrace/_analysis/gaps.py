"""Which of a trace's gaps make the figures of a space too low."""

from __future__ import annotations

import re

# Besides its own name, what a gap calls the source of a space.
_SOURCES = {
    "Cuda": "This CuPy",
    "CudaUVM": "This CuPy|CuPy's allocator",
    "CudaHostPinned": "This CuPy|pinned allocator",
    "Host": "This NumPy",
}
_UNSEEN = re.compile("missing|too low|left out|not in |wrong")


def unseen_in(space: str, gaps: list[str]) -> list[str]:
    about = re.compile(rf"\b({re.escape(space)}|{_SOURCES.get(space, re.escape(space))})\b")
    return [gap for gap in gaps if about.search(gap) and _UNSEEN.search(gap)]
