"""Warnings as data. docs/reference/warnings.md lists their codes."""

from __future__ import annotations

import re
from typing import NamedTuple

from memtrace._format.spaces import TABLE

ALL_SPACES = ("*",)


class TraceWarning(NamedTuple):
    """Something that a recording lacks. Code decides by `code` and `spaces`, never by `text`."""

    code: str
    spaces: tuple[str, ...]  # those whose figures it makes untrustworthy, or ALL_SPACES
    text: str

    def affects(self, space: str) -> bool:
        """Whether the figures of the space with this name cannot be trusted."""
        return self.spaces == ALL_SPACES or space in self.spaces


def not_read(error: object) -> TraceWarning:
    """The warning for a file that could not be read."""
    return TraceWarning("not_read", ALL_SPACES, f"Not read: {error}.")


def _spaces_of(library: str, *memories: str) -> tuple[str, ...]:
    """The names of the library's spaces with these kinds of memory, or with any."""
    rows = (space for space in TABLE if space.library == library)
    return tuple(space.name for space in rows if not memories or space.memory in memories)


_NUMPY, _TORCH, _NUMBA = map(_spaces_of, ("NumPy", "PyTorch", "Numba"))

# Releases before 0.3 stored only the text. This is how each of their sentences begins, with its
# code and spaces. Never add to it: newer traces and summaries store each warning's code.
_RELEASED_SENTENCES = (
    ("This CuPy cannot be traced", "cupy_unsupported", _spaces_of("CuPy")),
    (
        "Compiled code displaced memtrace from CuPy",
        "cupy_displaced",
        _spaces_of("CuPy", "device", "managed"),
    ),
    ("A pinned allocator gave blocks", "pinned_allocator", _spaces_of("CuPy", "pinned")),
    ("This NumPy cannot be traced", "numpy_unsupported", _NUMPY),
    ("The program set a NumPy allocator", "numpy_allocator", _NUMPY),
    ("Another tool displaced memtrace from NumPy", "numpy_displaced", _NUMPY),
    ("PyTorch's memory is missing", "torch_unsupported", _TORCH),
    ("PyTorch did not report all", "torch_unreported", _TORCH),
    ("What PyTorch allocates after caching_allocator", "torch_cache_disabled", _TORCH),
    ("With this PyTorch, reserves may be stale", "torch_partly_supported", ()),
    ("This Numba (cannot be traced|keeps its addresses)", "numba_unsupported", _NUMBA),
    ("Numba's arrays are not in ", "numba_plugin", _NUMBA),
    ("This JAX cannot be asked|JAX's allocator gives no figures", "jax_unsupported", ()),
    ("NVML gives no figure", "nvml_unavailable", ()),
    ("NVML was slow", "nvml_slow", ()),
    ("Copies are not recorded", "cupti_unavailable", ()),
    ("Migrations of managed memory are not recorded", "migrations_unavailable", ()),
    ("Arrays that are dead, unused or made early", "uses_unavailable", ()),
    ("What keeps memory cannot be told", "heap_scan_unsupported", ()),
    ("The program has millions of objects", "heap_scan_skipped", ()),
    ("The trace passed MEMTRACE_MAX_SIZE", "coarse", ()),
    ("The trace is incomplete: recording stopped", "recording_stopped", ALL_SPACES),
    ("The trace is incomplete: the process is still running", "running", ALL_SPACES),
    ("The trace is incomplete: the file is cut short", "truncated", ALL_SPACES),
    ("The trace is incomplete: the file is damaged", "damaged", ALL_SPACES),
    ("The trace is incomplete: the process was killed", "killed", ALL_SPACES),
    ("Not read: ", "not_read", ALL_SPACES),
    (r".+ is incomplete: line \d+ is cut off", "truncated", ALL_SPACES),
    (r".+: the label in line \d+ may be cut off", "kokkos_label_cut", ()),
    (r".+: left out [\d,]+ frees? of no block", "kokkos_stray_frees", ()),
    (".+ has fewer events than timeline rows", "kokkos_no_labels", ()),
    ("The timeline of .+ differs from the events", "kokkos_conflict", ALL_SPACES),
    (".+ differs from .+, which is used", "kokkos_conflict", ALL_SPACES),
)


def from_released_sentence(text: str) -> TraceWarning:
    """The warning that an older release wrote as this text. An unknown one affects all spaces."""
    for start, code, spaces in _RELEASED_SENTENCES:
        if re.match(start, text):
            return TraceWarning(code, spaces, text)
    return TraceWarning("unknown", ALL_SPACES, text)
