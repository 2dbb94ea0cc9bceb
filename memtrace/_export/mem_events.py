"""Each allocation, free and region, in the format of Kokkos Tools, labelled with its line."""

from __future__ import annotations

import numpy as np

from memtrace._errors import tell
from memtrace._export.labels import labelled
from memtrace._format.layout import Kind
from memtrace._format.names import EVENTS_SUFFIX
from memtrace._native import Draft
from memtrace._read.reader import Reader
from memtrace._writing import printable

_HEADER = (
    b"# Memory Events\n# Time     Ptr                  Size        MemSpace      Op         Name\n"
)


def write(reader: Reader, draft: Draft) -> None:
    draft.write(_HEADER)
    is_coarse = False
    batches = labelled(reader, " {:>16} ".format, lambda line: printable(line.place) + "\n")
    for events, spaces, stacks, regions in batches:
        if not is_coarse:
            turns = np.flatnonzero(events.kind == Kind.COARSE)
            is_coarse = len(turns) > 0
            draft.write_events(events[: turns[0]] if is_coarse else events, spaces, stacks, regions)
    if is_coarse:
        name = reader.recording.stem + EVENTS_SUFFIX
        tell(f"{name} ends where the trace turned coarse and lost single events.")
